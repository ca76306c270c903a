"""The video instructions: arithmetic on bytes and half-words that are picked from registers."""

import re
from functools import reduce

from softwarp.ir.model import Value
from softwarp.ir.types import I32, I64
from softwarp.ptx.instructions import words
from softwarp.ptx.instructions.comparison import predicate
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table(
    "Video",
    pure=True,
    dtype="u32 s32",
    atype="u32 s32",
    btype="u32 s32",
    op2="add min max",
    cmp="eq ne lt le gt ge",
    mode="clamp wrap",
    scale="shr7 shr15",
)

# The first bit and the width of what each selector picks.
_PARTS = {"": (0, 32), "h0": (0, 16), "h1": (16, 16)} | {f"b{i}": (8 * i, 8) for i in range(4)}
_INTERMEDIATE_BITS = 34
_ARITHMETIC = ("vadd", "vsub", "vabsdiff", "vmin", "vmax")


def _is_signed(op: Operation, name: str) -> bool:
    """Whether an operand is signed. One with no type of its own is not."""
    return op[f"{name}type"] == "s32"


def _part(op: Operation, name: str) -> tuple[int, int]:
    if op.selector(name) not in _PARTS:
        raise op.error("expected one of the selectors .b0 to .b3, .h0 and .h1", name)
    return _PARTS[op.selector(name)]


def _source(op: Operation, name: str) -> Value:
    """The selected part of an operand, as an ``i64``."""
    signed = _is_signed(op, name)
    value = words.field(op.builder, op.read(name, "b32"), *_part(op, name), signed)
    return op.builder.resize(value, I64, signed)


def _operate(op: Operation, a: Value, b: Value) -> Value:
    """The primary operation, on signed values that are wide enough for its result."""
    builder = op.builder
    match op.opcode.rstrip("24").removeprefix("v"):
        case "add" | "sub" as name:
            return builder.binary(name, a, b)
        case "min" | "max" as name:
            return builder.intrinsic(f"s{name}", a, b)
        case "absdiff":
            return builder.intrinsic("abs", builder.sub(a, b), words.FALSE)
        case "avrg":
            total = builder.add(a, b)
            rounding = builder.resize(builder.icmp("sge", total, 0), total.type)
            return builder.ashr(builder.add(total, rounding), 1)
        case "set":
            return builder.resize(builder.icmp(predicate(op["cmp"], True), a, b), a.type)
        case name:
            count = builder.and_(b, 31) if op["mode"] == "wrap" else words.at_most(builder, b, 32)
            if name == "shr":
                return builder.ashr(a, count)
            return words.field(builder, builder.shl(a, count), 0, _INTERMEDIATE_BITS, True)


def _scalar(op: Operation) -> None:
    builder, signed = op.builder, _is_signed(op, "d")
    start, bits = _part(op, "d")
    result = _operate(op, _source(op, "a"), _source(op, "b"))
    if op["sat"]:
        result = words.saturate(builder, result, bits, signed)
    if op["op2"]:
        c = builder.resize(op.read("c", "b32"), I64, signed)
        is_sum = op["op2"] == "add"
        result = builder.add(result, c) if is_sum else builder.intrinsic(f"s{op['op2']}", result, c)
    result = builder.resize(result, I32)
    if op.selector("d"):
        kept = builder.and_(op.read("c", "b32"), ~((1 << bits) - 1 << start))
        result = builder.or_(kept, words.place(builder, result, start, bits))
    op.write("d", result)


for _head in (
    *(f"{name}.dtype.atype.btype{{.sat}}" for name in _ARITHMETIC),
    "vshl.dtype.atype.u32{.sat}.mode",
    "vshr.dtype.atype.u32{.sat}.mode",
    "vset.atype.btype.cmp",
):
    table.add(f"{_head} d, a{{.asel}}, b{{.bsel}}", _scalar)
    table.add(f"{_head}.op2 d, a{{.asel}}, b{{.bsel}}, c", _scalar)
    table.add(f"{_head} d{{.dsel}}, a{{.asel}}, b{{.bsel}}, c", _scalar)


