"""The driver API: streams, events, graphs and capture."""

import ctypes

import pytest
from cuda.bindings import driver as cu

from .calls import (
    LIBRARY,
    Gate,
    affine,
    affine_arguments,
    download,
    error,
    kernel,
    launch,
    ok,
    upload,
    view,
)

pytestmark = [pytest.mark.software_only, pytest.mark.usefixtures("context")]

GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def streams(count, flags=0):
    return [ok(cu.cuStreamCreate(flags)) for _ in range(count)]


def follow(stream, other):
    event = ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(event, other))
    ok(cu.cuStreamWaitEvent(stream, event, 0))


def test_the_host_runs_beside_a_kernel():
    flag, start, end = ok(cu.cuMemAllocHost(4)), ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(0))
    ok(cu.cuEventRecord(start, 0))
    ok(launch(kernel("wait_for"), flag))
    ok(cu.cuEventRecord(end, 0))
    early = [cu.cuStreamQuery(0), cu.cuEventQuery(end), cu.cuEventElapsedTime(start, end)]
    view(flag, 1)[0] = 1
    assert set(map(error, early)) == {"NOT_READY"}
    ok(cu.cuEventSynchronize(end))
    assert ok(cu.cuEventElapsedTime(start, end)) > 0


def test_the_legacy_stream_waits_for_blocking_streams_only():
    (first, second), (free,), address = streams(2), streams(1, flags=1), upload([1])
    with Gate(free):
        with Gate(first):
            ok(affine(address, 1, 2, 0, first))
            ok(affine(address, 1, 1, 3))
            ok(affine(address, 1, 10, 0, second))
        assert download(address, 1) == [50]
        assert error(cu.cuStreamQuery(free)) == "NOT_READY"


def test_the_per_thread_stream_does_not_wait_for_others():
    driver = ctypes.CDLL(str(LIBRARY))
    with Gate(streams(1)[0]):
        assert (driver.cuStreamQuery(None), driver.cuStreamQuery_ptsz(None)) == (600, 0)


def test_events_and_host_functions_order_streams():
    (first, second), address, seen = streams(2, flags=1), ok(cu.cuMemAllocHost(4)), []
    look = Callback(lambda data: seen.append(view(data, 1)[0]))
    with Gate(first):
        ok(cu.cuStreamWriteValue32(first, address, 9, 0))
        follow(second, first)
        ok(cu.cuStreamDestroy(first))
        pointer = ctypes.cast(look, ctypes.c_void_p).value
        ok(cu.cuLaunchHostFunc(second, cu.CUhostFn(pointer), address))
    ok(cu.cuStreamSynchronize(second))
    assert seen == [9]


def kernel_node(function, address, scale, shift):
    parameters = cu.CUDA_KERNEL_NODE_PARAMS()
    parameters.func, parameters.kernelParams = function, affine_arguments(address, scale, shift)
    for axis in "XYZ":
        setattr(parameters, f"gridDim{axis}", 1)
        setattr(parameters, f"blockDim{axis}", 1)
    return parameters


def test_a_graph_follows_its_edges_and_can_be_changed(context):
    graph, function, address = ok(cu.cuGraphCreate(0)), kernel("affine"), upload([0])
    add = ok(cu.cuGraphAddKernelNode(graph, [], 0, kernel_node(function, address, 1, 3)))
    double = ok(cu.cuGraphAddKernelNode(graph, [], 0, kernel_node(function, address, 2, 0)))
    fill = cu.CUDA_MEMSET_NODE_PARAMS()
    fill.dst, fill.value, fill.elementSize, fill.width, fill.height = address, 5, 4, 1, 1
    start = ok(cu.cuGraphAddMemsetNode(graph, [], 0, fill, context))
    ok(cu.cuGraphAddDependencies(graph, [double, start], [add, double], None, 2))
    assert ok(cu.cuGraphGetRootNodes(graph, 3))[0][:1] == [start]
    assert ok(cu.cuGraphMemsetNodeGetParams(start)).value == 5
    assert ok(cu.cuGraphKernelNodeGetParams(add)).func == function
    instance = ok(cu.cuGraphInstantiate(graph, 0))

    def run():
        ok(cu.cuGraphLaunch(instance, 0))
        return download(address, 1)[0]

    ok(cu.cuGraphKernelNodeSetParams(add, kernel_node(function, address, 1, 100)))
    assert run() == 13
    ok(cu.cuGraphExecKernelNodeSetParams(instance, double, kernel_node(function, address, 3, 0)))
    assert run() == 18
    ok(cu.cuGraphExecUpdate(instance, graph))
    assert run() == 110
    ok(cu.cuGraphNodeSetEnabled(instance, double, 0))
    assert run() == 105
    ok(cu.cuGraphAddDependencies(graph, [add], [start], None, 1))
    assert error(cu.cuGraphInstantiate(graph, 0)) == "INVALID_VALUE"
    assert error(cu.cuGraphExecUpdate(instance, graph)) == "GRAPH_EXEC_UPDATE_FAILURE"
    ok(cu.cuGraphDestroy(graph))
    assert run() == 105


