"""Lowers the reads of specialization constants: to values, to SPIR-V's calls, or to loads."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import NamedTuple

from softwarp.errors import CompileError
from softwarp.ir import types
from softwarp.ir.layout import Layout
from softwarp.ir.model import (
    Bytes,
    CallSite,
    Constant,
    Function,
    Instruction,
    Literal,
    Module,
    Node,
    Value,
    Variable,
    constant,
)
from softwarp.ir.spelling import quote
from softwarp.ir.types import I1, I8, I32, I64, VOID, ArrayType, StructType, Type, VectorType
from softwarp.passes.constant_bytes import constant_from, is_composite, placed_members
from softwarp.passes.rewriting import NOTHING, Rewriter, remove_unused, rewrite, space_of, where
from softwarp.passes.spec_constants import (
    Read,
    SpecConstant,
    buffer_argument,
    constants_of,
    find_reads,
    has_null_buffer,
    has_unset_handler,
)

PADDING = 0xFFFFFFFF

_DESCRIPTORS = "sycl.specialization-constants"
_DEFAULTS = "sycl.specialization-constants-default-values"
_MANGLED = {"i1": "b", "i8": "a", "i16": "s", "i32": "i", "i64": "x"}
_MANGLED |= {"half": "Dh", "bfloat": "DF16b", "float": "f", "double": "d"}


class Descriptor(NamedTuple):
    """A piece of a constant, and the number by which the SYCL runtime sets it."""

    id: int
    offset: int
    size: int


class Lowered(NamedTuple):
    """What the SYCL runtime needs to know: each constant's pieces, and all the defaults."""

    descriptors: dict[str, list[Descriptor]]
    defaults: bytes


def _replace_reads(
    module: Module, reads: list[Read], value_of: Callable[[Rewriter, Read, Type], Value]
) -> None:
    """`value_of` gives a value of the type asked for, or `NOTHING` if it stored the result."""
    by_call = {read.call: read for read in reads}

    def lower(builder: Rewriter, call: Instruction) -> Value | None:
        if not (read := by_call.get(call)):
            return None
        type = read.constant.stored_type if read.destination or call.type is I1 else call.type
        value = value_of(builder, read, type)
        if not read.destination:
            return builder.cast("trunc", value, call.type)
        if value is not NOTHING:
            builder.store(value, read.destination, Layout(module.layout).align(type))
        return NOTHING

    rewrite(module, lower)
    remove_unused(module)


def _record(module: Module, lowered: Lowered, defaults: list[Value]) -> Lowered:
    """Leave the same metadata as Intel's tool."""
    module.metadata[_DESCRIPTORS] = [
        Node(operands=[f"!{quote(id)}", *(constant(I32, n) for piece in pieces for n in piece)])
        for id, pieces in lowered.descriptors.items()
    ]
    module.metadata[_DEFAULTS] = [Node(operands=[default]) for default in defaults]
    return lowered


def is_lowered(module: Module) -> bool:
    return bool(module.metadata.get(_DESCRIPTORS))


# To values.


def specialize(module: Module, values: Mapping[str, bytes]) -> None:
    """Fold in `values`, by symbolic id, and drop each kernel's argument for the buffer."""
    if is_lowered(module):
        return
    reads = find_reads(module)
    kernels = [f for f in module.functions.values() if f.blocks and f.convention == "spir_kernel"]
    buffers = {kernel: buffer_argument(kernel, reads) for kernel in kernels}
    if reads:
        fold_reads(module, reads, values)
    for kernel, buffer in buffers.items():
        if buffer:
            kernel.arguments.remove(buffer)
            kernel.replace({buffer: Constant(buffer.type, 0)})


def fold_reads(module: Module, reads: list[Read], values: Mapping[str, bytes]) -> None:
    """A constant that is not in `values` has its default."""
    layout = Layout(module.layout)
    tables: dict[str, Variable] = {}

    def value_of(builder: Rewriter, read: Read, type: Type) -> Value:
        id = read.constant.id
        data = values.get(id, read.constant.default.data)
        if not read.destination:
            return constant_from(type, data, layout)
        # LLVM removes a copy of a constant variable, so that a varying index needs no stack.
        if id not in tables:
            tables[id] = _add_table(module, data, max(layout.align(type), 16))
        copy = f"llvm.memcpy.p{space_of(read.destination)}.p1.i64"
        size = constant(I64, len(data))
        builder.call(copy, VOID, read.destination, tables[id], size, constant(I1, 0))
        return NOTHING

    _replace_reads(module, reads, value_of)


def _add_table(module: Module, data: bytes, align: int) -> Variable:
    names = (f"__spec_constant_{number}" for number in count(len(module.variables)))
    name = next(name for name in names if name not in module.variables)
    type = types.array(I8, len(data))
    table = Variable(types.pointer(1), name, type, Bytes(type, data), align, "private", True)
    module.variables[name] = table
    return table


# To loads from the buffer.


