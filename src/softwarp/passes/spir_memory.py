"""SPIR-V's atomics, fences and pointer casts, and printing, in terms of NVVM's."""

from functools import partial

from softwarp.ir import types
from softwarp.ir.layout import Layout
from softwarp.ir.model import Block, Constant, Instruction, Value, constant
from softwarp.ir.types import F64, I1, I32, I64, PTR, VOID, FloatType, IntType
from softwarp.passes.rewriting import NOTHING, Rewriter
from softwarp.passes.spir_calls import (
    DEVICE,
    SUB_GROUP,
    WORK_GROUP,
    WORK_ITEM,
    Builtin,
    nvvm,
    when,
)
from softwarp.passes.spir_groups import barrier

_SCOPES = {DEVICE: "device", WORK_GROUP: "block", SUB_GROUP: "block", WORK_ITEM: "block"}
# Bits of SPIR-V's memory semantics. Each of these includes "both" and "sequentially consistent".
_ACQUIRES, _RELEASES, _SEQUENTIAL = 0x1A, 0x1C, 0x10

_UPDATES = {
    "Exchange": "xchg",
    "IAdd": "add",
    "ISub": "sub",
    "SMin": "min",
    "SMax": "max",
    "UMin": "umin",
    "UMax": "umax",
    "And": "and",
    "Or": "or",
    "Xor": "xor",
    "FAddEXT": "fadd",
    "FMinEXT": "fmin",
    "FMaxEXT": "fmax",
}


def _scope(scope: Value) -> str:
    """A scope that is not a constant is taken as the widest."""
    return _SCOPES.get(scope.bits, "") if isinstance(scope, Constant) else ""


def _fence(builder: Rewriter, scope: Value, semantics: Value, wanted: int) -> None:
    is_weak = isinstance(semantics, Constant) and not semantics.bits & _SEQUENTIAL
    fields = {"ordering": "acq_rel" if is_weak else "seq_cst", "scope": _scope(scope)}
    is_needed = builder.icmp("ne", builder.and_(semantics, wanted), 0)
    when(builder, is_needed, lambda: builder.emit(VOID, "fence", [], **fields))


def _memory_barrier(builder: Rewriter, call: Instruction) -> Value:
    scope, semantics = call.arguments
    _fence(builder, scope, semantics, _ACQUIRES | _RELEASES)
    return NOTHING


def _control_barrier(builder: Rewriter, call: Instruction) -> Value:
    """A barrier already orders memory among those that wait at it."""
    group, scope, semantics = call.arguments
    is_wider = builder.icmp("ult", scope, group)
    when(builder, is_wider, lambda: _fence(builder, scope, semantics, _ACQUIRES | _RELEASES))
    return barrier(builder, group)


def _update_float(builder: Rewriter, name: str, pointer: Value, value: Value, scope: str) -> Value:
    """LLVM's own loop for this starts with a plain load, which races with the other updates."""
    bits = types.integer(value.type.bits)
    fields = {"align": bits.bits // 8, "scope": scope}
    retry, done = Block(), Block()
    builder.jump(retry)
    builder.start(retry)
    seen = builder.emit(bits, "load", [pointer], ordering="monotonic", **fields)
    old = builder.bitcast(seen, value.type)
    operands = [pointer, seen, builder.bitcast(builder.intrinsic(name, old, value), bits)]
    orders = "monotonic monotonic"
    pair = builder.emit(types.struct(bits, I1), "cmpxchg", operands, ordering=orders, **fields)
    builder.branch(builder.unpack(pair)[1], done, retry)
    builder.start(done)
    return old


def _atomic(operation: str, builder: Rewriter, call: Instruction) -> Value:
    """A relaxed access, between the fences that its ordering asks for."""
    pointer, scope, semantics, *values = call.arguments
    type = values[-1].type if values else call.type
    fields = {"ordering": "monotonic", "scope": _scope(scope)}
    align = Layout(builder.module.layout).size(type)
    _fence(builder, scope, semantics, _SEQUENTIAL if operation == "load" else _RELEASES)
    if operation == "store":
        builder.store(values[0], pointer, align, **fields)
        return NOTHING
    if operation == "load":
        result = builder.load(type, pointer, align, **fields)
    elif operation in ("fmin", "fmax"):
        result = _update_float(builder, f"{operation[1:]}num", pointer, values[0], _scope(scope))
    elif operation == "cmpxchg":
        _, new, expected = values
        fields["ordering"] = "monotonic monotonic"
        operands = [pointer, expected, new]
        pair = builder.emit(types.struct(type, I1), "cmpxchg", operands, align=align, **fields)
        result = builder.emit(type, "extractvalue", [pair], indices=(0,))
    else:
        operands = [pointer, *(values or [constant(type, 1)])]
        result = builder.emit(type, "atomicrmw", operands, variant=operation, align=align, **fields)
    _fence(builder, scope, semantics, _ACQUIRES)
    return result


def _checked_cast(space: str, builder: Rewriter, call: Instruction) -> Value:
    """A generic pointer as one into `space`, or null if it points elsewhere."""
    pointer = call.arguments[0]
    cast = builder.cast("addrspacecast", pointer, call.type)
    null = builder.cast("addrspacecast", Constant(PTR, 0), call.type)
    return builder.select(nvvm(builder, f"isspacep.{space}", I1, pointer), cast, null)


def _promoted(builder: Rewriter, value: Value) -> Value:
    if isinstance(value.type, FloatType):
        return builder.cast("fpext", value, F64)
    if isinstance(value.type, IntType) and value.type.bits < 32:
        return builder.resize(value, I32, signed=value.type is not I1)
    return value


def _printf(builder: Rewriter, call: Instruction) -> Value:
    values = [_promoted(builder, value) for value in call.arguments[1:]]
    record, layout = types.struct(*(x.type for x in values)), Layout(builder.module.layout)
    buffer = builder.alloca(record, 8) if values else Constant(PTR, 0)
    for value, offset in zip(values, layout.offsets(record), strict=True):
        builder.store(value, builder.offset(buffer, offset), min(layout.align(value.type), 8))
    return builder.call("vprintf", I32, call.arguments[0], buffer)


def _assert_fail(builder: Rewriter, call: Instruction) -> Value:
    builder.call("__assertfail", VOID, *call.arguments[:4], constant(I64, 1))
    return NOTHING


BUILTINS: dict[str, Builtin] = {
    **{f"Atomic{name}": partial(_atomic, update) for name, update in _UPDATES.items()},
    "AtomicCompareExchange": partial(_atomic, "cmpxchg"),
    "AtomicCompareExchangeWeak": partial(_atomic, "cmpxchg"),
    "AtomicIDecrement": partial(_atomic, "sub"),
    "AtomicIIncrement": partial(_atomic, "add"),
    "AtomicLoad": partial(_atomic, "load"),
    "AtomicStore": partial(_atomic, "store"),
    "ControlBarrier": _control_barrier,
    "MemoryBarrier": _memory_barrier,
    "GenericCastToPtrExplicit_ToGlobal": partial(_checked_cast, "global"),
    "GenericCastToPtrExplicit_ToLocal": partial(_checked_cast, "shared"),
    "GenericCastToPtrExplicit_ToPrivate": partial(_checked_cast, "local"),
    "ocl_prefetch": lambda builder, call: NOTHING,  # only a hint
    "ocl_printf": _printf,
    "__assert_fail": _assert_fail,
    "__devicelib_assert_fail": _assert_fail,
}
