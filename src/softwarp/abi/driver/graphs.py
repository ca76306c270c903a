"""Graphs, their edges, their executable forms, and user objects."""

import ctypes
from collections.abc import Iterable
from pathlib import Path

from softwarp.abi.bridge import Pointer, Size, UInt
from softwarp.abi.cuda import contexts
from softwarp.abi.cuda.graphs import (
    GRAPHS,
    INSTANCES,
    NODES,
    USER_OBJECTS,
    Graph,
    Instance,
    Node,
    UserObject,
)
from softwarp.abi.cuda.pointers import (
    checked,
    put,
    put_int,
    put_list,
    put_optional,
    put_optional_int,
    struct_at,
    text_at,
    word_at,
    words_at,
)
from softwarp.abi.cuda.status import CudaError, Status, require, unsupported
from softwarp.abi.driver.entries import entry, with_v2
from softwarp.abi.driver.structs import Instantiation

_DEVICE_LAUNCH = 4
_MOVE = 1


@entry
def cuGraphCreate(out: Pointer, flags: UInt) -> None:
    require(not flags, "the flags must be 0")
    put(checked(out), Graph().handle)


@entry
def cuGraphDestroy(graph: Pointer) -> None:
    GRAPHS[graph].release()


@entry
def cuGraphDestroyNode(node: Pointer) -> None:
    NODES[node].release()


@entry
def cuGraphClone(out: Pointer, graph: Pointer) -> None:
    put(checked(out), GRAPHS[graph].clone().handle)


@entry
def cuGraphNodeFindInClone(out: Pointer, original: Pointer, graph: Pointer) -> None:
    clone = GRAPHS[graph].clones.get(NODES[original])
    require(clone in GRAPHS[graph].nodes, "the graph has no clone of that node")
    put(out, clone.handle if clone else 0)


@entry
def cuGraphNodeGetType(node: Pointer, out: Pointer) -> None:
    put_int(out, NODES[node].operation.kind)


@entry
def cuGraphNodeGetContainingGraph(node: Pointer, out: Pointer) -> None:
    put(out, NODES[node].graph.handle)


@entry
def cuGraphNodeGetLocalId(node: Pointer, out: Pointer) -> None:
    put_int(out, NODES[node].number)


@entry
def cuGraphGetId(graph: Pointer, out: Pointer) -> None:
    put_int(out, GRAPHS[graph].id)


@entry
def cuGraphExecGetId(instance: Pointer, out: Pointer) -> None:
    put_int(out, INSTANCES[instance].id)


def _put_nodes(out: int, count: int, nodes: Iterable[Node], edges: int = 0) -> None:
    """Every edge is of the default kind, whose description is all zero."""
    if edges:
        ctypes.memset(edges, 0, 8 * word_at(count))
    put_list(out, count, [node.handle for node in nodes])


@entry
def cuGraphGetNodes(graph: Pointer, out: Pointer, count: Pointer) -> None:
    _put_nodes(out, count, GRAPHS[graph].nodes)


@entry
def cuGraphGetRootNodes(graph: Pointer, out: Pointer, count: Pointer) -> None:
    _put_nodes(out, count, [node for node in GRAPHS[graph].nodes if not node.dependencies])


@entry
def cuGraphGetEdges(graph: Pointer, sources: Pointer, targets: Pointer, count: Pointer) -> None:
    cuGraphGetEdges_v2(graph, sources, targets, 0, count)


@entry
def cuGraphGetEdges_v2(
    graph: Pointer, sources: Pointer, targets: Pointer, data: Pointer, count: Pointer
) -> None:
    require(bool(sources) == bool(targets), "only one of the two arrays is given")
    edges, capacity = GRAPHS[graph].edges, word_at(count)
    _put_nodes(sources, count, [source for source, _ in edges], data)
    put(count, capacity)
    _put_nodes(targets, count, [target for _, target in edges])


@entry
def cuGraphNodeGetDependencies(node: Pointer, out: Pointer, count: Pointer) -> None:
    _put_nodes(out, count, NODES[node].dependencies)


@entry
def cuGraphNodeGetDependencies_v2(
    node: Pointer, out: Pointer, edges: Pointer, count: Pointer
) -> None:
    _put_nodes(out, count, NODES[node].dependencies, edges)


@entry
def cuGraphNodeGetDependentNodes(node: Pointer, out: Pointer, count: Pointer) -> None:
    _put_nodes(out, count, NODES[node].dependents)


@entry
def cuGraphNodeGetDependentNodes_v2(
    node: Pointer, out: Pointer, edges: Pointer, count: Pointer
) -> None:
    _put_nodes(out, count, NODES[node].dependents, edges)


