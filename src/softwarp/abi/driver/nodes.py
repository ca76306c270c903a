"""The nodes of graphs. Each kind has one reader and one writer, from which its functions follow."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from softwarp.abi.bridge import Int, Pointer, Size
from softwarp.abi.cuda import contexts, memory
from softwarp.abi.cuda.graphs import (
    GRAPHS,
    INSTANCES,
    NODES,
    ChildGraph,
    Node,
    NodeKind,
    Operation,
)
from softwarp.abi.cuda.memory import Allocate, Free
from softwarp.abi.cuda.modules import Launch, function
from softwarp.abi.cuda.pointers import (
    checked,
    int_at,
    put,
    put_bytes,
    put_int,
    struct_at,
    word_at,
    words_at,
)
from softwarp.abi.cuda.status import CudaError, Status, require, unsupported
from softwarp.abi.cuda.streams import EVENTS, RecordEvent, WaitForEvent
from softwarp.abi.cuda.transfers import CallHost, Copy, Fill, Transfer
from softwarp.abi.driver import structs
from softwarp.abi.driver.entries import entry, named, register
from softwarp.abi.driver.streams import ATTRIBUTE_SIZE, word_operations
from softwarp.abi.driver.transfers import copy_3d, describe_copy
from softwarp.abi.program import read_bytes

_COOPERATIVE = 2
_UNION = 16  # where `CUgraphNodeParams` has the parameters, and where a copy's then start
_MOVE = 1  # the ownership of a child graph


def _read_kernel(address: int, has_context: bool = True) -> Launch:
    given = struct_at(structs.KernelNode, address)
    context = contexts.CONTEXTS[given.context] if has_context and given.context else None
    kernel = function(given.function or (has_context and given.kernel), context)
    parameters = kernel.pack(given.parameters, given.extra)
    return Launch(kernel, parameters, tuple(given.grid), tuple(given.block), given.shared)


def _write_kernel(node: Node, launch: Launch, has_context: bool = True) -> bytes:
    data = ctypes.create_string_buffer(launch.parameters)
    addresses = [ctypes.addressof(data) + offset for offset, _ in launch.function.parameters]
    pointers = (ctypes.c_uint64 * len(addresses))(*addresses)
    node.lent = data, pointers
    shape = launch.grid, launch.block, launch.shared
    result = structs.KernelNode(launch.function.handle, *shape, ctypes.addressof(pointers))
    result.context = launch.function.module.context.handle
    return bytes(result)[: None if has_context else structs.KernelNode.kernel.offset]


def _checked(transfer: Transfer) -> Transfer:
    transfer.work(contexts.device(0))
    return transfer


def _read_fill(address: int) -> Transfer:
    given = struct_at(structs.FillNode, address)
    shape = given.width, given.height, given.pitch
    return _checked(Fill(given.address, given.value, given.element_size, *shape))


def _write_fill(node: Node, fill: Fill) -> bytes:
    shape = fill.width, fill.height
    return bytes(structs.FillNode(fill.address, fill.pitch, fill.value, fill.element_size, *shape))


def _write_copy(node: Node, copy: Copy) -> bytes:
    return bytes(describe_copy(copy))


def _read_allocation(address: int) -> Allocate:
    given = struct_at(structs.AllocationNode, address)
    context = contexts.primary(given.properties.location.id)
    if (top := contexts.top()) and top.device is context.device:
        context = top
    operation = memory.allocation_node(context, given.size)
    given.address = operation.block.allocation.address
    return operation


def _write_allocation(node: Node, operation: Allocate) -> bytes:
    allocation, ordinal = operation.block.allocation, operation.block.context.device.index
    properties = structs.PoolProperties(1, 0, structs.Location(1, ordinal))
    return bytes(structs.AllocationNode(properties, 0, 0, allocation.size, allocation.address))


def _read_words(address: int) -> Operation:
    given = struct_at(structs.WordsNode, address)
    return word_operations(given.operations, given.count)


def _write_words(node: Node, operation: Operation) -> bytes:
    raise unsupported("reading back a node of memory operations")


def _write_free(node: Node, operation: Free) -> bytes:
    return _word(operation.block.allocation.address)


def _word(value: int) -> bytes:
    return value.to_bytes(8, "little")


class _Kind(NamedTuple):
    """`name` and `noun` are as in cuGraph{name}NodeGet{noun}."""

    name: str
    read: Callable[[int], Operation]  # takes the argument that its own functions have
    write: Callable[[Node, Any], bytes]
    noun: str = "Params"
    by_value: bool = False  # whether that argument is a handle, and not the address of a struct


_KINDS = {
    NodeKind.KERNEL: _Kind("Kernel", _read_kernel, _write_kernel),
    NodeKind.MEMCPY: _Kind("Memcpy", lambda address: _checked(copy_3d(address)), _write_copy),
    NodeKind.MEMSET: _Kind("Memset", _read_fill, _write_fill),
    NodeKind.HOST: _Kind(
        "Host",
        lambda address: CallHost(*words_at(address, 2)),
        lambda node, call: _word(call.function) + _word(call.data),
    ),
    NodeKind.GRAPH: _Kind(
        "ChildGraph",
        lambda graph: ChildGraph(GRAPHS[graph].clone()),
        lambda node, child: _word(child.graph.handle),
        "Graph",
        by_value=True,
    ),
    NodeKind.WAIT_EVENT: _Kind(
        "EventWait",
        lambda event: WaitForEvent(EVENTS[event]),
        lambda node, wait: _word(wait.event.handle),
        "Event",
        by_value=True,
    ),
    NodeKind.EVENT_RECORD: _Kind(
        "EventRecord",
        lambda event: RecordEvent(EVENTS[event]),
        lambda node, record: _word(record.event.handle),
        "Event",
        by_value=True,
    ),
    NodeKind.MEM_ALLOC: _Kind("MemAlloc", _read_allocation, _write_allocation),
    NodeKind.MEM_FREE: _Kind("MemFree", memory.free_node, _write_free, by_value=True),
    NodeKind.BATCH_MEM_OP: _Kind("BatchMemOp", _read_words, _write_words),
}


def add_node(out: int, graph: int, dependencies: int, count: int, operation: Operation) -> None:
    nodes = [NODES[node] for node in words_at(dependencies, count)]
    put(checked(out), GRAPHS[graph].add(operation, nodes).handle)


def replace_operation(node: Node, operation: Operation) -> None:
    if isinstance(operation, Launch) and isinstance(node.operation, Launch):
        operation = replace(operation, cooperative=node.operation.cooperative)
    node.replace(operation)


def _define(node_kind: NodeKind, kind: _Kind, suffix: str = "") -> None:
    def add(out: Pointer, graph: Pointer, nodes: Pointer, count: Size, given: Pointer) -> None:
        add_node(out, graph, nodes, count, kind.read(given))

    def get(handle: Pointer, out: Pointer) -> None:
        node = NODES[handle]
        require(node.operation.kind == node_kind, f"the node is of type {node.operation.kind.name}")
        put_bytes(out, kind.write(node, node.operation))

    def change(node: Pointer, given: Pointer) -> None:
        replace_operation(NODES[node], kind.read(given))

    def change_instance(instance: Pointer, node: Pointer, given: Pointer) -> None:
        replace_operation(INSTANCES[instance].node(NODES[node]), kind.read(given))

    noun = "Params" if kind.noun == "Graph" else kind.noun
    register(add, f"cuGraphAdd{kind.name}Node{suffix}")
    register(get, f"cuGraph{kind.name}NodeGet{kind.noun}{suffix}")
    register(change, f"cuGraph{kind.name}NodeSet{noun}{suffix}")
    register(change_instance, f"cuGraphExec{kind.name}NodeSet{noun}{suffix}")


for _node_kind, _kind in _KINDS.items():
    _define(_node_kind, _kind, "_v2" if _node_kind == NodeKind.KERNEL else "")
_define(
    NodeKind.KERNEL,
    _Kind(
        "Kernel",
        lambda address: _read_kernel(address, has_context=False),
        lambda node, launch: _write_kernel(node, launch, has_context=False),
    ),
)


@entry
def cuGraphAddEmptyNode(out: Pointer, graph: Pointer, nodes: Pointer, count: Size) -> None:
    add_node(out, graph, nodes, count, Operation())


def _start(parameters: int, kind: int) -> int:
    return parameters + _UNION * (2 if kind == NodeKind.MEMCPY else 1)


def read_any(parameters: int) -> Operation:
    kind = int_at(parameters)
    start = _start(parameters, kind)
    if kind == NodeKind.EMPTY:
        return Operation()
    if kind not in _KINDS:
        raise unsupported(f"graph nodes of type {kind}")
    if kind == NodeKind.GRAPH and int_at(start + 8) == _MOVE:
        return ChildGraph(GRAPHS[word_at(start)])
    reader = _KINDS[NodeKind(kind)]
    return reader.read(word_at(start) if reader.by_value else start)


@entry
def cuGraphAddNode(
    out: Pointer, graph: Pointer, nodes: Pointer, count: Size, parameters: Pointer
) -> None:
    add_node(out, graph, nodes, count, read_any(parameters))


@named("cuGraphAddNode_v3")
def cuGraphAddNode_v2(
    out: Pointer, graph: Pointer, nodes: Pointer, edges: Pointer, count: Size, parameters: Pointer
) -> None:
    cuGraphAddNode(out, graph, nodes, count, parameters)


@named("cuGraphNodeSetParams_v2")
def cuGraphNodeSetParams(node: Pointer, parameters: Pointer) -> None:
    replace_operation(NODES[node], read_any(parameters))


@entry
def cuGraphExecNodeSetParams(instance: Pointer, node: Pointer, parameters: Pointer) -> None:
    replace_operation(INSTANCES[instance].node(NODES[node]), read_any(parameters))


@entry
def cuGraphNodeGetParams(handle: Pointer, out: Pointer) -> None:
    node = NODES[handle]
    kind = node.operation.kind
    put_bytes(out, kind.to_bytes(256, "little"))
    if kind in _KINDS:
        put_bytes(_start(out, kind), _KINDS[kind].write(node, node.operation))


def _launch_of(node: Node) -> Launch:
    if not isinstance(node.operation, Launch):
        raise CudaError(Status.INVALID_VALUE, "the node is not a kernel's")
    return node.operation


@entry
def cuGraphKernelNodeGetAttribute(handle: Pointer, which: Int, out: Pointer) -> None:
    node = NODES[handle]
    put_bytes(out, node.hints.get(which, bytes(ATTRIBUTE_SIZE)))
    if which == _COOPERATIVE:
        put_int(out, _launch_of(node).cooperative)


@entry
def cuGraphKernelNodeSetAttribute(handle: Pointer, which: Int, value: Pointer) -> None:
    node = NODES[handle]
    launch = _launch_of(node)
    node.hints[which] = read_bytes(checked(value), ATTRIBUTE_SIZE)
    if which == _COOPERATIVE:
        node.replace(replace(launch, cooperative=bool(int_at(value))))


@entry
def cuGraphKernelNodeCopyAttributes(to: Pointer, source: Pointer) -> None:
    node, original = NODES[to], NODES[source]
    node.replace(replace(_launch_of(node), cooperative=_launch_of(original).cooperative))
    node.hints = dict(original.hints)
