"""Graphs of operations. A launch runs the nodes one at a time, in an order that the edges allow."""

import ctypes
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import TYPE_CHECKING, ClassVar

from softwarp.abi.cuda.status import CudaError, Status, handle_table, require
from softwarp.abi.handles import Handles
from softwarp.runtime.queues import Event

if TYPE_CHECKING:
    from softwarp.abi.cuda.streams import Stream

GRAPHS: Handles["Graph"] = handle_table("graph", Status.INVALID_VALUE)
NODES: Handles["Node"] = handle_table("graph node", Status.INVALID_VALUE)
INSTANCES: Handles["Instance"] = handle_table("executable graph", Status.INVALID_VALUE)
USER_OBJECTS: Handles["UserObject"] = handle_table("user object", Status.INVALID_VALUE)

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_ids = count(1)


class NodeKind(IntEnum):
    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT_EVENT = 6
    EVENT_RECORD = 7
    MEM_ALLOC = 10
    MEM_FREE = 11
    BATCH_MEM_OP = 12


class Update(IntEnum):
    """`CUgraphExecUpdateResult`"""

    SUCCESS = 0
    TOPOLOGY_CHANGED = 2
    NODE_TYPE_CHANGED = 3


class Operation:
    """What a stream does, or a node holds. It is checked when made. This one does nothing."""

    kind: ClassVar[NodeKind] = NodeKind.EMPTY

    def start(self, stream: "Stream") -> None:
        """Put the work in the stream's queue."""

    def copy(self) -> "Operation":
        """One that later changes to this one leave alone. Most cannot change."""
        return self

    def release(self) -> None:
        """Its node or executable graph is gone."""

    def describe(self) -> str:
        return self.kind.name


class Node:
    def __init__(self, graph: "Graph", operation: Operation, number: int) -> None:
        self.graph, self.operation, self.number = graph, operation, number
        self.dependencies: dict[Node, None] = {}
        self.dependents: dict[Node, None] = {}
        self.hints: dict[int, bytes] = {}  # attributes, which are only given back
        self.lent: object = None  # memory that a query's result points into
        self.handle = NODES.add(self)

    def replace(self, operation: Operation) -> None:
        _require_same_kind(self.operation, operation)
        self.operation.release()
        self.operation = operation

    def release(self) -> None:
        for node in self.dependencies:
            del node.dependents[self]
        for node in self.dependents:
            del node.dependencies[self]
        del self.graph.nodes[self]
        NODES.pop(self.handle)
        self.operation.release()


def _require_same_kind(old: Operation, new: Operation) -> None:
    require(old.kind == new.kind, f"the node is of type {old.kind.name}, not {new.kind.name}")


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[Node, None] = {}
        self.clones: dict[Node, Node] = {}  # our node for each node of the original
        self.objects: Counter[UserObject] = Counter()
        self.id = next(_ids)
        self._numbers = count()
        self.handle = GRAPHS.add(self)

    def add(self, operation: Operation, dependencies: Iterable[Node] = ()) -> Node:
        dependencies = list(dependencies)
        self._require_ours(dependencies)
        require(len(set(dependencies)) == len(dependencies), "a dependency is given twice")
        node = Node(self, operation, next(self._numbers))
        self.nodes[node] = None
        self.connect([(source, node) for source in dependencies])
        return node

    def _require_ours(self, nodes: Iterable[Node]) -> None:
        require(all(node in self.nodes for node in nodes), "a node is of another graph")

    @property
    def edges(self) -> list[tuple[Node, Node]]:
        return [(source, node) for node in self.nodes for source in node.dependencies]

    def connect(self, edges: list[tuple[Node, Node]]) -> None:
        for source, target in edges:
            self._require_ours((source, target))
            require(source is not target, "a node cannot depend on itself")
            require(source not in target.dependencies, "the edge exists already")
        for source, target in edges:
            target.dependencies[source] = source.dependents[target] = None

    def disconnect(self, edges: list[tuple[Node, Node]]) -> None:
        for source, target in edges:
            require(target in self.nodes and source in target.dependencies, "no such edge exists")
        for source, target in set(edges):
            del target.dependencies[source], source.dependents[target]

    def in_order(self) -> list[Node]:
        try:
            sorter = TopologicalSorter({node: node.dependencies for node in self.nodes})
            return list(sorter.static_order())
        except CycleError:
            raise CudaError(Status.INVALID_VALUE, "the graph has a cycle") from None

    def clone(self) -> "Graph":
        graph = Graph()
        graph.clones = clones = {node: graph.add(node.operation.copy()) for node in self.nodes}
        graph.connect([(clones[source], clones[target]) for source, target in self.edges])
        for node, clone in clones.items():
            clone.hints = dict(node.hints)
        for item, references in self.objects.items():
            graph.objects[item] = references
            item.retain(references)
        return graph

    def release(self) -> None:
        for node in list(self.nodes):
            node.release()
        GRAPHS.pop(self.handle)
        for item, references in self.objects.items():
            item.let_go(references)

    def to_dot(self) -> str:
        lines = [f'  n{node.number} [label="{node.operation.describe()}"];' for node in self.nodes]
        lines += [f"  n{source.number} -> n{target.number};" for source, target in self.edges]
        return "\n".join(["digraph dot {", *lines, "}", ""])


