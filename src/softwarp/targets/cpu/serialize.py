"""Runs a loop for some lanes at a time, where that turns its gathers into plain loads.

Two kinds of loop gain:

- Its addresses are *probably* consecutive. After the remainder of an unrolled grid-stride loop,
  an index is varying in principle, yet nearly always a common base plus the lane. The loop runs
  once for each distinct base, which is nearly always once.
- Each lane walks through data of its own, for its own number of steps, and computes little.
  The loop runs once for each lane, in scalar code.
"""

from collections.abc import Iterable

from softwarp.ir import builtins
from softwarp.ir.builder import Builder
from softwarp.ir.builtins import GLOBAL, SHARED
from softwarp.ir.flow import Graph, Loop, control_flow, reachable
from softwarp.ir.model import (
    Block,
    Constant,
    Function,
    Instruction,
    Literal,
    Module,
    Value,
    constant,
)
from softwarp.ir.types import I1, I32
from softwarp.targets.cpu.analysis import Analysis
from softwarp.targets.cpu.lowered import ACCESSES, ELECT, READ_LANE, is_pure, space_of, wait_of
from softwarp.targets.cpu.normalize import close, close_loops, exits_of, loops_of, shape_loops
from softwarp.targets.cpu.rewrite import funnel, redefine, split
from softwarp.targets.cpu.shapes import Lanes, is_uniform

# Rough cycles: an instruction on a whole warp, on half of a warp's lanes one after another
# (as many as run on average), and what a gather and a scalar access add to that.
_VECTOR, _SCALAR, _GATHER, _ACCESS = 0.7, 4, 50, 12

# For each value from outside the loop, the lanes' offsets from a common base. Without them,
# the loop takes one lane's value at a time.
Pins = dict[Value, Lanes | None]


def serialize_loops(module: Module, analysis: Analysis) -> bool:
    """Returns whether it changed the function, which is then normalized again."""
    graph, function = analysis.graph, analysis.function
    by_base: dict[Loop[Block], Pins] = {}
    by_lane: list[Loop[Block]] = []
    taken: set[Block] = set()
    for loop in loops_of(graph):
        if loop.header in taken or any(map(wait_of, loop.nodes)) or not exits_of(graph, loop):
            continue
        body = _instructions(graph, loop)
        gathers = [i for i in body if i.op in ACCESSES and analysis.shape(i.operands[0]) is None]
        if pins := gathers and _probable_bases(body, gathers, analysis):
            by_base[loop] = pins
        elif gathers and _is_better_by_lane(loop, body, gathers, analysis):
            merged = _merge(graph, by_lane[-1], loop, taken) if by_lane else None
            by_lane[-1:] = [merged] if merged else [*by_lane[-1:], loop]
            loop = merged or loop
        else:
            continue
        taken |= loop.nodes
    if not taken:
        return False
    graph = _isolate(function, graph, by_lane)
    everything = by_base | {part: _differing_inputs(graph, part, analysis) for part in by_lane}
    copies: dict[Value, dict[Block, Value]] = {}
    for part, pins in everything.items():
        copies |= _wrap(Builder(module, function, graph.idom[part.header]), graph, part, pins)
    redefine(function, copies)
    shape_loops(function)
    close_loops(function)
    return True


def _merge(
    graph: Graph[Block], first: Loop[Block], second: Loop[Block], taken: set[Block]
) -> Loop[Block] | None:
    """One stretch of code that holds both loops, such as an unrolled loop and its remainder.

    It is no cycle, but like a loop it has one way in.
    """
    top = graph.idom[first.header] if graph.loops.get(first.header) is first else first.header
    while not graph.dominates(top, second.header):
        top = graph.idom[top]
    before = reachable([second.header], lambda b: () if b is top else graph.predecessors[b])
    between = set(before) - first.nodes - second.nodes
    if first.header not in before or not taken.isdisjoint(between):
        return None
    if any(graph.loops.get(block) is not second.parent for block in between):
        return None
    inner = (between | {first.header}) - {top}  # of the top, only its branch is taken in
    plain = (i for block in inner if graph.loops.get(block) is second.parent for i in block.body)
    if not all(_has_scalar_form(i) and i.op not in ACCESSES for i in plain):
        return None
    return Loop(top, between | first.nodes | second.nodes, second.parent)


def _isolate(function: Function, graph: Graph[Block], parts: list[Loop[Block]]) -> Graph[Block]:
    """Give each part a preheader and exits with phis, as a loop has."""
    for part in parts:
        if graph.loops.get(part.header) is part:
            continue
        top = part.header
        [part.header] = split(function, top, [len(top.body) - 1])
        part.nodes ^= {top, part.header}
        for source, target in exits_of(control_flow(function), part):
            funnel(function, [source], target)
    graph = control_flow(function)
    close(function, graph, {block: part for part in parts for block in part.nodes})
    return graph


def _differing_inputs(graph: Graph[Block], part: Loop[Block], analysis: Analysis) -> Pins:
    def is_shared(value: Value) -> bool:
        is_new = (
            isinstance(value, Instruction) and value.op == "phi" and value not in analysis.shapes
        )
        return not is_new and is_uniform(analysis.shape(value))

    body = _instructions(graph, part)
    return {x: None for i in body for x in i.operands if x not in body and not is_shared(x)}


def _instructions(graph: Graph[Block], loop: Loop[Block]) -> dict[Instruction, None]:
    blocks = sorted(loop.nodes, key=graph.index.__getitem__)
    return dict.fromkeys(i for block in blocks for i in (*block.phis, *block.body))


def _inputs(body: dict[Instruction, None], values: Iterable[Value]) -> list[Value]:
    """`values`, and what the loop computes them from."""
    return reachable(
        values, lambda v: v.operands if isinstance(v, Instruction) and v in body else ()
    )


