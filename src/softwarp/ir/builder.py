"""Appends instructions to a block, folding what is constant."""

from collections.abc import Callable, Sequence
from typing import Any

from softwarp.ir import types
from softwarp.ir.folding import fold
from softwarp.ir.model import (
    Block,
    Function,
    Instruction,
    Literal,
    Location,
    Module,
    Value,
    constant,
)
from softwarp.ir.types import I1, I32, VOID, Type, VectorType

# A Python number takes the type of the value beside it.
Operand = Value | float


def typed(*operands: Operand) -> list[Value]:
    """`operands`, with each number as a constant of the first value's type."""
    type = next(operand.type for operand in operands if isinstance(operand, Value))
    return [x if isinstance(x, Value) else constant(type, x) for x in operands]


def _binary(op: str) -> Callable[["Builder", Operand, Operand], Value]:
    return lambda builder, a, b: builder.binary(op, a, b)


class Builder:
    def __init__(self, module: Module, function: Function, block: Block | None = None) -> None:
        """Append to `block`, by default a new one."""
        self.module = module
        self.function = function
        self.block = block or self.new_block("entry")
        self.location: Location | None = None

    def new_block(self, name: str = "") -> Block:
        block = Block(name)
        self.function.blocks.append(block)
        return block

    def emit(self, type: Type, op: str, operands: list[Value], **fields: Any) -> Value:
        instruction = Instruction(type, op, operands, location=self.location, **fields)
        folded = fold(instruction)
        if folded is instruction:
            self.block.body.append(instruction)
        return folded

    def binary(self, op: str, a: Operand, b: Operand) -> Value:
        operands = typed(a, b)
        return self.emit(operands[0].type, op, operands)

    add, sub, mul = _binary("add"), _binary("sub"), _binary("mul")
    and_, or_, xor = _binary("and"), _binary("or"), _binary("xor")
    shl, lshr, ashr = _binary("shl"), _binary("lshr"), _binary("ashr")
    fadd, fsub = _binary("fadd"), _binary("fsub")
    fmul, fdiv = _binary("fmul"), _binary("fdiv")

    def not_(self, value: Value) -> Value:
        return self.xor(value, -1)

    def fneg(self, value: Value) -> Value:
        return self.emit(value.type, "fneg", [value])

    def icmp(self, predicate: str, a: Operand, b: Operand) -> Value:
        return self.emit(I1, "icmp", typed(a, b), variant=predicate)

    def fcmp(self, predicate: str, a: Operand, b: Operand) -> Value:
        return self.emit(I1, "fcmp", typed(a, b), variant=predicate)

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        choices = typed(a, b)
        return self.emit(choices[0].type, "select", [condition, *choices])

    def cast(self, op: str, value: Value, type: Type) -> Value:
        return value if value.type is type else self.emit(type, op, [value])

    def bitcast(self, value: Value, type: Type) -> Value:
        return self.cast("bitcast", value, type)

    def resize(self, value: Value, type: Type, signed: bool = False) -> Value:
        """Truncate or extend an integer."""
        op = "trunc" if type.bits < value.type.bits else "sext" if signed else "zext"
        return self.cast(op, value, type)

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        """Call the function `name`, declaring it if need be."""
        callee = self.module.declare(name, result, [argument.type for argument in arguments])
        return self.emit(result, "call", [callee, *arguments])

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """Call ``llvm.NAME``, overloaded on the type of its first operand and its result."""
        values = typed(*operands)
        return self.call(f"llvm.{name}.{types.suffix(values[0].type)}", values[0].type, *values)

    def load(self, type: Type, pointer: Value, align: int, **fields: Any) -> Value:
        return self.emit(type, "load", [pointer], align=align, **fields)

    def store(self, value: Value, pointer: Value, align: int, **fields: Any) -> None:
        self.emit(VOID, "store", [value, pointer], align=align, **fields)

    def pack(self, type: Type, members: Sequence[Value]) -> Value:
        """A vector or struct of `members`."""
        result: Value = Literal(type, "poison")
        for index, member in enumerate(members):
            if isinstance(type, VectorType):
                result = self.emit(type, "insertelement", [result, member, constant(I32, index)])
            else:
                result = self.emit(type, "insertvalue", [result, member], indices=(index,))
        return result

    def unpack(self, value: Value) -> list[Value]:
        """The members of a vector or struct. A scalar is its own one member."""
        members = list(enumerate(types.members(value.type)))
        if isinstance(value.type, VectorType):
            return [self.emit(t, "extractelement", [value, constant(I32, i)]) for i, t in members]
        if isinstance(value.type, types.StructType):
            return [self.emit(t, "extractvalue", [value], indices=(i,)) for i, t in members]
        return [value]

    def jump(self, target: Block) -> None:
        self.emit(VOID, "br", [], blocks=[target])

    def branch(self, condition: Value, if_true: Block, if_false: Block) -> None:
        self.emit(VOID, "br", [condition], blocks=[if_true, if_false])

    def ret(self, value: Value | None = None) -> None:
        self.emit(VOID, "ret", [value] if value else [])

    def unreachable(self) -> None:
        self.emit(VOID, "unreachable", [])