@dataclass(frozen=True)
class ChildGraph(Operation):
    """It owns `graph`."""

    kind = NodeKind.GRAPH
    graph: Graph

    def start(self, stream: "Stream") -> None:
        for node in self.graph.in_order():
            node.operation.start(stream)

    def copy(self) -> "ChildGraph":
        return ChildGraph(self.graph.clone())

    def release(self) -> None:
        self.graph.release()


class Instance:
    """An executable graph. It is told about its nodes by those of the graph that it came from."""

    def __init__(self, graph: Graph, flags: int = 0) -> None:
        graph.in_order()
        self.flags, self.id = flags, next(_ids)
        self._graph = graph.clone()
        self._order = self._graph.in_order()
        self._disabled: set[Node] = set()
        self._last: tuple[Stream, Event] | None = None  # where the last launch ends
        self.handle = INSTANCES.add(self)

    def launch(self, stream: "Stream") -> None:
        if stream.capture:
            stream.add(ChildGraph(self._graph.clone()))
            return
        stream.order()
        if self._last and self._last[0] is not stream:  # an instance never overlaps itself
            stream.queue.wait(self._last[1])
        for node in self._order:
            if node not in self._disabled:
                node.operation.start(stream)
        self._last = stream, stream.queue.mark()

    def node(self, original: Node) -> Node:
        require(original in self._graph.clones, "the node is not in the executable graph")
        return self._graph.clones[original]

    def is_enabled(self, original: Node) -> bool:
        node = self.node(original)
        require(node.operation.kind <= NodeKind.MEMSET, "such a node cannot be disabled")
        return node not in self._disabled

    def set_enabled(self, original: Node, enabled: bool) -> None:
        if self.is_enabled(original) != enabled:
            self._disabled ^= {self.node(original)}

    def update(self, graph: Graph) -> tuple[Update, Node | None]:
        """Take the operations of a graph of the same shape, or say which node differs."""
        if len(graph.nodes) != len(self._graph.nodes):
            return Update.TOPOLOGY_CHANGED, None
        pairs = dict(zip(graph.nodes, self._graph.nodes, strict=True))
        for new, old in pairs.items():
            if [pairs[node] for node in new.dependencies] != list(old.dependencies):
                return Update.TOPOLOGY_CHANGED, new
            if new.operation.kind != old.operation.kind:
                return Update.NODE_TYPE_CHANGED, new
        for new, old in pairs.items():
            old.replace(new.operation.copy())
        for item, references in graph.objects.items():
            self._graph.objects[item] += references
            item.retain(references)
        return Update.SUCCESS, None

    def release(self) -> None:
        INSTANCES.pop(self.handle)
        if self._last and not self._last[1].done:
            self._last[0].queue.submit(self._graph.release, even_if_faulted=True)
        else:
            self._graph.release()


class UserObject:
    """Something of the program's, whose destructor runs when the last reference goes."""

    def __init__(self, data: int, destructor: int, references: int) -> None:
        require(destructor and references > 0, "it needs a destructor and a reference")
        self._data, self._destructor, self._references = data, destructor, references
        self.handle = USER_OBJECTS.add(self)

    def retain(self, references: int) -> None:
        self._references += references

    def let_go(self, references: int) -> None:
        require(0 < references <= self._references, "it has fewer references than that")
        self._references -= references
        if not self._references:
            USER_OBJECTS.pop(self.handle)
            HostFunction(self._destructor)(self._data)