@table.row(
    "vmad.dtype.atype.btype{.sat}{.scale} d, {-}a{.asel}, {-}b{.bsel}, {-}c",
    "vmad.dtype.atype.btype.po{.sat}{.scale} d, a{.asel}, b{.bsel}, c",
)
def _multiply_add(op: Operation) -> None:
    builder = op.builder
    negate_product, negate_c = op.negated("a") != op.negated("b"), op.negated("c")
    if negate_product and negate_c:
        raise op.error("either the product or this operand may be negated, but not both", "c")
    signed_product = _is_signed(op, "a") or _is_signed(op, "b")
    signed = signed_product or negate_product or negate_c
    product = builder.mul(_source(op, "a"), _source(op, "b"))
    if op["sat"] and signed and not signed_product:
        product = words.at_most(builder, product, 1 << 62)  # saturates alike, and keeps its sign
    c = builder.resize(op.read("c", "b32"), I64, signed)
    if negate_product or negate_c:
        total = builder.sub(product, c) if negate_c else builder.sub(c, product)
    else:
        total = builder.add(builder.add(product, c), 1 if op["po"] else 0)
    scale = int(op["scale"].removeprefix("shr") or 0)
    total = builder.binary("ashr" if signed else "lshr", total, scale)
    if op["sat"] and signed:
        total = words.saturate(builder, total, 32, True)
    elif op["sat"]:
        total = words.at_most(builder, total, 0xFFFFFFFF)
    op.write("d", builder.resize(total, I32))


def _positions(op: Operation, name: str, default: range) -> list[int]:
    """What a SIMD selector lists, lowest lane first."""
    lanes, selector = len(default), op.selector(name)
    if not selector:
        return list(default)
    letter = "h" if lanes == 2 else "b"
    example = letter + "".join(map(str, reversed(default)))
    if name == "d":
        pattern = letter + r"(?=\d)" + "?".join(example[1:]) + "?"
    else:
        pattern = f"{letter}[0-{2 * lanes - 1}]{{{lanes}}}"
    if not re.fullmatch(pattern, selector):
        raise op.error(f"expected a selector such as .{example}", name)
    return [int(digit) for digit in reversed(selector[1:])]


def _simd(op: Operation) -> None:
    builder, lanes = op.builder, int(op.opcode[-1])
    bits = 32 // lanes
    *sources, c = op.read_all("a b c", "b32")
    picks = {
        "a": _positions(op, "a", range(lanes)),
        "b": _positions(op, "b", range(lanes, 2 * lanes)),
    }

    def element(name: str, lane: int) -> Value:
        source, index = divmod(picks[name][lane], lanes)
        return words.field(builder, sources[source], index * bits, bits, _is_signed(op, name))

    written = _positions(op, "d", range(lanes))
    results = {lane: _operate(op, element("a", lane), element("b", lane)) for lane in written}
    if op["add"]:
        op.write("d", reduce(builder.add, results.values(), c))
        return
    pieces = [builder.and_(c, ~sum((1 << bits) - 1 << lane * bits for lane in written))]
    for lane, result in results.items():
        if op["sat"]:
            result = words.saturate(builder, result, bits, _is_signed(op, "d"))
        pieces.append(words.place(builder, result, lane * bits, bits))
    op.write("d", words.union(builder, pieces))


for _lanes in (2, 4):
    _operands = "d{.mask}, a{.asel}, b{.bsel}, c"
    for _name in (*_ARITHMETIC, "vavrg"):
        table.add(f"{_name}{_lanes}.dtype.atype.btype{{.sat}} {_operands}", _simd)
        table.add(f"{_name}{_lanes}.dtype.atype.btype.add {_operands}", _simd)
    table.add(f"vset{_lanes}.atype.btype.cmp{{.add}} {_operands}", _simd)
