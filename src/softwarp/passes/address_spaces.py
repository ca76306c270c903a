"""Renumbers the address spaces of a module that was written for another target."""

import re
from collections.abc import Collection, Mapping
from functools import cache

from softwarp.ir import types
from softwarp.ir.model import Alias, Argument, Function, Instruction, Module, Value, Variable
from softwarp.ir.types import ArrayType, PointerType, StructType, Type, VectorType
from softwarp.passes.rewriting import all_values, definitions, replace_everywhere

_POINTER = re.compile(r'"[^"]*"|(?<![-\w%.$])ptr\b(?: addrspace\((\d+)\))?')


def renumber_address_spaces(
    module: Module, numbers: Mapping[int, int], handles: Collection[Type] = ()
) -> None:
    """Move every pointer in a space that is a key of `numbers`. Several spaces may merge.

    The opaque types in `handles` become generic pointers.
    """

    def respell(match: re.Match[str]) -> str:
        if match[0].startswith('"'):
            return match[0]
        return convert(types.pointer(int(match[1] or 0))).text

    @cache
    def convert(type: Type) -> Type:
        match type:
            case PointerType():
                return types.pointer(numbers.get(type.space, type.space))
            case VectorType():
                return types.vector(convert(type.element), type.count)
            case ArrayType():
                return types.array(convert(type.element), type.count)
            case StructType():
                make = types.packed_struct if type.packed else types.struct
                body = make(*map(convert, type.fields))
                return types.named_struct(type.text, body) if type.text[0] == "%" else body
        return types.PTR if type in handles else type

    values = all_values(module)
    for value in values:
        value.type = convert(value.type)
        match value:
            case Function():
                value.result = convert(value.result)
            case Argument():
                value.byref = value.byref and convert(value.byref)
                value.byval = value.byval and convert(value.byval)
                value.attributes = tuple(_POINTER.sub(respell, x) for x in value.attributes)
            case Instruction() | Variable() | Alias() if value.element:
                value.element = convert(value.element)
            case Instruction() if value.site:
                value.site = value.site._replace(
                    signature=_POINTER.sub(respell, value.site.signature),
                    parameters=tuple(_POINTER.sub(respell, x) for x in value.site.parameters),
                )
    for name, body in module.structs.items():
        converted = body and convert(body)
        module.structs[name] = converted if isinstance(converted, StructType) else None
    _remove_idle_casts(module, values)


def _remove_idle_casts(module: Module, values: list[Value]) -> None:
    idle: dict[Value, Value] = {
        value: value.operands[0]
        for value in values
        if isinstance(value, Instruction)
        and value.op == "addrspacecast"
        and value.type is value.operands[0].type
    }
    replace_everywhere(module, idle)
    for function in definitions(module):
        for block in function.blocks:
            block.body = [instruction for instruction in block.body if instruction not in idle]
