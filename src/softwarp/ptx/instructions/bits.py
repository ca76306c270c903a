"""Counting and finding bits, bit fields, and permuting bytes."""

from collections import defaultdict

from softwarp.ir.builder import Builder
from softwarp.ir.model import Constant, Value, constant
from softwarp.ir.types import I32
from softwarp.ptx.datatypes import bits_of, is_signed
from softwarp.ptx.instructions import words
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table("Bits and bytes", pure=True, type="b32 b64", mode="clamp wrap")

# For each mode of prmt, the plain selectors that the values 0 to 3 stand for.
_SELECTORS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_REVERSALS = (0x0123, 0x4567)


@table.row("popc.type d, a")
def _count_ones(op: Operation) -> None:
    op.write("d", op.builder.resize(op.builder.intrinsic("ctpop", op.read("a")), I32))


def _leading_zeros(builder: Builder, value: Value) -> Value:
    return builder.resize(builder.intrinsic("ctlz", value, words.FALSE), I32)


@table.row("clz.type d, a")
def _count_leading_zeros(op: Operation) -> None:
    op.write("d", _leading_zeros(op.builder, op.read("a")))


@table.row("bfind{.shiftamt}.type d, a", type="u32 u64 s32 s64")
def _find_highest_bit(op: Operation) -> None:
    builder, a = op.builder, op.read("a")
    last = a.type.bits - 1
    if is_signed(op.type):
        a = builder.xor(a, builder.ashr(a, last))
    zeros = _leading_zeros(builder, a)
    if op["shiftamt"]:
        op.write("d", builder.select(builder.icmp("eq", a, 0), -1, zeros))
    else:
        op.write("d", builder.sub(last, zeros))


def _position_of_nth(builder: Builder, mask: Value, rank: Value) -> Value:
    """Where the set bit lies that has `rank` set bits below it, by bisection."""
    position: Value = constant(I32, 0)
    for step in (16, 8, 4, 2, 1):
        further = builder.or_(position, step)
        above = builder.shl(-1, further)
        below = builder.intrinsic("ctpop", builder.and_(mask, builder.not_(above)))
        position = builder.select(builder.icmp("ule", below, rank), further, position)
    return position


@table.row("fns.b32 d, mask, base, offset")
def _find_nth_set_bit(op: Operation) -> None:
    """A downward search is an upward one in the reversed mask."""
    builder = op.builder
    mask, base, offset = op.read_all("mask base offset", "b32")
    downward, in_place = builder.icmp("slt", offset, 0), builder.icmp("eq", offset, 0)
    mirror = builder.select(downward, constant(I32, 31), 0)
    mask = builder.select(downward, builder.intrinsic("bitreverse", mask), mask)
    reach = builder.select(in_place, constant(I32, 1), -1)
    mask = builder.and_(mask, words.shift(builder, "shl", reach, builder.xor(base, mirror)))
    rank = builder.intrinsic("usub.sat", builder.intrinsic("abs", offset, words.FALSE), 1)
    found = builder.icmp("ult", rank, builder.intrinsic("ctpop", mask))
    position = builder.xor(_position_of_nth(builder, mask, rank), mirror)
    op.write("d", builder.select(found, position, -1))


@table.row("brev.type d, a")
def _reverse(op: Operation) -> None:
    op.write("d", op.builder.intrinsic("bitreverse", op.read("a")))


def _extract(builder: Builder, word: Value, start: Value, length: Value, signed: bool) -> Value:
    if not signed:
        shifted = words.shift(builder, "lshr", word, start)
        return builder.and_(shifted, words.low_ones(builder, word.type, length))
    width = word.type.bits
    above = builder.sub(width, words.at_most(builder, builder.add(start, length), width))
    raised = words.shift(builder, "shl", word, above)
    extended = words.shift(builder, "ashr", raised, builder.add(above, start))
    return builder.select(builder.icmp("eq", length, 0), 0, extended)


def _field_bounds(op: Operation) -> list[Value]:
    """The ISA allows 0 to 255. Past that, a GPU wraps for 32-bit types and not for 64-bit ones."""
    bounds = op.read_all("start length", "u32")
    if bits_of(op.type) == 64:
        return [words.at_most(op.builder, bound, 0xFF) for bound in bounds]
    return [op.builder.and_(bound, 0xFF) for bound in bounds]


