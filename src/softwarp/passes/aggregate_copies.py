"""Lowers memcpy, memmove, memset and large load/store pairs to loops."""

import re
from collections import defaultdict

from softwarp.ir import types
from softwarp.ir.layout import Layout
from softwarp.ir.model import (
    Block,
    CallSite,
    Constant,
    Function,
    Instruction,
    Literal,
    Module,
    Value,
    constant,
)
from softwarp.ir.opcodes import DEBUG_RECORDS
from softwarp.ir.types import I1, I8, I32, I64, VOID
from softwarp.passes import copy_loops
from softwarp.passes.copy_loops import LARGE, WIDEST_STEP, Place
from softwarp.passes.overlap import Overlap
from softwarp.passes.rewriting import NOTHING, Rewriter, definitions, rewrite, rewrite_function

_INTRINSIC = re.compile(r"llvm\.(memcpy|memmove|memset)(\.inline)?\.p\d")
_MAY_WRITE = frozenset({"call", "invoke", "atomicrmw", "cmpxchg", "fence", "va_arg"})
# How many instructions may stand between a load and its store before a buffer is used anyway.
_FARTHEST_STORE = 256


def lower_aggregate_copies(module: Module) -> None:
    _lower_large_values(module, to_loops=True)
    overlap = Overlap(module.triple)

    def lower(builder: Rewriter, call: Instruction) -> Value | None:
        if not (match := _INTRINSIC.match(call.callee)):
            return None
        target, size = _argument_place(call, 0), call.arguments[2]
        if match[1] == "memset":
            copy_loops.fill(builder, target, call.arguments[1], size)
        else:
            _copy(builder, overlap, target, _argument_place(call, 1), size, match[1] == "memmove")
        return NOTHING

    rewrite(module, lower)
    module.functions = {n: f for n, f in module.functions.items() if not _INTRINSIC.match(n)}


def form_copy_intrinsics(module: Module) -> None:
    """Turn large pairs into memmove, which the optimizer keeps whole instead of scalarizing."""
    _lower_large_values(module, to_loops=False)


def _argument_place(call: Instruction, index: int) -> Place:
    attributes = call.site.parameters[index] if call.site and call.site.parameters else ""
    align = re.search(r"\balign (\d+)", attributes)
    volatile = call.arguments[3]
    assert isinstance(volatile, Constant)
    return Place(call.arguments[index], int(align[1]) if align else 1, bool(volatile.bits))


def _place(access: Instruction) -> Place:
    return Place(access.operands[-1], access.align, "volatile" in access.flags)


def _copy(
    builder: Rewriter, overlap: Overlap, target: Place, source: Place, size: Value, is_move: bool
) -> None:
    distinct = not overlap.is_possible(target.pointer, source.pointer)
    if is_move and not distinct:
        copy_loops.move(builder, target, source, size, overlap.generic)
    else:
        copy_loops.copy(builder, target, source, size, distinct)


def _lower_large_values(module: Module, to_loops: bool) -> None:
    for function in definitions(module):
        rewrite_function(module, function, _LargeValues(module, function, to_loops).lower)


class _LargeValues:
    """Lowers the stores of large loaded values, and of large zeros, in one function.

    A load reads its whole value at once. If the source may change before the store, the load
    becomes a copy to a buffer on the stack, and the store a copy from there.
    """

    def __init__(self, module: Module, function: Function, to_loops: bool) -> None:
        self.layout = Layout(module.layout)
        self.overlap = Overlap(module.triple)
        self.to_loops = to_loops
        # The back end may yet fold a phi away, and would then lower the pair itself, wrongly.
        self.paired = ("store", "phi", "select", "freeze") if to_loops else ("store",)
        stack = re.search(r"(?:^|-)A(\d+)", module.layout)
        self.stack_space = int(stack[1]) if stack else 0
        self.sources: dict[Value, Place] = {}  # where a store finds each load's bytes
        self.direct: set[Value] = set()
        self.users: defaultdict[Value, list[Instruction]] = defaultdict(list)
        for user in function.instructions():
            for operand in user.operands if user.op not in DEBUG_RECORDS else ():
                self.users[operand].append(user)
        for block in function.blocks:
            self.plan(block)

    def is_large(self, access: Instruction) -> bool:
        type = access.type if access.op == "load" else access.operands[0].type
        if access.ordering or type.__class__ is types.Type:
            return False
        return self.layout.store_size(type) >= LARGE

    def plan(self, block: Block) -> None:
        for position, load in enumerate(block.body):
            if load.op != "load" or not self.is_large(load):
                continue
            if not any(user.op in self.paired for user in self.users[load]):
                continue
            if self.reaches_store(load, block.body[position + 1 : position + _FARTHEST_STORE]):
                self.direct.add(load)
                self.sources[load] = _place(load)
            else:
                type = types.pointer(self.stack_space)
                buffer = Instruction(type, "alloca", [], element=load.type, align=WIDEST_STEP)
                self.sources[load] = Place(buffer, WIDEST_STEP)

    def reaches_store(self, load: Instruction, following: list[Instruction]) -> bool:
        """Whether the load can as well happen at its one use, among `following`."""
        for other in following:
            if self.users[load] == [other]:
                return other.op == "store"
            if other.op in _MAY_WRITE or other.ordering:
                return False
            if "volatile" in other.flags and "volatile" in load.flags:
                return False
            if other.op == "store" and self.overlap.is_possible(
                other.operands[1], load.operands[0]
            ):
                return False
        return False

    def lower(self, builder: Rewriter, access: Instruction) -> Value | None:
        if access in self.sources:
            return self.lower_load(builder, access)
        if access.op != "store":
            return None
        value = access.operands[0]
        if value in self.sources:
            self.copy(builder, _place(access), self.sources[value], value)
            return NOTHING
        # Zero will also do for undef and poison.
        if self.to_loops and isinstance(value, Literal) and self.is_large(access):
            copy_loops.fill(builder, _place(access), constant(I8, 0), self.size(value))
            return NOTHING
        return None

    def lower_load(self, builder: Rewriter, load: Instruction) -> Value:
        if load not in self.direct:
            buffer = self.sources[load]
            assert isinstance(buffer.pointer, Instruction)
            builder.allocas.append(buffer.pointer)
            self.copy(builder, buffer, _place(load), load)
            if any(user.op != "store" for user in self.users[load]):
                return builder.load(load.type, buffer.pointer, buffer.align)
        return Literal(load.type, "poison")

    def size(self, value: Value) -> Value:
        size = self.layout.store_size(value.type)
        return constant(I32 if size < 1 << 31 else I64, size)

    def copy(self, builder: Rewriter, target: Place, source: Place, value: Value) -> None:
        size = self.size(value)
        # The intrinsic cannot say that only one of its ends is volatile.
        if self.to_loops or target.volatile or source.volatile:
            _copy(builder, self.overlap, target, source, size, is_move=True)
            return
        arguments = [target.pointer, source.pointer, size, constant(I1, 0)]
        suffixes = ".".join(types.suffix(argument.type) for argument in arguments[:3])
        parameters = [argument.type for argument in arguments]
        callee = builder.module.declare(f"llvm.memmove.{suffixes}", VOID, parameters)
        site = CallSite(parameters=(f"align {target.align}", f"align {source.align}"))
        builder.emit(VOID, "call", [callee, *arguments], site=site)
