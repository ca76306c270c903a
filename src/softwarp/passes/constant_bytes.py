"""Constants as the bytes that they occupy in memory, and back."""

from collections.abc import Iterator
from typing import NamedTuple

from softwarp.errors import CompileError
from softwarp.ir.layout import Layout
from softwarp.ir.model import Aggregate, Bytes, Constant, Literal, Value
from softwarp.ir.types import I1, FloatType, IntType, SequenceType, StructType, Type, VectorType


class Image(NamedTuple):
    """`defined` has a 1 for each byte of `data` that is neither a hole nor ``undef``."""

    data: bytes
    defined: bytes

    def is_undefined(self, offset: int, size: int) -> bool:
        return self.defined.find(1, offset, offset + size) < 0


def is_composite(type: Type) -> bool:
    return isinstance(type, SequenceType | StructType)


def placed_members(type: Type, layout: Layout) -> Iterator[tuple[int, Type]]:
    """The offset and type of each member of a struct, an array or a vector."""
    if isinstance(type, StructType):
        return zip(layout.offsets(type), type.fields, strict=True)
    assert isinstance(type, SequenceType)
    stride = layout.size(type.element)
    return ((index * stride, type.element) for index in range(type.count))


def is_plain_data(type: Type) -> bool:
    """Whether `type` is made of nothing but numbers of the usual widths."""
    if isinstance(type, StructType):
        return all(map(is_plain_data, set(type.fields)))
    if isinstance(type, SequenceType):
        is_packed_bits = isinstance(type, VectorType) and type.element is I1
        return is_plain_data(type.element) and not is_packed_bits
    return isinstance(type, IntType | FloatType) and type.bits in (1, 8, 16, 32, 64)


def image_of(constant: Value, size: int, layout: Layout) -> Image:
    """The first `size` bytes of memory that holds `constant`. Undefined bytes are zero."""
    room = max(size, layout.size(constant.type))
    data, defined = bytearray(room), bytearray(room)

    def put(offset: int, part: bytes) -> None:
        data[offset : offset + len(part)] = part
        defined[offset : offset + len(part)] = b"\1" * len(part)

    def put_zero(offset: int, type: Type) -> None:
        if not is_composite(type):
            put(offset, bytes(layout.store_size(type)))
        elif layout.size(type):
            for start, member in placed_members(type, layout):
                put_zero(offset + start, member)

    def put_value(offset: int, value: Value) -> None:
        match value:
            case Constant():
                put(offset, value.bits.to_bytes(layout.store_size(value.type), "little"))
            case Bytes():
                put(offset, value.data)
            case Aggregate():
                members = placed_members(value.type, layout)
                for (start, _), element in zip(members, value.elements, strict=True):
                    put_value(offset + start, element)
            case Literal(text="zeroinitializer"):
                put_zero(offset, value.type)
            case Literal(text="undef" | "poison"):
                pass
            case _:
                raise CompileError("its default is not made of numbers")

    put_value(0, constant)
    return Image(bytes(data[:size]), bytes(defined[:size]))


def constant_from(type: Type, data: bytes, layout: Layout, offset: int = 0) -> Value:
    """What a load of `type` gives at `offset` in `data`."""
    if not layout.size(type):
        return Literal(type, "zeroinitializer")
    if is_composite(type):
        members = placed_members(type, layout)
        return Aggregate(type, [constant_from(t, data, layout, offset + at) for at, t in members])
    bits = int.from_bytes(data[offset : offset + layout.store_size(type)], "little")
    return Constant(type, bits & ((1 << type.bits) - 1))