def _edges(sources: int, targets: int, count: int) -> list[tuple[Node, Node]]:
    pairs = zip(words_at(sources, count), words_at(targets, count), strict=True)
    return [(NODES[source], NODES[target]) for source, target in pairs]


@entry
def cuGraphAddDependencies(graph: Pointer, sources: Pointer, targets: Pointer, count: Size) -> None:
    GRAPHS[graph].connect(_edges(sources, targets, count))


@entry
def cuGraphAddDependencies_v2(
    graph: Pointer, sources: Pointer, targets: Pointer, data: Pointer, count: Size
) -> None:
    cuGraphAddDependencies(graph, sources, targets, count)


@entry
def cuGraphRemoveDependencies(
    graph: Pointer, sources: Pointer, targets: Pointer, count: Size
) -> None:
    GRAPHS[graph].disconnect(_edges(sources, targets, count))


@entry
def cuGraphRemoveDependencies_v2(
    graph: Pointer, sources: Pointer, targets: Pointer, data: Pointer, count: Size
) -> None:
    cuGraphRemoveDependencies(graph, sources, targets, count)


@entry
def cuGraphDebugDotPrint(graph: Pointer, path: Pointer) -> None:
    try:
        Path(text_at(path)).write_text(GRAPHS[graph].to_dot(), encoding="utf-8")
    except OSError as error:
        raise CudaError(Status.OPERATING_SYSTEM, str(error)) from error


@entry
def cuGraphInstantiateWithFlags(out: Pointer, graph: Pointer, flags: Size) -> None:
    if flags & _DEVICE_LAUNCH:
        raise unsupported("graphs that a kernel launches")
    put(checked(out), Instance(GRAPHS[graph], flags).handle)


@with_v2
def cuGraphInstantiate(out: Pointer, graph: Pointer) -> None:
    cuGraphInstantiateWithFlags(out, graph, 0)


@entry
def cuGraphInstantiateWithParams(out: Pointer, graph: Pointer, parameters: Pointer) -> None:
    given = struct_at(Instantiation, parameters)
    given.error_node, given.result = 0, 1
    cuGraphInstantiateWithFlags(out, graph, given.flags)
    given.result = 0


@entry
def cuGraphExecGetFlags(instance: Pointer, out: Pointer) -> None:
    put(out, INSTANCES[instance].flags)


@entry
def cuGraphExecDestroy(instance: Pointer) -> None:
    INSTANCES[instance].release()


@entry
def cuGraphLaunch(instance: Pointer, stream: Pointer) -> None:
    INSTANCES[instance].launch(contexts.stream(stream))


@entry
def cuGraphUpload(instance: Pointer, stream: Pointer) -> None:
    """Its kernels were compiled when their nodes were made."""
    INSTANCES[instance]
    contexts.stream(stream)


@entry
def cuGraphNodeSetEnabled(instance: Pointer, node: Pointer, enabled: UInt) -> None:
    INSTANCES[instance].set_enabled(NODES[node], bool(enabled))


@entry
def cuGraphNodeGetEnabled(instance: Pointer, node: Pointer, out: Pointer) -> None:
    put_int(out, INSTANCES[instance].is_enabled(NODES[node]))


@entry
def cuGraphExecUpdate(instance: Pointer, graph: Pointer, culprit: Pointer, out: Pointer) -> None:
    result, node = INSTANCES[instance].update(GRAPHS[graph])
    put_optional(culprit, node.handle if node else 0)
    put_optional_int(out, result)
    require(not result, "", Status.GRAPH_EXEC_UPDATE_FAILURE)


@entry
def cuGraphExecUpdate_v2(instance: Pointer, graph: Pointer, out: Pointer) -> None:
    put(checked(out) + 16, 0)
    cuGraphExecUpdate(instance, graph, out + 8, out)


@entry
def cuUserObjectCreate(out: Pointer, data: Pointer, destructor: Pointer, count: UInt) -> None:
    put(checked(out), UserObject(data, destructor, count).handle)


@entry
def cuUserObjectRetain(item: Pointer, count: UInt) -> None:
    USER_OBJECTS[item].retain(count)


@entry
def cuUserObjectRelease(item: Pointer, count: UInt) -> None:
    USER_OBJECTS[item].let_go(count)


@entry
def cuGraphRetainUserObject(graph: Pointer, item: Pointer, count: UInt, flags: UInt) -> None:
    GRAPHS[graph].objects[USER_OBJECTS[item]] += count
    if not flags & _MOVE:
        USER_OBJECTS[item].retain(count)


@entry
def cuGraphReleaseUserObject(graph: Pointer, handle: Pointer, count: UInt) -> None:
    held, item = GRAPHS[graph].objects, USER_OBJECTS[handle]
    require(0 < count <= held[item], "the graph holds fewer references than that")
    held[item] -= count
    if not held[item]:
        del held[item]
    item.let_go(count)
