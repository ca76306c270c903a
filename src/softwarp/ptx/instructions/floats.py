"""Arithmetic on f32 and f64. Where the ISA says only that a result is NaN, it is any NaN."""

import math
from collections.abc import Callable
from functools import partial

from softwarp.ir import builtins
from softwarp.ir.builder import Builder
from softwarp.ir.model import Value, constant
from softwarp.ir.types import F32, F64
from softwarp.ptx import approximations
from softwarp.ptx.float_formats import as_bits, flush, format_of, is_nan, saturate
from softwarp.ptx.float_math import extremum, rounded, rounded_and_flushed
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table("Floating-point arithmetic", pure=True, rnd="rn rz rm rp")

_HIGH_WORD = 0xFFFFFFFF_00000000


def _sources(op: Operation) -> list[Value]:
    values = [op.read(name) for name in "abc" if name in op.operands]
    return [flush(op.builder, value) for value in values] if op["ftz"] else values


def _calculate(op: Operation, operation: str, *operands: Value) -> None:
    b, mode = op.builder, op["rnd"] or "rn"
    if not op["ftz"]:
        result = rounded(b, operation, mode, *operands)
    elif op["approx"] or op["full"]:
        result = flush(b, rounded(b, operation, mode, *operands))
    else:
        result = rounded_and_flushed(b, operation, mode, *operands)
    op.write("d", saturate(b, result) if op["sat"] else result)


@table.row(
    "add{.rnd}{.ftz}{.sat}.type d, a, b",
    "sub{.rnd}{.ftz}{.sat}.type d, a, b",
    "mul{.rnd}{.ftz}{.sat}.type d, a, b",
    "fma.rnd{.ftz}{.sat}.type d, a, b, c",
    "mad{.rnd}{.ftz}{.sat}.type d, a, b, c",
    "div.rnd{.ftz}.type d, a, b",
    "div.full{.ftz}.type d, a, b",
    "sqrt.rnd{.ftz}.type d, a",
    "sqrt.approx{.ftz}.type d, a",
    type="f32",
)
@table.row(
    "add{.rnd}.type d, a, b",
    "sub{.rnd}.type d, a, b",
    "mul{.rnd}.type d, a, b",
    "fma.rnd.type d, a, b, c",
    "mad{.rnd}.type d, a, b, c",
    "div.rnd.type d, a, b",
    "sqrt.rnd.type d, a",
    type="f64",
)
def _arithmetic(op: Operation) -> None:
    _calculate(op, "fma" if op.opcode == "mad" else op.opcode, *_sources(op))


@table.row("rcp.rnd{.ftz}.type d, a", "rcp.approx{.ftz}.type d, a", type="f32")
def _reciprocal(op: Operation) -> None:
    (x,) = _sources(op)
    _calculate(op, "div", constant(x.type, 1), x)


@table.row("rcp.rnd{.ftz}.type d, a", type="f64")
def _double_reciprocal(op: Operation) -> None:
    """The ISA has no `.ftz` here. `ptxas` accepts it, and it has no effect."""
    op.write("d", rounded(op.builder, "div", op["rnd"], constant(F64, 1), op.read("a")))


@table.row("div.approx{.ftz}.type d, a, b", type="f32")
def _fast_divide(op: Operation) -> None:
    """The ISA has the reciprocal of a divisor above 2^126 vanish."""
    b, (x, y) = op.builder, _sources(op)
    is_huge = b.fcmp("ogt", b.intrinsic("fabs", y), 2.0**126)
    _calculate(op, "div", x, b.select(is_huge, b.fmul(y, math.inf), y))


def _inverse_root(b: Builder, x: Value) -> Value:
    if x.type is F32:
        return b.call(builtins.RSQRT, F32, x)
    return b.fdiv(1, b.intrinsic("sqrt", x))


@table.row("rsqrt.approx{.ftz}.type d, a", type="f32")
@table.row("rsqrt.approx.type d, a", type="f64")
def _rsqrt(op: Operation) -> None:
    op.write("d", _inverse_root(op.builder, *_sources(op)))


