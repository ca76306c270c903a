"""The driver API: allocations, copies, fills and pools."""

import numpy as np
import pytest
from cuda.bindings import driver as cu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .calls import Gate, affine, download, error, ok, upload, view

pytestmark = [pytest.mark.software_only, pytest.mark.usefixtures("context")]

HOST, DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_HOST, cu.CUmemorytype.CU_MEMORYTYPE_DEVICE


def pointer(name, address):
    return cu.cuPointerGetAttribute(
        getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}"), address
    )


def test_bad_ranges_are_refused():
    address, host = upload([1, 2]), np.zeros(3, np.int32)
    assert error(cu.cuMemcpyDtoH(host, address, 12)) == "INVALID_VALUE"
    assert error(cu.cuMemcpyDtoH(8192, address, 8)) == "INVALID_VALUE"
    assert error(cu.cuMemcpyHtoD(host.ctypes.data, host, 4)) == "INVALID_VALUE"
    assert error(cu.cuMemsetD32(address + 2, 0, 1)) == "INVALID_VALUE"
    assert error(cu.cuMemFree(address + 4)) == error(cu.cuMemFreeHost(address)) == "INVALID_VALUE"
    assert error(cu.cuMemAlloc(1 << 60)) == "OUT_OF_MEMORY"
    assert download(address, 2) == [1, 2]
    ok(cu.cuMemFree(address))
    assert error(cu.cuMemFree(address)) == "INVALID_VALUE"


def test_free_memory_is_counted():
    before = ok(cu.cuMemGetInfo())[0]
    ok(cu.cuMemAlloc(1 << 20))
    assert before - ok(cu.cuMemGetInfo())[0] == 1 << 20


@pytest.mark.parametrize("kind", ["managed", "pinned", "registered"])
def test_kernels_use_host_memory(kind):
    own = np.zeros(4, np.int32)
    if kind == "registered":
        address = own.ctypes.data
        ok(cu.cuMemHostRegister(address, 16, 0))
        assert error(cu.cuMemHostRegister(address + 4, 4, 0)) == "HOST_MEMORY_ALREADY_REGISTERED"
    else:
        address = int(
            ok(cu.cuMemAllocManaged(16, 1) if kind == "managed" else cu.cuMemAllocHost(16))
        )
    view(address, 4)[:] = range(4)
    ok(affine(ok(cu.cuMemHostGetDevicePointer(address, 0)), 4, 2, 1))
    ok(cu.cuCtxSynchronize())
    assert view(address, 4).tolist() == [1, 3, 5, 7]
    assert ok(pointer("IS_MANAGED", address)) == (kind == "managed")
    assert ok(pointer("MEMORY_TYPE", address)) == (DEVICE if kind == "managed" else HOST)
    assert int(ok(pointer("RANGE_START_ADDR", address + 8))) == address
    if kind == "registered":
        ok(cu.cuMemHostUnregister(address))
        assert error(pointer("MEMORY_TYPE", address)) == "INVALID_VALUE"


def test_advice_is_given_back():
    address = ok(cu.cuMemAllocManaged(16, 1))
    location = cu.CUmemLocation()
    location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST
    ok(cu.cuMemAdvise(address, 16, cu.CUmem_advise.CU_MEM_ADVISE_SET_PREFERRED_LOCATION, location))
    preferred = cu.CUmem_range_attribute.CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION
    assert ok(cu.cuMemRangeGetAttribute(4, preferred, address, 16)) == cu.CU_DEVICE_CPU
    assert error(cu.cuMemPrefetchAsync(upload([0]), 4, location, 0, 0)) == "INVALID_VALUE"


def test_pitched_rows():
    address, pitch = ok(cu.cuMemAllocPitch(12, 3, 4))
    ok(cu.cuMemsetD2D16(address, pitch, 0x0102, 4, 2))
    host = np.full((3, 3), -1, np.int32)
    copy = cu.CUDA_MEMCPY2D()
    copy.srcMemoryType, copy.srcDevice, copy.srcPitch = DEVICE, address, pitch
    copy.dstMemoryType, copy.dstHost, copy.dstPitch = HOST, host.ctypes.data, 12
    copy.WidthInBytes, copy.Height = 12, 3
    ok(cu.cuMemcpy2D(copy))
    assert host.tolist() == [[0x01020102, 0x01020102, 0]] * 2 + [[0, 0, 0]]


_TRIPLES = st.tuples(*[st.integers(0, 3)] * 3)


@settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
@given(_TRIPLES, _TRIPLES, _TRIPLES)
def test_boxes_are_copied_like_slices(size, source, to):
    host, expected = np.arange(6 * 7 * 8, dtype=np.int32).reshape(6, 7, 8), np.zeros((6, 6, 6))
    address = upload(expected)
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType, copy.srcHost, copy.srcPitch, copy.srcHeight = HOST, host.ctypes.data, 32, 7
    copy.dstMemoryType, copy.dstDevice, copy.dstPitch, copy.dstHeight = DEVICE, address, 24, 6
    copy.srcZ, copy.srcY, copy.srcXInBytes = source[0], source[1], 4 * source[2]
    copy.dstZ, copy.dstY, copy.dstXInBytes = to[0], to[1], 4 * to[2]
    copy.Depth, copy.Height, copy.WidthInBytes = size[0], size[1], 4 * size[2]
    ok(cu.cuMemcpy3D(copy))

    def box(start):
        return tuple(slice(first, first + count) for first, count in zip(start, size, strict=True))

    expected[box(to)] = host[box(source)]
    assert download(address, 216) == expected.ravel().tolist()


def test_pageable_memory_is_read_before_an_asynchronous_copy_returns():
    stream, address, host = ok(cu.cuStreamCreate(0)), upload([0]), np.array([1], np.int32)
    with Gate(stream):
        ok(cu.cuMemcpyHtoDAsync(address, host, 4, stream))
        host[0] = 2
    assert download(address, 1) == [1]


def test_a_pool_frees_in_stream_order():
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.maxSize = 100
    pool, stream, result = ok(cu.cuMemPoolCreate(properties)), ok(cu.cuStreamCreate(0)), upload([0])
    with Gate(stream):
        address = ok(cu.cuMemAllocFromPoolAsync(64, pool, stream))
        assert error(cu.cuMemAllocFromPoolAsync(64, pool, stream)) == "OUT_OF_MEMORY"
        ok(cu.cuMemsetD32Async(address, 5, 1, stream))
        ok(affine(address, 1, 2, 1, stream))
        ok(cu.cuMemcpyDtoDAsync(result, address, 4, stream))
        ok(cu.cuMemFreeAsync(address, stream))
    assert download(result, 1) == [11]
    names = [
        getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_USED_MEM_{x}")
        for x in ("CURRENT", "HIGH")
    ]
    assert [int(ok(cu.cuMemPoolGetAttribute(pool, name))) for name in names] == [0, 64]
    ok(cu.cuMemPoolDestroy(pool))
