"""Our libcuda through NVIDIA's bindings, which bring their own idea of each struct and number."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu

from softwarp.abi.environment import LIBRARY_FOLDER
from softwarp.compiler.sources import SourceOptions, files_to_ptx

LIBRARY = LIBRARY_FOLDER / "libcuda.so.1"
SOURCE = Path(__file__).with_name("kernels.cu")


def ok(result):
    status, *values = result
    assert status.name == "CUDA_SUCCESS"
    return values[0] if len(values) == 1 else values


def error(result):
    return result[0].name.removeprefix("CUDA_ERROR_")


@cache
def ptx():
    return files_to_ptx([SOURCE], SourceOptions())[0].text.encode() + b"\0"


@pytest.fixture
def context():
    ctypes.CDLL(str(LIBRARY))
    ok(cu.cuInit(0))
    handle = ok(cu.cuCtxCreate(None, 0, ok(cu.cuDeviceGet(0))))
    yield handle
    ok(cu.cuCtxDestroy(handle))


def kernel(name):
    return ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(ptx())), name.encode()))


def upload(values):
    array = np.array(values, np.int32)
    address = int(ok(cu.cuMemAlloc(array.nbytes)))
    ok(cu.cuMemcpyHtoD(address, array, array.nbytes))
    return address


def download(address, count):
    array = np.empty(count, np.int32)
    ok(cu.cuMemcpyDtoH(array, address, array.nbytes))
    return array.tolist()


def view(address, count):
    return np.ctypeslib.as_array((ctypes.c_int32 * count).from_address(int(address)))


def affine_arguments(address, scale, shift):
    return (int(address), scale, shift), (ctypes.c_void_p, ctypes.c_int8, ctypes.c_int64)


def affine(address, count, scale, shift, stream=0):
    arguments = affine_arguments(address, scale, shift)
    return cu.cuLaunchKernel(kernel("affine"), 1, 1, 1, count, 1, 1, 0, stream, arguments, 0)


def launch(function, address, *numbers, grid=1, block=1, shared=0, stream=0):
    types = ctypes.c_void_p, *[ctypes.c_int] * len(numbers)
    arguments = (int(address), *numbers), types
    return cu.cuLaunchKernel(function, grid, 1, 1, block, 1, 1, shared, stream, arguments, 0)


class Gate:
    """Holds a stream back until it is opened."""

    def __init__(self, stream):
        address = ok(cu.cuMemAllocHost(4))
        self._flag = view(address, 1)
        ok(cu.cuStreamWaitValue32(stream, address, 1, 0))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._flag[0] = 1
