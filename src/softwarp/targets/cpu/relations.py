"""Relations between a kernel's accesses that make them cheaper."""

from collections import Counter, defaultdict
from collections.abc import Container
from functools import partial
from typing import NamedTuple

from softwarp.ir.builtins import GLOBAL, LOCAL, SHARED
from softwarp.ir.flow import reachable
from softwarp.ir.model import Constant, Function, Instruction, Literal, Value
from softwarp.ir.types import I32, members
from softwarp.targets.cpu.abi import State
from softwarp.targets.cpu.analysis import Analysis
from softwarp.targets.cpu.facts import Facts
from softwarp.targets.cpu.layout import Layout, byte_size
from softwarp.targets.cpu.lowered import (
    ACCESSES,
    MAX_OFFSET,
    READ_LANE,
    is_ordered,
    is_pure,
    pure_operands,
    space_of,
    split_offset,
)
from softwarp.targets.cpu.shapes import is_uniform

# Accesses of one block at constant distances, lowest first. One check can stand for all.
Family = tuple[Instruction, ...]

_COMMUTING = ("add", "and", "or", "xor", "max", "min", "umax", "umin")


def find_families(analysis: Analysis, anchors: Container[Instruction]) -> dict[Instruction, Family]:
    """Families of aligned accesses to shared memory, and of anchored loads."""
    families: dict[Instruction, Family] = {}
    for block in analysis.function.blocks:
        by_base: defaultdict[tuple[Value, int], dict[Instruction, int]] = defaultdict(dict)
        for i in block.body:
            is_shared = i.op in ("load", "store") and space_of(i) == SHARED
            if i in anchors or (is_shared and 1 << analysis.facts[i.operands[0]].zeros >= i.align):
                base, offset = split_offset(i.operands[0])
                if abs(offset) < MAX_OFFSET:
                    by_base[base, _width(i)][i] = offset
        for offsets in by_base.values():
            families |= dict.fromkeys(offsets, tuple(sorted(offsets, key=offsets.__getitem__)))
    return families


def _width(access: Instruction) -> int:
    if access.op == "load":
        return byte_size(access.type)
    return sum(byte_size(value.type) for value in access.operands[1:])


def find_copies(analysis: Analysis) -> dict[Instruction, Instruction]:
    """Each vector load whose members only go to one store, and can wait for it; and that store."""
    uses = Counter(operand for i in analysis.function.instructions() for operand in i.operands)
    copies = {}
    for block in analysis.function.blocks:
        movable: set[Value] = set()
        for i in block.body:
            if i.op == "store" and _is_plain(i) and (load := _whole_load(i, uses)) in movable:
                assert load is not None
                copies[load] = i
            if i.op == "load" and _is_plain(i) and analysis.shape(i) is None:
                movable.add(i)
            elif i.op == "store" and _is_plain(i):
                movable = {
                    x for x in movable if isinstance(x, Instruction) and space_of(x) != space_of(i)
                }
            elif not (is_pure(i) or i.op == "member" or (i.op == "load" and not is_ordered(i))):
                movable.clear()
    return copies


def _is_plain(access: Instruction) -> bool:
    return space_of(access) in (GLOBAL, SHARED) and not is_ordered(access)


def _whole_load(store: Instruction, uses: Counter[Value]) -> Instruction | None:
    """The load whose members, in order, are what `store` writes."""
    load = None
    for index, value in enumerate(store.operands[1:]):
        if not isinstance(value, Instruction) or value.op != "member" or uses[value] > 1:
            return None
        load = load or value.operands[0]
        if value.operands[0] is not load or value.indices != (index,):
            return None
    whole = isinstance(load, Instruction) and len(members(load.type)) == len(store.operands) - 1
    return load if whole and isinstance(load, Instruction) else None


