"""The nodes that the runtime describes in its own way: kernels and copies."""

from collections.abc import Callable
from typing import Any

from softwarp.abi import driver
from softwarp.abi.bridge import Pointer, Size
from softwarp.abi.cuda import contexts
from softwarp.abi.cuda.graphs import INSTANCES, NODES, NodeKind, Operation
from softwarp.abi.cuda.modules import Launch
from softwarp.abi.cuda.pointers import int_at, put, put_bytes, struct_at
from softwarp.abi.cuda.status import CudaError, Status
from softwarp.abi.cuda.transfers import Copy
from softwarp.abi.cudart import registry, transfers
from softwarp.abi.cudart.entries import entry, register
from softwarp.abi.cudart.transfers import with_signature
from softwarp.abi.driver.nodes import add_node, read_any, replace_operation
from softwarp.abi.driver.structs import KernelNode

_KERNEL_START, _COPY_START = 16, 32  # in `cudaGraphNodeParams`


def _read_kernel(address: Pointer) -> Launch:
    given = struct_at(KernelNode, address)
    kernel = registry.kernel(given.function)
    parameters = kernel.pack(given.parameters, given.extra)
    return Launch(kernel, parameters, tuple(given.grid), tuple(given.block), given.shared)


def _checked(operation: Operation) -> Operation:
    if isinstance(operation, Copy):
        operation.work(contexts.current().device)
    return operation


def _define_adder(read: Callable[..., Operation], name: str) -> None:
    """The function's last arguments are those of `read`."""

    def add(out: int, graph: int, nodes: int, count: int, *arguments: Any) -> None:
        add_node(out, graph, nodes, count, _checked(read(*arguments)))

    register(with_signature(add, 4, read, 0), name)


def _define_setters(read: Callable[..., Operation], setter: str) -> None:
    def change(node: int, *arguments: Any) -> None:
        replace_operation(NODES[node], _checked(read(*arguments)))

    def change_instance(instance: int, node: int, *arguments: Any) -> None:
        replace_operation(INSTANCES[instance].node(NODES[node]), _checked(read(*arguments)))

    register(with_signature(change, 1, read, 0), f"cudaGraph{setter}")
    register(with_signature(change_instance, 2, read, 0), f"cudaGraphExec{setter}")


def _read_any(parameters: Pointer) -> Operation:
    match int_at(parameters):
        case NodeKind.KERNEL:
            return _read_kernel(parameters + _KERNEL_START)
        case NodeKind.MEMCPY:
            return transfers.copy_3d(parameters + _COPY_START)
    return read_any(parameters)


_define_adder(_read_kernel, "cudaGraphAddKernelNode")
_define_setters(_read_kernel, "KernelNodeSetParams")
_define_setters(_read_any, "NodeSetParams")
_COPIES: dict[str, Callable[..., Copy]] = {
    "": transfers.copy_3d,
    "1D": transfers.copy,
    "ToSymbol": transfers.to_symbol,
    "FromSymbol": transfers.from_symbol,
}
for _suffix, _read in _COPIES.items():
    _define_adder(_read, f"cudaGraphAddMemcpyNode{_suffix}")
    _define_setters(_read, f"MemcpyNodeSetParams{_suffix}")


@entry
def cudaGraphAddNode(
    out: Pointer, graph: Pointer, nodes: Pointer, edges: Pointer, count: Size, parameters: Pointer
) -> None:
    add_node(out, graph, nodes, count, _checked(_read_any(parameters)))


@entry
def cudaGraphKernelNodeGetParams(node: Pointer, out: Pointer) -> None:
    driver.library.functions["cuGraphKernelNodeGetParams"](node, out)
    put(out, registry.host_function(registry.kernel(struct_at(KernelNode, out).function)))


@entry
def cudaGraphMemcpyNodeGetParams(node: Pointer, out: Pointer) -> None:
    operation = NODES[node].operation
    if not isinstance(operation, Copy):
        raise CudaError(Status.INVALID_VALUE, "the node is not a copy's")
    put_bytes(out, bytes(transfers.describe_copy(operation)))


@entry
def cudaGraphNodeGetParams(node: Pointer, out: Pointer) -> None:
    driver.nodes.cuGraphNodeGetParams(node, out)
    kind = NODES[node].operation.kind
    if kind in (NodeKind.KERNEL, NodeKind.MEMCPY):
        put_bytes(out, kind.to_bytes(256, "little"))
    if kind == NodeKind.KERNEL:
        cudaGraphKernelNodeGetParams(node, out + _KERNEL_START)
    elif kind == NodeKind.MEMCPY:
        cudaGraphMemcpyNodeGetParams(node, out + _COPY_START)
