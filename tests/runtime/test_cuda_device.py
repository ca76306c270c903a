"""The `cuda` device with no GPU: softwarp's own libcuda stands in for NVIDIA's.

`--device=cuda` runs the rest of the suite on real hardware.
"""

import subprocess
import sys

from kernels import SOURCE

from softwarp.runtime.cuda import _merged
from softwarp.runtime.memory import Allocation

PROGRAM = """
import ctypes, sys, numpy as np, pytest, softwarp
from softwarp.runtime.cuda import CudaDevice

assert softwarp.devices("cuda") == []
ctypes.CDLL("libcuda.so.1").cuInit(0)
device = CudaDevice(0)
module = softwarp.load(sys.argv[1], device=device)

data = np.arange(8, dtype=np.uint8)
module.kernel("copy").launch(data, data[4:], grid=1, block=4, timeout=60)
print(data, module.variable("counter", np.int32).numpy())
for memory in ("device", "host", "managed"):
    array, queue = softwarp.zeros(2, np.int32, device, memory), device.queue()
    array.fill(3, queue)
    module.kernel("add").launch(1, 2, array, grid=1, block=32, queue=queue, cooperative=True)
    print(array.numpy())
with pytest.raises(softwarp.KernelError) as caught:
    module.kernel("follow").launch(np.zeros(1, np.uint64), grid=1, block=1)
print(caught.value.kind)
"""


def test_against_our_own_driver():
    command = [sys.executable, "-m", "softwarp", "run", sys.executable, "-c", PROGRAM, SOURCE]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    expected = "[0 1 2 3 0 1 2 3] [7]\n" + "[5 3]\n" * 3 + "illegal-address\n"
    assert result.stdout == expected, result.stderr


def test_overlapping_arrays_share_one_copy():
    spans = [(30, 5), (0, 10), (2, 3), (8, 4)]
    arrays = [Allocation(start, size, "borrowed", None, None) for start, size in spans]
    assert _merged(arrays) == [(0, 12), (30, 35)]
