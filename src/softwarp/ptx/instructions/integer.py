"""Integer arithmetic, with and without the carry flag."""

from softwarp.ir.builder import Builder
from softwarp.ir.model import Constant, Value
from softwarp.ir.types import I16, I32
from softwarp.ptx.datatypes import bits_of, is_signed
from softwarp.ptx.instructions import words
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table("Integer arithmetic", pure=True, type="u16 u32 u64 s16 s32 s64", mode="hi lo")
carrying = Table("Extended-precision arithmetic", pure=True, type="u32 u64 s32 s64", mode="hi lo")


def _sign_letter(op: Operation) -> str:
    """How LLVM's names for the signed and unsigned operations start."""
    return "s" if is_signed(op.type) else "u"


@table.row("add.type d, a, b", "sub.type d, a, b")
def _add(op: Operation) -> None:
    op.write("d", op.builder.binary(op.opcode, op.read("a"), op.read("b")))


@table.row("add.sat.s32 d, a, b", "sub.sat.s32 d, a, b")
def _add_saturating(op: Operation) -> None:
    op.write("d", op.builder.intrinsic(f"s{op.opcode}.sat", *op.read_all("a b", "s32")))


def _half_product(op: Operation) -> Value:
    a, b = op.read_all("a b")
    if op["mode"] == "lo":
        return op.builder.mul(a, b)
    return words.high_product(op.builder, a, b, is_signed(op.type))


def _product_of_24_bits(op: Operation) -> Value:
    builder, signed = op.builder, is_signed(op.type)
    a, b = (words.field(builder, x, 0, 24, signed) for x in op.read_all("a b"))
    if op["mode"] == "lo":
        return builder.mul(a, b)
    return builder.resize(builder.lshr(words.wide_product(builder, a, b, signed), 16), I32)


@table.row("mul.mode.type d, a, b", "mad.mode.type d, a, b, c")
@table.row("mul24.mode.type d, a, b", "mad24.mode.type d, a, b, c", type="u32 s32")
@table.row("mad.hi.sat.type d, a, b, c", "mad24.hi.sat.type d, a, b, c", type="s32")
def _multiply(op: Operation) -> None:
    result = _product_of_24_bits(op) if op.opcode.endswith("24") else _half_product(op)
    if op["sat"]:
        result = op.builder.intrinsic("sadd.sat", result, op.read("c"))
    elif op.given("c"):
        result = op.builder.add(result, op.read("c"))
    op.write("d", result)


@table.row("mul.wide.type d, a, b", "mad.wide.type d, a, b, c", type="u16 u32 s16 s32")
def _multiply_wide(op: Operation) -> None:
    result = words.wide_product(op.builder, op.read("a"), op.read("b"), is_signed(op.type))
    if op.given("c"):
        result = op.builder.add(result, op.read("c", f"{op.type[0]}{2 * bits_of(op.type)}"))
    op.write("d", result)


@table.row("sad.type d, a, b, c")
def _sum_of_absolute_difference(op: Operation) -> None:
    builder = op.builder
    a, b, c = op.read_all("a b c")
    larger, smaller = (builder.intrinsic(_sign_letter(op) + end, a, b) for end in ("max", "min"))
    op.write("d", builder.add(builder.sub(larger, smaller), c))


@table.row("div.type d, a, b", "rem.type d, a, b")
def _divide(op: Operation) -> None:
    """Dividing by 0 gives all ones. The host may divide neither by 0 nor a signed number by -1."""
    builder = op.builder
    a, b = op.read_all("a b")
    by_zero = unsafe = builder.icmp("eq", b, 0)
    if is_signed(op.type):
        by_minus_one = builder.icmp("eq", b, -1)
        unsafe = builder.or_(by_zero, by_minus_one)
        a = _negate_if(builder, by_minus_one, a)
    result = builder.binary(_sign_letter(op) + op.opcode, a, builder.select(unsafe, 1, b))
    op.write("d", builder.select(by_zero, -1, result))


