"""Orders, dominators and loops of a directed graph. Nothing here recurses."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from softwarp.ir.model import Block, Function

Node = TypeVar("Node", bound=Hashable)


def reachable(roots: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """`roots` and all that they lead to, breadth first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        for successor in edges(node):
            if successor not in seen:
                seen.add(successor)
                found.append(successor)
    return found


@dataclass(eq=False)
class Loop(Generic[Node]):
    """A natural loop. `nodes` includes those of the loops inside it."""

    header: Node
    nodes: set[Node] = field(default_factory=set)
    parent: "Loop[Node] | None" = None


class Graph(Generic[Node]):
    """The part of a graph that `entry` reaches, as it is now."""

    def __init__(self, entry: Node, edges: Callable[[Node], Sequence[Node]]) -> None:
        self.entry = entry
        self.successors = {entry: list(dict.fromkeys(edges(entry)))}
        self.order: list[Node] = []  # reverse postorder
        stack = [(entry, reversed(self.successors[entry]))]
        while stack:
            for node in stack[-1][1]:
                if node not in self.successors:
                    self.successors[node] = list(dict.fromkeys(edges(node)))
                    stack.append((node, reversed(self.successors[node])))
                    break
            else:
                self.order.append(stack.pop()[0])
        self.order.reverse()
        self.index = {node: index for index, node in enumerate(self.order)}
        self.predecessors: dict[Node, list[Node]] = {node: [] for node in self.order}
        for node in self.order:
            for successor in self.successors[node]:
                self.predecessors[successor].append(node)

    @cached_property
    def idom(self) -> Mapping[Node, Node]:
        """Immediate dominators, by Cooper, Harvey and Kennedy's method. The entry is its own."""
        idom, index, changed = {self.entry: self.entry}, self.index, True
        while changed:
            changed = False
            for node in self.order[1:]:
                # Latest first, so that the walk up the tree never starts over.
                best, *others = (p for p in reversed(self.predecessors[node]) if p in idom)
                for other in others:
                    while other != best:
                        if index[other] > index[best]:
                            other = idom[other]
                        else:
                            best = idom[best]
                if node not in idom or idom[node] != best:
                    idom[node], changed = best, True
        return idom

    @cached_property
    def _spans(self) -> dict[Node, range]:
        """Each node's subtree of the dominator tree, as a range of preorder numbers."""
        size = dict.fromkeys(self.order, 1)
        for node in reversed(self.order[1:]):
            size[self.idom[node]] += size[node]
        spans, free = {self.entry: range(len(size))}, {self.entry: 1}
        for node in self.order[1:]:
            start = free[self.idom[node]]
            free[self.idom[node]] += size[node]
            spans[node], free[node] = range(start, start + size[node]), start + 1
        return spans

    def dominates(self, a: Node, b: Node) -> bool:
        return self._spans[b].start in self._spans[a]

    def nearest_dominators(self, marked: Iterable[Node]) -> Callable[[Node], Node]:
        """A quick look-up of the closest node at or above a node that is marked or the entry."""
        starts, owners, around = [0], [self.entry], [self.entry]

        def close(limit: int) -> None:
            while len(around) > 1 and self._spans[around[-1]].stop <= limit:
                starts.append(self._spans[around.pop()].stop)
                owners.append(around[-1])

        for node in sorted(marked, key=lambda node: self._spans[node].start):
            close(self._spans[node].start)
            starts.append(self._spans[node].start)
            owners.append(node)
            around.append(node)
        close(len(self.order))
        return lambda node: owners[bisect_right(starts, self._spans[node].start) - 1]

    @cached_property
    def frontiers(self) -> Mapping[Node, Sequence[Node]]:
        """Dominance frontiers. The entry must have no predecessor."""
        frontiers: dict[Node, list[Node]] = {node: [] for node in self.order}
        for join in self.order:
            for node in self.predecessors[join]:
                while node != self.idom[join] and frontiers[node][-1:] != [join]:
                    frontiers[node].append(join)
                    node = self.idom[node]
        return frontiers

    def joins(self, nodes: Iterable[Node]) -> list[Node]:
        """The iterated dominance frontier: where a variable set in `nodes` needs a phi."""
        first = (join for node in nodes for join in self.frontiers[node])
        return reachable(first, self.frontiers.__getitem__)

    @cached_property
    def loops(self) -> Mapping[Node, Loop[Node]]:
        """The innermost natural loop of each node that is in one."""
        innermost: dict[Node, Loop[Node]] = {}
        for header in self.order:  # outer loops first
            work = [node for node in self.predecessors[header] if self.dominates(header, node)]
            if not work:
                continue
            loop = innermost[header] = Loop(header, {header}, innermost.get(header))
            while work:
                node = work.pop()
                if node not in loop.nodes:
                    loop.nodes.add(node)
                    innermost[node] = loop
                    work += self.predecessors[node]
        return innermost

    def irreducible_edges(self) -> list[tuple[Node, Node]]:
        """The edges that close a cycle other than by returning to a natural loop's header."""
        return [
            (node, target)
            for node in self.order
            for target in self.successors[node]
            if self.index[target] <= self.index[node] and not self.dominates(target, node)
        ]


def control_flow(function: Function) -> Graph[Block]:
    return Graph(function.blocks[0], lambda block: block.successors)


def remove_unreachable(function: Function) -> Graph[Block]:
    """Drop the blocks that cannot run, and the phi entries of edges that are gone."""
    graph = control_flow(function)
    function.blocks = [block for block in function.blocks if block in graph.index]
    for block in function.blocks:
        predecessors = set(graph.predecessors[block])
        for phi in block.phis:
            kept = [index for index, source in enumerate(phi.blocks) if source in predecessors]
            phi.operands = [phi.operands[index] for index in kept]
            phi.blocks = [phi.blocks[index] for index in kept]
    return graph