def lower_to_loads(module: Module, reads: list[Read]) -> Lowered:
    """Emulation: the constants lie one after another in a buffer, each aligned for its type."""
    for read in reads:
        if has_null_buffer(read) or has_unset_handler(module):
            raise CompileError(
                f"cannot emulate '{read.constant.id}' {where(read.function, read.call)}, since "
                "its buffer is null; compile for an ahead-of-time target such as spir64_x86_64"
            )
    layout = Layout(module.layout)
    descriptors: dict[str, list[Descriptor]] = {}
    offsets: dict[SpecConstant, int] = {}
    buffer = bytearray()
    defaults: list[Value] = []
    pieces: list[Descriptor] = []
    for number, known in enumerate(constants_of(reads)):
        if gap := -len(buffer) % layout.align(known.type):
            pieces.append(Descriptor(PADDING, pieces[0].size, gap))
            defaults.append(Literal(types.array(I8, gap), "zeroinitializer"))
        offsets[known] = len(buffer) + gap
        buffer += bytes(gap) + known.default.data
        pieces = descriptors[known.id] = [Descriptor(number, 0, len(known.default.data))]
        defaults.append(known.initializer)

    def value_of(builder: Rewriter, read: Read, type: Type) -> Value:
        address = builder.offset(read.buffer, offsets[read.constant])
        return builder.load(type, address, layout.align(read.constant.type))

    _replace_reads(module, reads, value_of)
    return _record(module, Lowered(descriptors, bytes(buffer)), defaults)


# To SPIR-V's instructions.


class _Piece(NamedTuple):
    """A scalar with its number, a composite with its members, or padding with neither."""

    type: Type
    offset: int
    id: int | None = None
    members: "list[_Piece] | None" = None


def lower_to_spirv(module: Module, reads: list[Read]) -> Lowered:
    """Native mode: each scalar is a SPIR-V constant with a number of its own."""
    layout = Layout(module.layout)
    numbers = count()

    def split(known: SpecConstant, type: Type, offset: int, is_member: bool) -> _Piece:
        if is_member and known.default.is_undefined(offset, layout.store_size(type)):
            next(numbers)
            return _Piece(type, offset)
        if not is_composite(type):
            return _Piece(type, offset, id=next(numbers))
        places = placed_members(type, layout)
        return _Piece(
            type, offset, members=[split(known, t, offset + at, True) for at, t in places]
        )

    def emit(builder: Rewriter, piece: _Piece, default: bytes) -> Value:
        if piece.members is not None:
            members = [emit(builder, member, default) for member in piece.members]
            return _spirv_call(builder, "__spirv_SpecConstantComposite", piece.type, members)
        if piece.id is None:
            return Literal(piece.type, "undef")
        operands = [
            constant(I32, piece.id),
            constant_from(piece.type, default, layout, piece.offset),
        ]
        return _spirv_call(builder, "__spirv_SpecConstant", piece.type, operands)

    def value_of(builder: Rewriter, read: Read, type: Type) -> Value:
        value = emit(builder, trees[read.constant], read.constant.default.data)
        return value if value.type is type else _reinterpret(builder, value, type, layout)

    trees = {known: split(known, known.stored_type, 0, False) for known in constants_of(reads)}
    _replace_reads(module, reads, value_of)
    descriptors: dict[str, list[Descriptor]] = {known.id: [] for known in trees}
    for known, tree in trees.items():
        _describe(tree, descriptors[known.id], layout)
    lowered = Lowered(descriptors, b"".join(known.default.data for known in trees))
    return _record(module, lowered, [known.initializer for known in trees])


def _describe(piece: _Piece, descriptors: list[Descriptor], layout: Layout) -> int:
    """Append the descriptors of `piece`, and return the offset at which they end."""
    end, limit = piece.offset, piece.offset + layout.store_size(piece.type)
    if piece.id is not None:
        descriptors.append(Descriptor(piece.id, piece.offset, limit - piece.offset))
        return limit
    for member in piece.members or ():
        end = _describe(member, descriptors, layout)
    if piece.members is None or not isinstance(piece.type, StructType):
        return end
    if end < limit:
        descriptors.append(Descriptor(PADDING, end, limit - end))
    return limit


def _reinterpret(builder: Rewriter, value: Value, type: Type, layout: Layout) -> Value:
    """Linking can give one C++ type two names."""
    align = max(layout.align(type), layout.align(value.type))
    slot = builder.alloca(type, align)
    builder.store(value, slot, align)
    return builder.load(type, slot, align)


def _spirv_call(builder: Rewriter, base: str, result: Type, operands: list[Value]) -> Value:
    name = f"_Z{len(base)}{base}{''.join(_mangle(operand.type) for operand in operands)}"
    name += f"_R{_mangle(result)}" if is_composite(result) else ""
    callee: Function = builder.module.declare(name, result, [x.type for x in operands])
    callee.convention = "spir_func"
    return builder.emit(result, "call", [callee, *operands], site=CallSite(convention="spir_func"))


def _mangle(type: Type) -> str:
    match type:
        case ArrayType():
            return f"A{type.count}_{_mangle(type.element)}"
        case VectorType():
            return f"Dv{type.count}_{_mangle(type.element)}"
        case StructType():
            return type.text.removeprefix("%").strip('"')
    return _MANGLED[type.text]