def _negate_if(builder: Builder, condition: Value, value: Value) -> Value:
    if isinstance(condition, Constant) and not condition.bits:
        return value
    return builder.select(condition, builder.sub(0, value), value)


@table.row("abs.type d, a", type="s16 s32 s64")
def _absolute(op: Operation) -> None:
    op.write("d", op.builder.intrinsic("abs", op.read("a"), words.FALSE))


@table.row("neg.type d, a", type="s16 s32 s64")
def _negate(op: Operation) -> None:
    op.write("d", op.builder.sub(0, op.read("a")))


def _extreme(op: Operation, a: Value, b: Value) -> Value:
    result = op.builder.intrinsic(_sign_letter(op) + op.opcode, a, b)
    return op.builder.intrinsic("smax", result, 0) if op["relu"] else result


@table.row("min.type d, a, b", "max.type d, a, b")
@table.row("min.relu.type d, a, b", "max.relu.type d, a, b", type="s32")
def _minimum_or_maximum(op: Operation) -> None:
    op.write("d", _extreme(op, op.read("a"), op.read("b")))


@table.row("add.type d, a, b", "min.type d, a, b", "max.type d, a, b", type="u16x2 s16x2")
@table.row("min.relu.type d, a, b", "max.relu.type d, a, b", type="s16x2")
def _on_half_words(op: Operation) -> None:
    builder = op.builder
    halves = []
    for start in (0, 16):
        a, b = (builder.resize(builder.lshr(x, start), I16) for x in op.read_all("a b"))
        half = builder.add(a, b) if op.opcode == "add" else _extreme(op, a, b)
        halves.append(builder.shl(builder.resize(half, I32), start))
    op.write("d", words.union(builder, halves))


@table.row(
    "dp4a.atype.btype d, a, b, c",
    "dp2a.mode.atype.btype d, a, b, c",
    atype="u32 s32",
    btype="u32 s32",
)
def _dot_product(op: Operation) -> None:
    builder = op.builder
    a, b, total = op.read_all("a b c", "b32")
    first_bit = 16 if op["mode"] == "hi" else 0
    factors = words.fields(builder, a, 16 if op["mode"] else 8, is_signed(op["atype"]))
    for index, factor in enumerate(factors):
        byte = words.field(builder, b, first_bit + 8 * index, 8, is_signed(op["btype"]))
        total = builder.add(total, builder.mul(factor, byte))
    op.write("d", total)


@carrying.row("add.cc.type d, a, b", "addc{.cc}.type d, a, b")
def _add_carrying(op: Operation) -> None:
    _accumulate(op, op.read("a"), op.read("b"))


@carrying.row("mad.mode.cc.type d, a, b, c", "madc.mode{.cc}.type d, a, b, c")
def _multiply_carrying(op: Operation) -> None:
    _accumulate(op, _half_product(op), op.read("c"))


def _accumulate(op: Operation, a: Value, b: Value) -> None:
    builder = op.builder
    total = builder.add(a, b)
    carry = builder.icmp("ult", total, a) if op["cc"] else words.FALSE
    if op.opcode.endswith("c"):
        partial, total = total, builder.add(total, builder.resize(op.read_carry(), a.type))
        if op["cc"]:
            carry = builder.or_(carry, builder.icmp("ult", total, partial))
    op.write("d", total)
    if op["cc"]:
        op.write_carry(carry)


@carrying.row("sub.cc.type d, a, b", "subc{.cc}.type d, a, b")
def _subtract_borrowing(op: Operation) -> None:
    """The hardware adds the complement of `b`, so the flag is set where nothing was borrowed."""
    builder = op.builder
    a, b = op.read_all("a b")
    difference = builder.sub(a, b)
    if op.opcode == "sub":
        op.write_carry(builder.icmp("uge", a, b))
    else:
        carry = op.read_carry()
        difference = builder.sub(difference, builder.resize(builder.not_(carry), a.type))
        if op["cc"]:
            op.write_carry(
                builder.select(builder.icmp("eq", a, b), carry, builder.icmp("ugt", a, b))
            )
    op.write("d", difference)
