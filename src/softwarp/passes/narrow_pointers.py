"""Keeps memory laid out as it was, for a module in which some pointers have 32 bits."""

from functools import cache

from softwarp.errors import CompileError
from softwarp.ir import types
from softwarp.ir.layout import Layout
from softwarp.ir.model import Argument, Instruction, Literal, Module, Value, Variable
from softwarp.ir.types import I32, ArrayType, PointerType, StructType, Type, VectorType
from softwarp.passes.rewriting import NOTHING, Rewriter, all_values, rewrite, where


def store_narrow_pointers_as_integers(module: Module) -> None:
    """Afterwards, the module means the same under a layout where every pointer has 64 bits."""
    layout = Layout(module.layout)

    @cache
    def stored(type: Type) -> Type:
        match type:
            case PointerType() if layout.size(type) == 4:
                return I32
            case VectorType():
                return types.vector(stored(type.element), type.count)
            case ArrayType():
                return types.array(stored(type.element), type.count)
            case StructType() if (fields := tuple(map(stored, type.fields))) != type.fields:
                return (types.packed_struct if type.packed else types.struct)(*fields)
        return type

    def lower(builder: Rewriter, access: Instruction) -> Value | None:
        if access.op not in ("load", "store", "atomicrmw", "cmpxchg"):
            return None
        type = access.type if access.op == "load" else access.operands[access.op != "store"].type
        if stored(type) is type:
            return None
        if access.op not in ("load", "store") or isinstance(type, ArrayType | StructType):
            place = where(builder.function, access)
            raise CompileError(f"'{access.op}' of {type} is not supported, {place}")
        fields = {"flags": access.flags, "ordering": access.ordering, "scope": access.scope}
        if access.op == "load":
            bits = builder.load(stored(type), access.operands[0], access.align, **fields)
            return builder.cast("inttoptr", bits, type)
        bits = builder.cast("ptrtoint", access.operands[0], stored(type))
        builder.store(bits, access.operands[1], access.align, **fields)
        return NOTHING

    rewrite(module, lower)
    for value in all_values(module):
        if isinstance(value, Variable):
            _retype_variable(value, stored(value.element))
        elif isinstance(value, Instruction) and value.element:
            value.element = stored(value.element)
        elif isinstance(value, Argument):
            value.byref = value.byref and stored(value.byref)
            value.byval = value.byval and stored(value.byval)


def _retype_variable(variable: Variable, type: Type) -> None:
    if type is not variable.element and variable.initializer:
        if not isinstance(variable.initializer, Literal):
            raise CompileError(
                f"'{variable.name}' starts with a 32-bit pointer; that is not supported"
            )
        variable.initializer = Literal(type, variable.initializer.text)
    variable.element = type