def _probable_bases(
    body: dict[Instruction, None],
    gathers: list[Instruction],
    analysis: Analysis,
) -> Pins:
    def sources(value: Value) -> list[Value]:
        assert isinstance(value, Instruction)
        follow = (value in body or is_pure(value)) and value not in analysis.hopeful.hoped
        return [x for x in value.operands if follow and analysis.shape(x) is None]

    addresses = [i.operands[0] for i in gathers if analysis.hopeful.shape(i.operands[0])]
    return {
        value: shape.offsets
        for value in reachable(addresses, sources)
        if isinstance(value, Instruction) and value.op == "phi" and value not in body
        if (shape := analysis.hopeful.shape(value))
    }


def _is_better_by_lane(
    loop: Loop[Block], body: dict[Instruction, None], gathers: list[Instruction], analysis: Analysis
) -> bool:
    accesses = [i for i in body if i.op in ACCESSES]
    sources = _inputs(body, (i.operands[0] for i in gathers))
    walks = any(analysis.shape(phi) is None and phi in sources for phi in loop.header.phis)
    gains = _SCALAR * len(body) + _ACCESS * len(accesses) < _VECTOR * len(body) + _GATHER * len(
        gathers
    )
    diverges = analysis.linear.is_divergent_loop(loop.header)
    return walks and gains and diverges and all(map(_has_scalar_form, body))


def _has_scalar_form(i: Instruction) -> bool:
    if i.op in ("load", "store"):
        return space_of(i) in (GLOBAL, SHARED)
    return i.op in ("phi", "br", "member") or (is_pure(i) and "softwarp." not in i.variant)


def _wrap(
    b: Builder, graph: Graph[Block], loop: Loop[Block], pins: Pins
) -> dict[Value, dict[Block, Value]]:
    """Put `loop` inside another, in which it runs for the lanes that agree with the first.

    `b` stands in the preheader. It and the exits are blocks that only jump. Returns the
    copies of the loop's results that later code must use.
    """
    preheader, body = b.block, _instructions(graph, loop)
    preheader.body.pop()
    b.location = next((i.location for i in body if i.location), None)
    top, enter, bottom = b.new_block(), b.new_block(), b.new_block()
    agrees, substitutes = _choose_lanes(b, top, pins)
    b.branch(agrees, enter, bottom)
    b.block = enter
    if any(pins.values()):
        _recompute(b, graph, body, substitutes)
    b.jump(loop.header)
    loop.header.rename_predecessor(preheader, enter)
    for i in body:
        i.operands = [substitutes.get(value, value) for value in i.operands]

    exits = [target for _, target in exits_of(graph, loop)]
    passed: dict[Value, dict[Block, Value]] = {}
    b.block = bottom
    for exit in exits:
        sources = [top, *exits]
        left_here = Instruction(I1, "phi", [constant(I1, s is exit) for s in sources], sources)
        bottom.phis.append(left_here)
        for phi in exit.phis:  # the loop's results pass through the bottom
            results: list[Value] = [
                phi if s is exit else Literal(phi.type, "undef") for s in sources
            ]
            bottom.phis.append(Instruction(phi.type, "phi", results, list(sources)))
            passed[phi] = {bottom: bottom.phis[-1]}
        onward, rest = b.new_block(), b.new_block()
        b.branch(left_here, onward, rest)
        onward.body, b.block = exit.body, exit
        for successor in onward.successors:
            successor.rename_predecessor(exit, onward)
        exit.body = []
        b.jump(bottom)
        b.block = rest
    b.jump(top)
    return passed


def _recompute(
    b: Builder, graph: Graph[Block], body: dict[Instruction, None], substitutes: dict[Value, Value]
) -> None:
    """Compute again, from the substitutes, the loop's inputs that follow from them."""

    def sources(value: Value) -> list[Value]:
        follow = isinstance(value, Instruction) and is_pure(value) and value not in substitutes
        return value.operands if follow and isinstance(value, Instruction) else []

    inputs = set(reachable((x for i in body for x in i.operands if x not in body), sources))
    for i in (i for block in graph.order for i in block.body if i in inputs):
        if i not in substitutes and is_pure(i) and not substitutes.keys().isdisjoint(i.operands):
            operands = [substitutes.get(value, value) for value in i.operands]
            substitutes[i] = b.emit(i.type, i.op, operands, variant=i.variant)


def _choose_lanes(b: Builder, top: Block, pins: Pins) -> tuple[Value, dict[Value, Value]]:
    """Finish the preheader and start `top`. Returns who runs now, and the values they use."""
    bases: dict[Value, Value] = {}
    offsets = {v: Instruction(v.type, "lanes", [], indices=x) for v, x in pins.items() if x}
    for value in pins:
        assert not isinstance(value, Constant)
        bases[value] = b.sub(value, offsets[value]) if offsets else value
        if value.type is I1:
            bases[value] = b.resize(bases[value], I32)
    b.jump(top)
    b.block = top
    running = b.emit(I32, "builtin", [], variant=builtins.ACTIVE_MASK)
    first = b.emit(I32, "builtin", [running, constant(I1, 0)], variant="llvm.cttz.i32")
    agrees = constant(I1, 1) if offsets else b.emit(I1, "builtin", [], variant=ELECT)
    substitutes = {}
    for value, base in bases.items():
        common = b.emit(base.type, "builtin", [base, first], variant=READ_LANE)
        substitutes[value] = b.cast("trunc", common, value.type)
        if offsets:
            agrees = b.and_(b.icmp("eq", base, common), agrees)
            substitutes[value] = b.add(substitutes[value], offsets[value])
    return agrees, substitutes
