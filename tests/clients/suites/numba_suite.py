import os
from importlib import import_module

import numpy as np
import pytest

cuda = import_module(os.environ["NUMBA_PACKAGE"] + ".cuda")

THRICE = b"""extern "C" __device__ int thrice(int *out, int x) { *out = 3 * x; return 0; }"""


@cuda.jit(cache=True)
def total(values, out):
    value = values[cuda.grid(1)]
    for step in range(5):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, 1 << step)
    if cuda.laneid == 0:
        cuda.atomic.add(out, 0, value)


def test_shuffles_and_atomics_on_a_stream():
    stream, values = cuda.stream(), np.arange(1024)
    out = cuda.to_device(np.zeros(1, np.int64), stream)
    total[4, 256, stream](cuda.to_device(values, stream), out)
    result = out.copy_to_host(stream=stream)
    stream.synchronize()
    assert result[0] == values.sum()


def test_grid_sync_on_managed_memory():
    @cuda.jit
    def reverse(x):
        value = x[x.size - 1 - cuda.grid(1)]
        cuda.cg.this_grid().sync()
        x[cuda.grid(1)] = value

    x = cuda.managed_array(256, np.int32)
    x[:] = range(256)
    reverse[8, 32](x)
    cuda.synchronize()
    assert x.tolist() == list(range(255, -1, -1))


def test_linking_with_cuda_source():
    thrice = cuda.declare_device("thrice", "int32(int32)", link=cuda.CUSource(THRICE))

    @cuda.jit
    def apply(x):
        x[0] = thrice(x[0])

    x = cuda.to_device(np.array([7], np.int32))
    apply[1, 1](x)
    assert x.copy_to_host()[0] == 21


def test_a_fault_is_the_error_of_a_gpu(capfd):
    total[64, 256](cuda.to_device(np.arange(4)), cuda.to_device(np.zeros(1, np.int64)))
    with pytest.raises(Exception, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        cuda.synchronize()
    assert "total" in capfd.readouterr().err
