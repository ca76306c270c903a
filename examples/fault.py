"""A kernel that writes past its array gets a report, and the device stays usable."""

from pathlib import Path

import numpy as np

import softwarp

clear = softwarp.load(Path(__file__).with_name("fault.cu")).kernel("clear")
data = softwarp.to_device(np.ones(1000, np.float32))
try:
    clear.launch(1000, data, grid=4, block=256)
except softwarp.KernelError as error:
    print(error)

clear.launch(999, data, grid=4, block=256)
print("the next launch left a sum of", data.numpy().sum())