def find_unhurried(kernel: Function) -> set[Instruction]:
    """The atomics that may take effect as late as the kernel's end.

    They commute, and no block can learn how far another has come.
    """
    used = {operand for i in kernel.instructions() for operand in i.operands}
    updates = set()
    for i in kernel.instructions():
        if i.op == "fence" and i.scope != "block":
            return set()
        if i.op in ACCESSES and is_ordered(i) and space_of(i) not in (SHARED, LOCAL):
            if i.op != "atomic" or i in used or i.ordering != "monotonic" or not i.scope:
                return set()
            if (
                i.variant in _COMMUTING
                and byte_size(i.type) in (4, 8)
                and i.align >= byte_size(i.type)
            ):
                updates.add(i)
    return updates


class Step(NamedTuple):
    """A constant, times a value that is the same in all blocks if there is one."""

    constant: int
    factor: Value | None = None


def block_step(layout: Layout, value: Value, depth: int = 24) -> Step | None:
    """Roughly how much larger an address is in the next block. It is only used as a hint."""
    if value is layout.field(I32, State.block_index.offset):
        return Step(1)
    if depth <= 0 or not isinstance(value, Instruction):
        return None
    op, operands = value.op, value.operands
    if op in ("mul", "shl"):
        for index, other in (operands, operands[::-1]):
            if step := block_step(layout, index, depth - 2):
                if isinstance(other, Constant):
                    scale = other.signed if op == "mul" else 1 << other.bits
                    return step._replace(constant=step.constant * scale)
                is_fixed = isinstance(other, Instruction) and other.op == "state"
                return (
                    step._replace(factor=other)
                    if is_fixed and op == "mul" and not step.factor
                    else None
                )
    if op in ("add", "or"):
        return block_step(layout, operands[0], depth - 2) or block_step(
            layout, operands[1], depth - 2
        )
    passes_on = op in ("phi", "sub", "sext", "zext", "trunc") or value.variant == READ_LANE
    return block_step(layout, operands[0], depth - 1) if passes_on else None


def lane_step(address: Value) -> int:
    """How far an address moves in each round of a loop that runs for one lane; or 0."""
    pointer = split_offset(address)[0]
    if not isinstance(pointer, Instruction) or pointer.op != "phi":
        return 0
    steps = dict(map(split_offset, pointer.operands))
    starts = reachable(steps, pure_operands)
    by_lane = any(isinstance(x, Instruction) and x.variant == READ_LANE for x in starts)
    return steps.get(pointer, 0) * by_lane


def find_anchors(analysis: Analysis) -> dict[Instruction, Instruction]:
    """The loads in loops whose address is a parameter plus an aligned offset; and the parameter."""
    anchors: dict[Instruction, Instruction] = {}
    for i in (i for block in analysis.graph.loops for i in block.body):
        if i.op == "load" and space_of(i) == GLOBAL and is_uniform(analysis.shape(i.operands[0])):
            sources = partial(_pointer_sources, analysis.facts, i.align)
            ends = [x for x in reachable([i.operands[0]], sources) if not sources(x)]
            if len(ends) == 1 and isinstance(ends[0], Instruction) and ends[0].op == "state":
                anchors[i] = ends[0]
    return anchors


def is_element(address: Value, anchor: Value) -> bool:
    """Whether an address is the anchor plus a scaled index, so that the index can be checked."""
    if not isinstance(address, Instruction) or address.op != "add":
        return False
    is_scaled = any(isinstance(x, Instruction) and x.op in ("shl", "mul") for x in address.operands)
    return is_scaled and anchor in address.operands


def _pointer_sources(facts: Facts, alignment: int, value: Value) -> list[Value]:
    """What a value equals, but for a multiple of `alignment`."""
    if not isinstance(value, Instruction):
        return []
    if value.op == "add":
        rest = [x for x in value.operands if 1 << facts[x].zeros < alignment]
        rest = rest or [x for x in value.operands if not _is_index(x)]  # bytes are always aligned
        return rest if len(rest) == 1 else []
    if value.op == "phi":
        return [x for x in value.operands if not isinstance(x, Literal)]
    return value.operands[:1] if value.variant == READ_LANE else []


def _is_index(value: Value) -> bool:
    return not isinstance(value, Instruction) or value.op in ("shl", "mul", "sext", "zext", "lanes")
