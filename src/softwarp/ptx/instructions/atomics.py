"""Atomic operations and reductions in memory."""

from collections.abc import Callable

from softwarp.ir import builtins, types
from softwarp.ir.model import Value, constant
from softwarp.ir.types import I1, I32
from softwarp.ptx.datatypes import size_of
from softwarp.ptx.float_formats import FORMATS, flush, join, split
from softwarp.ptx.float_math import combine_bits
from softwarp.ptx.instructions.memory import ORDERINGS, SCOPES
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Meaning, Table

table = Table(
    "Atomics",
    pure=False,
    sem="relaxed acquire release acq_rel",
    scope="cta cluster gpu sys",
    space="global shared shared::cta",
)

_OPERATIONS = {"exch": "xchg", "inc": "uinc_wrap", "dec": "udec_wrap"}
_FAILURE_ORDERINGS = {"release": "monotonic", "acq_rel": "acquire"}


def _rows(modifiers: str, **classes: str) -> Callable[[Meaning], Meaning]:
    """The same form of ``atom`` and of ``red``, which has no result."""
    common = f"{{.sem}}{{.scope}}{{.space}}.op{modifiers}{{.L2::cache_hint}}.type"
    operands = "[a], b{, cache-policy}"
    return table.row(
        f"atom{common} d, {operands}", f"red{common} {operands}", pure=False, **classes
    )


def _ordering(op: Operation) -> str:
    return ORDERINGS[op["sem"] or "relaxed"]


def _scope(op: Operation) -> str:
    return SCOPES[op["scope"] or "gpu"]


def _modify(op: Operation, operation: str, pointer: Value, value: Value, align: int) -> Value:
    fields = {"variant": operation, "ordering": _ordering(op), "scope": _scope(op)}
    return op.builder.emit(value.type, "atomicrmw", [pointer, value], align=align, **fields)


def _exchange_if(op: Operation, pointer: Value, expected: Value, new: Value) -> Value:
    """Compare and swap, giving the old value."""
    builder, success = op.builder, _ordering(op)
    pair = builder.emit(
        types.struct(new.type, I1),
        "cmpxchg",
        [pointer, expected, new],
        align=new.type.bits // 8,
        ordering=f"{success} {_FAILURE_ORDERINGS.get(success, success)}",
        scope=_scope(op),
    )
    return builder.emit(new.type, "extractvalue", [pair], indices=(0,))


@_rows("", op="and or xor", type="b32 b64 u32 u64 s32 s64")
@_rows("", op="inc dec", type="u32")
@_rows("", op="add min max", type="u32 u64 s32 s64")
@table.row(
    "atom{.sem}{.scope}{.space}.op{.L2::cache_hint}.type d, [a], b{, cache-policy}",
    op="exch",
    type="b32 b64 b128 u32 u64 s32 s64",
)
def _integer(op: Operation) -> None:
    name = op["op"]
    if name in ("min", "max") and op.type[0] == "u":
        name = "u" + name
    pointer, value = op.pointer("a", op["space"]), op.read("b")
    op.write("d", _modify(op, _OPERATIONS.get(name, name), pointer, value, size_of(op.type)))


@table.row(
    "atom{.sem}{.scope}{.space}.cas.type d, [a], b, c", type="b16 b32 b64 b128 u32 u64 s32 s64"
)
def _compare_and_swap(op: Operation) -> None:
    op.write("d", _exchange_if(op, op.pointer("a", op["space"]), *op.read_all("b c")))


@_rows("", op="add", type="f64")
def _add_double(op: Operation) -> None:
    op.write("d", _modify(op, "fadd", op.pointer("a", op["space"]), op.read("b"), 8))


def _each_element(op: Operation, update: Callable[[Value, Value, int], Value]) -> None:
    """Apply ``update(address, value, align)``. A vector is atomic an element at a time."""
    count, size = int(op["vec"][1:] or 1), size_of(op.type)
    address = op.address("a", op["space"])
    old = [
        update(op.builder.add(address, index * size), value, size if index else size * count)
        for index, value in enumerate(op.read_vector("b", count=count))
    ]
    if op.given("d"):
        op.write_vector("d", old)


@_rows("{.vec}", op="add", type="f32", vec="v2 v4")
def _add_float(op: Operation) -> None:
    """In global memory, subnormal inputs and results are flushed to zero.

    LLVM's atomic addition keeps them, so the rare sum that differs is put right afterwards.
    """
    builder, space = op.builder, op["space"]

    def add(address: Value, value: Value, align: int) -> Value:
        pointer = op.to_pointer(address, space)
        if space.startswith("shared"):
            return _modify(op, "fadd", pointer, value, align)
        exact = constant(I1, 0) if space else builder.call(builtins.IS_SHARED, I1, address)

        def flushed(number: Value) -> Value:
            return builder.select(exact, number, flush(builder, number))

        value = flushed(value)
        old = _modify(op, "fadd", pointer, value, align)
        stored = builder.fadd(old, value)
        wanted = flushed(builder.fadd(flushed(old), value))
        with op.when(builder.fcmp("one", stored, wanted)):
            _exchange_if(op, pointer, builder.bitcast(stored, I32), builder.bitcast(wanted, I32))
        return old

    _each_element(op, add)


@_rows(".noftz", op="add", type="f16 bf16 f16x2 bf16x2")
@_rows(".noftz.vec", op="add min max", type="f16 bf16", vec="v2 v4 v8")
@_rows(".noftz.vec", op="add min max", type="f16x2 bf16x2", vec="v2 v4")
def _narrow_float(op: Operation) -> None:
    builder, format = op.builder, FORMATS[op.type.removesuffix("x2")]
    count = size_of(op.type) // 2

    def update(address: Value, value: Value, align: int) -> Value:
        pointer = op.to_pointer(address, op["space"])

        def attempt(seen: Value) -> tuple[list[Value], Value]:
            pairs = zip(split(builder, seen, count), split(builder, value, count), strict=True)
            new = join(builder, [combine_bits(builder, op["op"], format, *pair) for pair in pairs])
            old = _exchange_if(op, pointer, seen, new)
            return [old], builder.icmp("ne", old, seen)

        ordering = ORDERINGS["relaxed"]
        first = builder.load(value.type, pointer, align, ordering=ordering, scope=_scope(op))
        return op.repeat([first], attempt)[0]

    _each_element(op, update)