@table.row("rcp.approx.ftz.type d, a", "rsqrt.approx.ftz.type d, a", type="f64")
def _coarse_inverse(op: Operation) -> None:
    """These two read and write only the high word of a double."""
    b = op.builder
    x = b.bitcast(b.and_(as_bits(b, *_sources(op)), _HIGH_WORD), F64)
    result = flush(b, b.fdiv(1, x) if op.opcode == "rcp" else _inverse_root(b, x))
    bits = b.select(is_nan(b, result), format_of(F64).nan, as_bits(b, result))
    op.write("d", b.and_(bits, _HIGH_WORD))


@table.row("ex2.approx{.ftz}.type d, a", "lg2.approx{.ftz}.type d, a", type="f32")
def _power(op: Operation) -> None:
    function = approximations.exp2 if op.opcode == "ex2" else approximations.log2
    op.write("d", function(op.builder, op.read("a"), bool(op["ftz"])))


_OF_ANGLE: dict[str, Callable[[Builder, Value], Value]] = {
    "sin": approximations.sine,
    "cos": partial(approximations.sine, quarter_turns=1),
    "tanh": approximations.tanh,
}


@table.row(
    "sin.approx{.ftz}.type d, a", "cos.approx{.ftz}.type d, a", "tanh.approx.type d, a", type="f32"
)
def _of_angle(op: Operation) -> None:
    op.write("d", _OF_ANGLE[op.opcode](op.builder, *_sources(op)))


@table.row("abs{.ftz}.type d, a", "neg{.ftz}.type d, a", type="f32")
@table.row("abs.type d, a", "neg.type d, a", type="f64")
def _change_sign(op: Operation) -> None:
    b, (x,) = op.builder, _sources(op)
    op.write("d", b.fneg(x) if op.opcode == "neg" else b.intrinsic("fabs", x))


@table.row("copysign.type d, a, b", type="f32 f64")
def _copysign(op: Operation) -> None:
    sign, magnitude = _sources(op)
    op.write("d", op.builder.intrinsic("copysign", magnitude, sign))


def select_extremum(op: Operation, x: Value, y: Value) -> Value:
    """What `min` or `max` makes of two values, with its modifiers other than `.ftz`."""
    b = op.builder
    if op["xorsign"]:
        sign = b.bitcast(b.xor(as_bits(b, x), as_bits(b, y)), x.type)
        magnitude = extremum(b, op.opcode, b.intrinsic("fabs", x), b.intrinsic("fabs", y))
        result = b.intrinsic("copysign", magnitude, sign)
    else:
        result = extremum(b, op.opcode, x, y)
    if not (op["NaN"] or op["xorsign"]):
        return result
    is_lost = b.fcmp("uno", x, y) if op["NaN"] else is_nan(b, result)
    return b.bitcast(b.select(is_lost, format_of(x.type).nan, as_bits(b, result)), x.type)


@table.row(
    "min{.ftz}{.NaN}.type d, a, b",
    "max{.ftz}{.NaN}.type d, a, b",
    "min{.ftz}{.NaN}.xorsign.abs.type d, a, b",
    "max{.ftz}{.NaN}.xorsign.abs.type d, a, b",
    type="f32",
)
@table.row("min.type d, a, b", "max.type d, a, b", type="f64")
def _extremum(op: Operation) -> None:
    op.write("d", select_extremum(op, *_sources(op)))


@table.row(
    "testp.property.type p, a",
    property="finite infinite number notanumber normal subnormal",
    type="f32 f64",
)
def _test_property(op: Operation) -> None:
    b, x = op.builder, op.read("a")
    format = format_of(x.type)
    # The magnitudes that have the property, as bit patterns. Zero also counts as normal.
    first, last = {
        "finite": (0, format.largest),
        "infinite": (format.infinity, format.infinity),
        "number": (0, format.infinity),
        "notanumber": (format.infinity + 1, format.nan),
        "normal": (format.smallest_normal, format.largest),
        "subnormal": (1, format.smallest_normal - 1),
    }[op["property"]]
    magnitude = b.and_(as_bits(b, x), format.nan)
    result = b.icmp("ule", b.sub(magnitude, first), last - first)
    if op["property"] == "normal":
        result = b.or_(result, b.icmp("eq", magnitude, 0))
    op.write("p", result)
