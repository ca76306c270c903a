"""The smallest use: a CUDA kernel changes a NumPy array in place."""

from pathlib import Path

import numpy as np

import softwarp

saxpy = softwarp.load(Path(__file__).with_name("saxpy.cu")).kernel("saxpy")
x = np.arange(10_000, dtype=np.float32)
y = np.ones_like(x)
saxpy.launch(len(x), 2.0, x, y, grid=40, block=256)
print(y[:4])  # [1. 3. 5. 7.]
