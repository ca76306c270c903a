"""Logic and shifts."""

import itertools
import operator
from functools import cache

from softwarp.ir.builder import Builder
from softwarp.ir.model import Value, constant
from softwarp.ir.types import I32
from softwarp.ptx.datatypes import is_signed
from softwarp.ptx.instructions import words
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table("Logic and shifts", pure=True, type="pred b16 b32 b64")

# The truth tables of lop3's operands a, b and c, and of the constants 0 and -1.
_LEAVES = (0xF0, 0xCC, 0xAA, 0x00, 0xFF)
_OPERATORS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


@table.row("and.type d, a, b", "or.type d, a, b", "xor.type d, a, b")
def _bitwise(op: Operation) -> None:
    op.write("d", op.builder.binary(op.opcode, op.read("a"), op.read("b")))


@table.row("not.type d, a")
def _not(op: Operation) -> None:
    op.write("d", op.builder.not_(op.read("a")))


@table.row("cnot.type d, a", type="b16 b32 b64")
def _logical_not(op: Operation) -> None:
    a = op.read("a")
    op.write("d", op.builder.resize(op.builder.icmp("eq", a, 0), a.type))


@cache
def _shortest_formulas() -> dict[int, tuple[str, int, int]]:
    """For each truth table that is no leaf, an operator and the tables of its operands."""
    formulas: dict[int, tuple[str, int, int]] = {}
    by_size = [list(_LEAVES)]
    while len(formulas) + len(_LEAVES) < 256:
        found = []
        for lefts, rights in zip(by_size, reversed(by_size), strict=True):
            for left, right, name in itertools.product(lefts, rights, _OPERATORS):
                truths = _OPERATORS[name](left, right)
                if truths not in formulas and truths not in _LEAVES:
                    formulas[truths] = (name, left, right)
                    found.append(truths)
        by_size.append(found)
    return formulas


def _evaluate(builder: Builder, truths: int, known: dict[int, Value]) -> Value:
    if truths not in known:
        name, left, right = _shortest_formulas()[truths]
        operands = _evaluate(builder, left, known), _evaluate(builder, right, known)
        known[truths] = builder.binary(name, *operands)
    return known[truths]


@table.row(
    "lop3.b32 d, a, b, c, immLut", "lop3.BoolOp.b32 d{|p}, a, b, c, immLut, q", BoolOp="or and"
)
def _look_up(op: Operation) -> None:
    builder = op.builder
    leaves = [*op.read_all("a b c", "b32"), constant(I32, 0), constant(I32, -1)]
    known = dict(zip(_LEAVES, leaves, strict=True))
    result = _evaluate(builder, op.immediate("immLut") & 0xFF, known)
    if op["BoolOp"]:
        nonzero = builder.icmp("ne", result, 0)
        op.write("p", builder.binary(op["BoolOp"], nonzero, op.read("q", "pred")))
    op.write("d", result)


@table.row("shf.direction.mode.b32 d, a, b, c", direction="l r", mode="clamp wrap")
def _funnel_shift(op: Operation) -> None:
    builder = op.builder
    low, high, count = op.read_all("a b c", "b32")
    result = builder.intrinsic(f"fsh{op['direction']}", high, low, count)
    if op["mode"] == "clamp":
        other_word = low if op["direction"] == "l" else high
        result = builder.select(builder.icmp("ult", count, 32), result, other_word)
    op.write("d", result)


@table.row("shl.type d, a, b", type="b16 b32 b64")
@table.row("shr.type d, a, b", type="b16 b32 b64 u16 u32 u64 s16 s32 s64")
def _shift(op: Operation) -> None:
    name = "shl" if op.opcode == "shl" else "ashr" if is_signed(op.type) else "lshr"
    op.write("d", words.shift(op.builder, name, op.read("a"), op.read("b", "u32")))
