"""Families of LLVM's opcodes that share a syntax, and the types of their results."""

from softwarp.ir import types
from softwarp.ir.model import Instruction
from softwarp.ir.types import I1, SequenceType, StructType, Type, VectorType

BINARY = frozenset(
    {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
    | {"fadd", "fsub", "fmul", "fdiv", "frem"}
)
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
# The model keeps a debug record in its block's body, as an instruction with no result.
DEBUG_RECORDS = frozenset(
    {"#dbg_value", "#dbg_declare", "#dbg_declare_value", "#dbg_assign", "#dbg_label"}
)
FAST_MATH = frozenset({"fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"})
FLAGS = FAST_MATH | {
    *("nuw", "nsw", "exact", "disjoint", "nneg", "samesign", "inbounds", "nusw"),
    *("volatile", "weak", "inalloca", "swifterror"),
}


def member_type(type: Type, index: int) -> Type:
    if isinstance(type, StructType):
        return type.fields[index]
    assert isinstance(type, SequenceType)
    return type.element


def result_type(instruction: Instruction) -> Type:
    """The type of an instruction whose text does not state it."""
    operands = [operand.type for operand in instruction.operands]
    type = operands[0]
    match instruction.op:
        case "select" | "atomicrmw":
            return operands[1]
        case "cmpxchg":
            return types.struct(operands[1], I1)
        case "icmp" | "fcmp":
            return _widened(I1, operands)
        case "getelementptr" if not isinstance(type, VectorType):
            return _widened(type, operands)
        case "extractelement":
            return member_type(type, 0)
        case "shufflevector":
            return _widened(member_type(type, 0), operands[2:])
        case "extractvalue":
            for index in instruction.indices:
                type = member_type(type, index)
    return type


def _widened(element: Type, operands: list[Type]) -> Type:
    counts = [type.count for type in operands if isinstance(type, VectorType)]
    return types.vector(element, counts[0]) if counts else element
