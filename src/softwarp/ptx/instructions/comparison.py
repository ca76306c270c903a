"""Comparison of integers, and selection between values of any type."""

from softwarp.ir.model import Value, constant
from softwarp.ir.types import integer
from softwarp.ptx.datatypes import bits_of, is_signed
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table(
    "Integer comparison and selection",
    pure=True,
    type="b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64",
    BoolOp="and or xor",
    dtype="u32 s32 f16 bf16 f32",
)

# The comparisons that each group of integer types allows.
_COMPARISONS = {
    "b16 b32 b64": "eq ne",
    "u16 u32 u64": "eq ne lt le gt ge lo ls hi hs",
    "s16 s32 s64": "eq ne lt le gt ge",
}
_UNSIGNED_NAMES = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_TRUE = {"u32": -1, "s32": -1, "f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}
_SMALLEST_NORMAL = 2.0**-126


def predicate(comparison: str, signed: bool) -> str:
    """The ``icmp`` predicate for a comparison's name in PTX."""
    if comparison in ("eq", "ne"):
        return comparison
    return ("s" if signed else "u") + _UNSIGNED_NAMES.get(comparison, comparison)


def combine(op: Operation, truth: Value) -> Value:
    """`truth`, joined with the operand ``c`` if the instruction has a ``BoolOp``."""
    return op.builder.binary(op["BoolOp"], truth, op.read("c", "pred")) if op["BoolOp"] else truth


def write_predicates(op: Operation, truth: Value) -> None:
    """The results ``p|q`` of a scalar ``setp``."""
    first = combine(op, truth)
    if op.given("q"):
        op.write("q", combine(op, op.builder.not_(truth)))
    op.write("p", first)


def _compare(op: Operation) -> Value:
    return op.builder.icmp(predicate(op["CmpOp"], is_signed(op.type)), op.read("a"), op.read("b"))


def _set_predicate(op: Operation) -> None:
    write_predicates(op, _compare(op))


def _set(op: Operation) -> None:
    true = constant(integer(bits_of(op["dtype"])), _TRUE[op["dtype"]])
    op.write("d", op.builder.select(combine(op, _compare(op)), true, 0))


for _types, _comparisons in _COMPARISONS.items():
    for _syntax, _meaning in {
        "set.CmpOp.dtype.type d, a, b": _set,
        "set.CmpOp.BoolOp.dtype.type d, a, b, {!}c": _set,
        "setp.CmpOp.type p{|q}, a, b": _set_predicate,
        "setp.CmpOp.BoolOp.type p{|q}, a, b, {!}c": _set_predicate,
    }.items():
        table.row(_syntax, type=_types, CmpOp=_comparisons)(_meaning)


@table.row("selp.type d, a, b, c")
def _select(op: Operation) -> None:
    op.write("d", op.builder.select(op.read("c", "pred"), op.read("a"), op.read("b")))


@table.row("slct.type.s32 d, a, b, c", "slct{.ftz}.type.f32 d, a, b, c")
def _select_by_sign(op: Operation) -> None:
    builder = op.builder
    if op["s32"]:
        first = builder.icmp("sge", op.read("c", "s32"), 0)
    elif op["ftz"]:
        first = builder.fcmp("ogt", op.read("c", "f32"), -_SMALLEST_NORMAL)
    else:
        first = builder.fcmp("oge", op.read("c", "f32"), 0.0)
    op.write("d", builder.select(first, op.read("a"), op.read("b")))
