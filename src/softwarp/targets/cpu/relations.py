"""Relations between a kernel's accesses that make them cheaper."""

from collections import Counter, defaultdict

from softwarp.ir.builtins import GLOBAL, SHARED
from softwarp.ir.model import Instruction, Value
from softwarp.ir.types import members
from softwarp.targets.cpu.analysis import Analysis
from softwarp.targets.cpu.layout import byte_size
from softwarp.targets.cpu.lowered import (
    READ_LANE,
    is_ordered,
    is_pure,
    space_of,
    split_offset,
)

Family = tuple[Instruction, Instruction]  # the accesses that start lowest and end highest

_MAX_FAMILY_SPAN = 1 << 20


def find_families(analysis: Analysis) -> dict[Instruction, Family]:
    """Aligned shared accesses of one block, at constant distances, need only two checks."""
    families = {}
    for block in analysis.function.blocks:
        by_base: defaultdict[Value, dict[Instruction, int]] = defaultdict(dict)
        for i in block.body:
            if i.op in ("load", "store") and space_of(i) == SHARED:
                base, offset = split_offset(i.operands[0])
                if (
                    1 << analysis.facts[i.operands[0]].zeros >= i.align
                    and abs(offset) < _MAX_FAMILY_SPAN
                ):
                    by_base[base][i] = offset
        for offsets in by_base.values():
            if len(offsets) > 2:
                ends = {i: offset + _width(i) for i, offset in offsets.items()}
                family = min(offsets, key=offsets.__getitem__), max(ends, key=ends.__getitem__)
                families |= dict.fromkeys(offsets, family)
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


def find_streams(analysis: Analysis) -> set[Instruction]:
    """The loads with which one lane at a time walks through memory: one for each pointer."""
    streams = {}
    for block, loop in analysis.graph.loops.items():
        if loop.parent and any(i.variant == READ_LANE for i in loop.parent.header.body):
            for i in block.body:
                if i.op == "load" and (base := split_offset(i.operands[0])[0]) in loop.header.phis:
                    streams[base] = i
    return set(streams.values())
