import numpy as np
import pycuda.autoinit
import pycuda.driver
from pycuda import gpuarray
from pycuda.compiler import SourceModule


def test_a_source_module():
    module = SourceModule("__global__ void scale(float *x, float by) { x[threadIdx.x] *= by; }")
    x = np.arange(4, dtype=np.float32)
    module.get_function("scale")(pycuda.driver.InOut(x), np.float32(3), block=(4, 1, 1))
    assert x.tolist() == [0, 3, 6, 9]


def test_a_reduction():
    assert gpuarray.sum(gpuarray.to_gpu(np.arange(10_000, dtype=np.int32))).get() == 49_995_000
