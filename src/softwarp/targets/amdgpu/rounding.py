"""Directed rounding, from arithmetic that rounds to nearest.

An AMD instruction has no rounding mode of its own. So the result is rounded to nearest, the sign
of its error is found exactly, and it moves to its neighbour if it lies on the wrong side.
"""

from collections.abc import Sequence
from functools import reduce
from math import inf

from softwarp.ir import types
from softwarp.ir.builder import Builder
from softwarp.ir.model import Value, constant
from softwarp.ir.types import F32, F64, I32

# Terms whose exponents differ by this much have no bits in common, with room to spare.
_FAR = 200


def rounded(builder: Builder, operation: str, mode: str, operands: Sequence[Value]) -> Value:
    nearest = _nearest(builder, operation, mode, operands)
    error = _error(builder, operation, operands, nearest)
    # An infinite or undefined result is exact, unless it overflowed.
    is_inexact = reduce(builder.and_, (_is_finite(builder, operand) for operand in operands))
    if operation == "div":
        is_inexact = builder.and_(is_inexact, builder.fcmp("one", operands[1], 0.0))
    overflow = builder.cast("fpext", builder.fneg(nearest), F64)
    error = builder.select(_is_finite(builder, nearest), error, overflow)
    error = builder.select(is_inexact, error, 0.0)

    bits = builder.bitcast(nearest, types.integer(nearest.type.bits))
    is_too_low, is_too_high = builder.fcmp("ogt", error, 0.0), builder.fcmp("olt", error, 0.0)
    is_negative = builder.icmp("slt", bits, 0)
    is_too_large = builder.select(is_negative, is_too_low, is_too_high)
    must_move = {"rp": is_too_low, "rm": is_too_high, "rz": is_too_large}[mode]
    neighbour = builder.add(bits, builder.select(is_too_large, constant(bits.type, -1), 1))
    return builder.bitcast(builder.select(must_move, neighbour, bits), nearest.type)


def _nearest(builder: Builder, operation: str, mode: str, operands: Sequence[Value]) -> Value:
    if mode == "rm" and operation in ("add", "fma"):
        # Terms that cancel give -0 in this mode, and +0 in the others.
        first, *middle, last = operands
        negated = [builder.fneg(first), *middle, builder.fneg(last)]
        return builder.fneg(_nearest(builder, operation, "rn", negated))
    if operation in ("fma", "sqrt"):
        return builder.intrinsic(operation, *operands)
    return builder.binary(f"f{operation}", *operands)


def _is_finite(builder: Builder, value: Value) -> Value:
    return builder.fcmp("one", builder.intrinsic("fabs", value), inf)


def _error(builder: Builder, operation: str, operands: Sequence[Value], nearest: Value) -> Value:
    """A double with the sign of the exact result less `nearest`, where all are finite."""
    residual = _narrow_residual if nearest.type is F32 else _wide_residual
    *wide, result = (builder.cast("fpext", value, F64) for value in (*operands, nearest))
    zero, one = constant(F64, 0.0), constant(F64, 1.0)
    match operation, wide:
        case "add", [a, b]:
            return residual(builder, a, one, b, result)
        case "mul", [a, b]:
            return residual(builder, a, b, zero, result)
        case "fma", [a, b, c]:
            return residual(builder, a, b, c, result)
        case "div", [a, b]:
            remainder = residual(builder, builder.fneg(result), b, a, zero)
            return builder.select(builder.fcmp("olt", b, 0.0), builder.fneg(remainder), remainder)
    return residual(builder, builder.fneg(result), result, wide[0], zero)


def _two_sum(builder: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """Knuth's sum and its exact error."""
    total = builder.fadd(a, b)
    b_part = builder.fsub(total, a)
    a_part = builder.fsub(total, b_part)
    return total, builder.fadd(builder.fsub(a, a_part), builder.fsub(b, b_part))


def _narrow_residual(builder: Builder, x: Value, y: Value, c: Value, near: Value) -> Value:
    """The sign of ``x * y + c - near``. These doubles hold floats, so the product is exact."""
    total, error = _two_sum(builder, builder.fmul(x, y), c)
    return builder.fadd(builder.fsub(total, near), error)


def _wide_residual(builder: Builder, x: Value, y: Value, c: Value, near: Value) -> Value:
    """The sign of ``x * y + c - near``, found at a scale where nothing overflows or underflows."""
    (x, x_scale), (y, y_scale), (c_fraction, c_scale) = (_split(builder, v) for v in (x, y, c))
    scale = builder.add(x_scale, y_scale)
    distance = builder.sub(c_scale, scale)
    product = builder.fmul(x, y)
    terms = [builder.intrinsic("fma", x, y, builder.fneg(product)), product]
    terms = _grow(builder, terms, _scale(builder, c_fraction, _clamp(builder, distance)))
    terms = _grow(builder, terms, _scale(builder, builder.fneg(near), builder.sub(0, scale)))
    leading = reduce(lambda low, high: _unless_zero(builder, high, low), terms)

    is_dwarfed = builder.and_(builder.icmp("sgt", distance, _FAR), builder.fcmp("one", c, 0.0))
    is_negligible = builder.or_(is_dwarfed, builder.fcmp("oeq", product, 0.0))
    coarse = _unless_zero(builder, builder.fsub(c, near), product)
    return builder.select(is_negligible, coarse, leading)


def _grow(builder: Builder, terms: list[Value], addend: Value) -> list[Value]:
    """Shewchuk's exact addition to a sum of terms that do not overlap, smallest first."""
    grown = []
    for term in terms:
        addend, error = _two_sum(builder, addend, term)
        grown.append(error)
    return [*grown, addend]


def _unless_zero(builder: Builder, value: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp("oeq", value, 0.0), otherwise, value)


def _clamp(builder: Builder, exponent: Value) -> Value:
    return builder.intrinsic("smin", builder.intrinsic("smax", exponent, -_FAR), _FAR)


def _split(builder: Builder, value: Value) -> list[Value]:
    return builder.unpack(builder.call("llvm.frexp.f64.i32", types.struct(F64, I32), value))


def _scale(builder: Builder, value: Value, exponent: Value) -> Value:
    return builder.call("llvm.ldexp.f64.i32", F64, value, exponent)
