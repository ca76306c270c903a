"""Turns mutable variables into SSA values while a function is built."""

from collections import defaultdict
from collections.abc import Hashable

from softwarp.ir.flow import Graph, remove_unreachable
from softwarp.ir.model import Block, Constant, Function, Instruction, Value
from softwarp.ir.types import Type


class Variables:
    """Read and write scalar variables in each block's own order, then call `finish`.

    A variable is any hashable key, and keeps one type. Before its first write it is zero.
    """

    def __init__(self) -> None:
        self._written: defaultdict[Hashable, dict[Block, Value]] = defaultdict(dict)
        self._reads: defaultdict[Hashable, dict[Block, Value]] = defaultdict(dict)

    def write(self, variable: Hashable, block: Block, value: Value) -> None:
        self._written[variable][block] = value

    def read(self, variable: Hashable, block: Block, type: Type) -> Value:
        """The latest value written in `block`, or a placeholder that `finish` replaces."""
        return self._written[variable].get(block) or self.read_at_start(variable, block, type)

    def read_at_start(self, variable: Hashable, block: Block, type: Type) -> Value:
        reads = self._reads[variable]
        if block not in reads:
            reads[block] = Value(type)
        return reads[block]

    def finish(self, function: Function) -> None:
        """Insert the phis. Every block has its terminator, and nothing jumps to the entry."""
        graph = remove_unreachable(function)
        substitutes: dict[Value, Value] = {}
        for variable, reads in self._reads.items():
            written = {b: v for b, v in self._written[variable].items() if b in graph.index}
            _resolve(graph, written, reads, substitutes)
        function.replace(substitutes)


def _resolve(
    graph: Graph[Block],
    written: dict[Block, Value],
    reads: dict[Block, Value],
    substitutes: dict[Value, Value],
) -> None:
    """Find one variable's value for each read, making only the phis that are needed."""
    reads = {block: value for block, value in reads.items() if block in graph.index}
    if not reads:
        return
    if len(written) == 1:
        [(home, value)] = written.items()
        if all(block is not home and graph.dominates(home, block) for block in reads):
            substitutes.update(dict.fromkeys(reads.values(), value))
            return
    type = next(iter(reads.values())).type
    joins = set(graph.joins(written))
    at_start: dict[Block, Value] = {graph.entry: Constant(type, 0)}
    unfilled: list[tuple[Block, Instruction]] = []
    nearest = graph.nearest_dominators([*written, *joins])

    def value_at_start(block: Block) -> Value:
        if block not in joins and block is not graph.entry:
            block = nearest(graph.idom[block])
            if block in written:
                return written[block]
        if block not in at_start:
            at_start[block] = phi = Instruction(type, "phi", [])
            block.phis.append(phi)
            unfilled.append((block, phi))
        return at_start[block]

    for block, placeholder in reads.items():
        substitutes[placeholder] = value_at_start(block)
    for block, phi in unfilled:
        # LLVM wants one entry for each edge, also where two edges come from one block.
        phi.blocks = [p for p in graph.predecessors[block] for s in p.successors if s is block]
        phi.operands = [written.get(source) or value_at_start(source) for source in phi.blocks]