@table.row("bfe.type d, a, start, length", type="u32 u64 s32 s64")
def _extract_field(op: Operation) -> None:
    start, length = _field_bounds(op)
    op.write("d", _extract(op.builder, op.read("a"), start, length, is_signed(op.type)))


@table.row("bfi.type d, a, b, start, length")
def _insert_field(op: Operation) -> None:
    builder = op.builder
    a, b = op.read_all("a b")
    start, length = _field_bounds(op)
    mask = words.shift(builder, "shl", words.low_ones(builder, a.type, length), start)
    inserted = builder.and_(words.shift(builder, "shl", a, start), mask)
    op.write("d", builder.or_(inserted, builder.and_(b, builder.not_(mask))))


def _bit_count(op: Operation, name: str) -> Value:
    count = op.read(name, "u32")
    return op.builder.and_(count, 31) if op["mode"] == "wrap" else count


@table.row("szext.mode.type d, a, b", type="u32 s32")
def _extend(op: Operation) -> None:
    start, length = constant(I32, 0), _bit_count(op, "b")
    op.write("d", _extract(op.builder, op.read("a"), start, length, is_signed(op.type)))


@table.row("bmsk.mode.b32 d, a, b")
def _mask(op: Operation) -> None:
    ones = words.low_ones(op.builder, I32, _bit_count(op, "b"))
    op.write("d", words.shift(op.builder, "shl", ones, _bit_count(op, "a")))


@table.row("prmt.b32{.mode} d, a, b, c", mode=" ".join(_SELECTORS))
def _permute(op: Operation) -> None:
    builder = op.builder
    a, b, selector = op.read_all("a b c", "b32")
    if op["mode"]:
        choice = builder.and_(selector, 3)
        selector, *others = (constant(I32, plain) for plain in _SELECTORS[op["mode"]])
        for number, other in enumerate(others, 1):
            selector = builder.select(builder.icmp("eq", choice, number), other, selector)
    if isinstance(selector, Constant):
        op.write("d", _permute_by_constant(builder, (a, b), selector.bits & 0xFFFF))
        return
    pieces = []
    for index in range(4):
        byte = _select_byte(builder, a, b, builder.lshr(selector, 4 * index), not op["mode"])
        pieces.append(words.place(builder, byte, 8 * index, 8))
    op.write("d", words.union(builder, pieces))


def _select_byte(builder: Builder, a: Value, b: Value, digit: Value, may_sign: bool) -> Value:
    """A word whose low byte is the one that the low four bits of `digit` ask for."""
    word = builder.select(builder.icmp("ne", builder.and_(digit, 4), 0), b, a)
    byte = builder.lshr(word, builder.shl(builder.and_(digit, 3), 3))
    if not may_sign:
        return byte
    sign = words.field(builder, byte, 7, 1, True)
    return builder.select(builder.icmp("ne", builder.and_(digit, 8), 0), sign, byte)


def _permute_by_constant(builder: Builder, sources: tuple[Value, Value], selector: int) -> Value:
    """Bytes that travel the same distance from the same word share one shift and one mask."""
    if selector in _REVERSALS:
        return builder.intrinsic("bswap", sources[_REVERSALS.index(selector)])
    moves: defaultdict[tuple[int, int], int] = defaultdict(int)
    signs: defaultdict[tuple[int, int], int] = defaultdict(int)
    for index in range(4):
        digit = selector >> 4 * index
        source, start = digit >> 2 & 1, 8 * (digit & 3)
        if digit & 8:
            signs[source, start + 7] |= 0xFF << 8 * index
        else:
            moves[source, 8 * index - start] |= 0xFF << 8 * index
    pieces = [_move(builder, sources[s], distance, mask) for (s, distance), mask in moves.items()]
    for (source, bit), mask in signs.items():
        pieces.append(builder.and_(words.field(builder, sources[source], bit, 1, True), mask))
    return words.union(builder, pieces)


def _move(builder: Builder, word: Value, distance: int, mask: int) -> Value:
    """The bits in `mask`, of `word` shifted up by `distance`, which may be negative."""
    moved = builder.shl(word, distance) if distance >= 0 else builder.lshr(word, -distance)
    return moved if mask.bit_count() == 32 - abs(distance) else builder.and_(moved, mask)