def test_capture_forks_joins_and_allocates():
    (main, side), address = streams(2), upload([1, 1])
    ok(cu.cuStreamBeginCapture(main, GLOBAL))
    scratch = ok(cu.cuMemAllocAsync(4, main))
    follow(side, main)
    ok(affine(address, 1, 2, 0, main))
    ok(cu.cuMemcpyDtoDAsync(scratch, address + 4, 4, side))
    ok(affine(scratch, 1, 3, 0, side))
    follow(main, side)
    ok(cu.cuMemcpyDtoDAsync(address + 4, scratch, 4, main))
    ok(cu.cuMemFreeAsync(scratch, main))
    graph = ok(cu.cuStreamEndCapture(main))
    assert (ok(cu.cuGraphGetNodes(graph))[-1], ok(cu.cuGraphGetEdges(graph))[-1]) == (6, 6)
    assert download(address, 2) == [1, 1]
    instance = ok(cu.cuGraphInstantiate(graph, 0))
    with Gate(side):
        for stream in (side, main, side):
            ok(cu.cuGraphLaunch(instance, stream))
    assert download(address, 2) == [8, 27]


def test_a_child_graph_is_a_copy():
    (stream,), address = streams(1), upload([1])
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    ok(affine(address, 1, 2, 1, stream))
    child, parent = ok(cu.cuStreamEndCapture(stream)), ok(cu.cuGraphCreate(0))
    first = ok(cu.cuGraphAddChildGraphNode(parent, [], 0, child))
    general = cu.CUgraphNodeParams()
    general.type, general.graph.graph = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_GRAPH, child
    ok(cu.cuGraphAddNode(parent, [first], None, 1, general))
    ok(cu.cuGraphDestroy(child))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(parent, 0)), stream))
    assert download(address, 1) == [7]


@pytest.mark.parametrize(
    ("mistake", "status"),
    [
        (cu.cuStreamSynchronize, "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda stream: cu.cuMemAlloc(4), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda stream: cu.cuEventRecord(ok(cu.cuEventCreate(0)), 0), "STREAM_CAPTURE_IMPLICIT"),
    ],
)
def test_a_mistake_invalidates_a_capture(mistake, status):
    (stream,) = streams(1)
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    assert error(mistake(stream)) == status
    assert error(cu.cuStreamEndCapture(stream)) == "STREAM_CAPTURE_INVALIDATED"
    ok(cu.cuStreamSynchronize(stream))


def test_a_fork_must_be_joined():
    (main, side), address = streams(2), upload([0])
    ok(cu.cuStreamBeginCapture(main, GLOBAL))
    follow(side, main)
    ok(cu.cuMemsetD32Async(address, 1, 1, side))
    assert error(cu.cuStreamEndCapture(main)) == "STREAM_CAPTURE_UNJOINED"


def test_a_user_object_outlives_its_graph_while_an_instance_needs_it():
    destroyed, graph = [], ok(cu.cuGraphCreate(0))
    destroy = Callback(destroyed.append)
    item = ok(cu.cuUserObjectCreate(8, ctypes.cast(destroy, ctypes.c_void_p).value, 1, 1))
    ok(cu.cuGraphRetainUserObject(graph, item, 1, 1))
    instance = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphDestroy(graph))
    assert destroyed == []
    ok(cu.cuGraphExecDestroy(instance))
    assert destroyed == [8]
