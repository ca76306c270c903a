"""Integer building blocks. Each is safe for any operands, and folds when they are constant."""

from collections.abc import Sequence
from functools import reduce

from softwarp.ir import types
from softwarp.ir.builder import Builder
from softwarp.ir.model import Constant, Value, constant
from softwarp.ir.types import I1, I32, I64, Type

FALSE = constant(I1, 0)


def at_most(builder: Builder, value: Value, limit: int) -> Value:
    """The unsigned minimum."""
    if isinstance(value, Constant):
        return constant(value.type, min(value.bits, limit))
    return builder.intrinsic("umin", value, limit)


def saturate(builder: Builder, value: Value, bits: int, signed: bool) -> Value:
    """Clamp a signed value to the range of a narrower type."""
    lowest = -(1 << (bits - 1)) if signed else 0
    highest = lowest + (1 << bits) - 1
    return builder.intrinsic("smin", builder.intrinsic("smax", value, lowest), highest)


def shift(builder: Builder, op: str, value: Value, count: Value) -> Value:
    """``shl``, ``lshr`` or ``ashr`` by an ``i32``, which may shift every bit out."""
    type, last = value.type, value.type.bits - 1
    if op == "ashr":
        return builder.ashr(value, builder.resize(at_most(builder, count, last), type))
    if isinstance(count, Constant):
        return builder.binary(op, value, count.bits) if count.bits <= last else constant(type, 0)
    shifted = builder.binary(op, value, builder.resize(builder.and_(count, last), type))
    return builder.select(builder.icmp("ule", count, last), shifted, 0)


def low_ones(builder: Builder, type: Type, count: Value) -> Value:
    """A mask of the lowest `count` bits."""
    return builder.not_(shift(builder, "shl", constant(type, -1), count))


def field(builder: Builder, word: Value, start: int, bits: int, signed: bool) -> Value:
    """Some bits of `word`, extended to its width."""
    above = word.type.bits - start - bits
    if signed:
        return builder.ashr(builder.shl(word, above), above + start)
    shifted = builder.lshr(word, start)
    return builder.and_(shifted, (1 << bits) - 1) if above else shifted


def fields(builder: Builder, word: Value, bits: int, signed: bool) -> list[Value]:
    """The bytes or half-words of `word`, lowest first, each extended to its width."""
    return [field(builder, word, start, bits, signed) for start in range(0, word.type.bits, bits)]


def place(builder: Builder, value: Value, start: int, bits: int) -> Value:
    """The low `bits` of `value`, moved up to `start`, with zeros around them."""
    is_top = start + bits == value.type.bits
    return builder.shl(value if is_top else builder.and_(value, (1 << bits) - 1), start)


def union(builder: Builder, words: Sequence[Value]) -> Value:
    return reduce(builder.or_, words)


def wide_product(builder: Builder, a: Value, b: Value, signed: bool) -> Value:
    wide = types.integer(2 * a.type.bits)
    return builder.mul(builder.resize(a, wide, signed), builder.resize(b, wide, signed))


def high_product(builder: Builder, a: Value, b: Value, signed: bool) -> Value:
    """The upper half of the full product."""
    if a.type is not I64:
        product = wide_product(builder, a, b, signed)
        return builder.resize(builder.lshr(product, a.type.bits), a.type)
    # Vector units have no 128-bit product, and they do have that of 32-bit halves.
    a_low, a_high = fields(builder, a, I32.bits, False)
    b_low, b_high = fields(builder, b, I32.bits, False)
    first = builder.add(builder.mul(a_high, b_low), builder.lshr(builder.mul(a_low, b_low), 32))
    first_low, first_high = fields(builder, first, I32.bits, False)
    second = builder.add(builder.mul(a_low, b_high), first_low)
    high = builder.add(builder.mul(a_high, b_high), first_high)
    high = builder.add(high, builder.lshr(second, 32))
    if signed:
        for x, y in ((a, b), (b, a)):
            high = builder.sub(high, builder.and_(builder.ashr(x, 63), y))
    return high
