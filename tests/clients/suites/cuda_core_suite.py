import ctypes

import numpy as np
import pytest
from cuda import core
from cuda.bindings import nvrtc

SCALE = "template <class T> __global__ void scale(T *x, T by) { x[threadIdx.x] *= by; }"
CALLER = """__device__ float twice(float);
extern "C" __global__ void apply(float *x) { x[threadIdx.x] = twice(x[threadIdx.x]); }"""
CALLEE = "__device__ float twice(float x) { return 2 * x; }"
FOUR = core.LaunchConfig(grid=1, block=4)


@pytest.fixture
def stream():
    device = core.Device()
    device.set_current()
    return device.create_stream()


@pytest.fixture
def pinned(stream):
    buffer = core.LegacyPinnedMemoryResource().allocate(16)
    array = np.ctypeslib.as_array((ctypes.c_float * 4).from_address(int(buffer.handle)))
    array[:] = range(4)
    return buffer, array


def program(source, **options):
    return core.Program(source, "c++", core.ProgramOptions(arch="sm_80", **options))


def test_a_cubin_pools_and_a_graph(stream, pinned):
    code = program(SCALE).compile("cubin", name_expressions=["scale<float>"])
    buffer = core.Device().allocate(16, stream=stream)
    buffer.copy_from(pinned[0], stream=stream)
    builder = stream.create_graph_builder().begin_building()
    core.launch(builder, FOUR, code.get_kernel("scale<float>"), buffer, np.float32(3))
    graph = builder.end_building().complete()
    for _ in range(2):
        graph.launch(stream)
    buffer.copy_to(pinned[0], stream=stream)
    stream.sync()
    assert pinned[1].tolist() == [0, 9, 18, 27]


@pytest.mark.parametrize(
    "kinds", [("ptx", "cubin"), ("ltoir", "ltoir"), ("ltoir", "ptx"), ("ptx", "ltoir")]
)
def test_linking(kinds, stream, pinned):
    parts = [
        program(
            source, relocatable_device_code=True, link_time_optimization=kind == "ltoir" or None
        ).compile(kind)
        for source, kind in zip((CALLER, CALLEE), kinds, strict=True)
    ]
    options = core.LinkerOptions(arch="sm_80", link_time_optimization="ltoir" in kinds or None)
    kernel = core.Linker(*parts, options=options).link("cubin").get_kernel("apply")
    core.launch(stream, FOUR, kernel, pinned[0])
    stream.sync()
    assert pinned[1].tolist() == [0, 2, 4, 6]


def test_a_cubin_from_the_bindings(stream, pinned):
    source = (CALLEE + CALLER).encode()
    _, handle = nvrtc.nvrtcCreateProgram(source, b"k.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(handle, 1, [b"-arch=sm_80"])
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(handle)[1]
    nvrtc.nvrtcGetCUBIN(handle, cubin)
    core.launch(stream, FOUR, core.ObjectCode.from_cubin(cubin).get_kernel("apply"), pinned[0])
    stream.sync()
    assert pinned[1].tolist() == [0, 2, 4, 6]
