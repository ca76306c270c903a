"""How parameters travel: as integer pieces, which are registers while no address is taken."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from softwarp.ir import types
from softwarp.ir.model import Constant, Value
from softwarp.ir.types import I32, I64, VOID, Type
from softwarp.ptx.syntax import Declaration

if TYPE_CHECKING:
    from softwarp.ptx.frame import Frame


class Piece(NamedTuple):
    """The `size` bytes at `offset` of a parameter, in the low bits of `type`."""

    offset: int
    size: int
    type: Type


def is_unsized(parameter: Declaration) -> bool:
    """Whether it is the last ``[]`` of a variadic function, passed as a local address."""
    return parameter.elements == 0


def pieces_of(parameter: Declaration) -> list[Piece]:
    if is_unsized(parameter):
        return [Piece(0, 8, I64)]
    step = 8 if parameter.align >= 8 else 4
    sizes = {
        offset: min(step, parameter.size - offset) for offset in range(0, parameter.size, step)
    }
    return [Piece(offset, size, I64 if size > 4 else I32) for offset, size in sizes.items()]


def piece_types(parameters: Sequence[Declaration]) -> list[Type]:
    return [piece.type for parameter in parameters for piece in pieces_of(parameter)]


def result_type(results: Sequence[Declaration]) -> Type:
    members = piece_types(results)
    return VOID if not members else members[0] if len(members) == 1 else types.struct(*members)


class Pieces:
    """A ``.param`` variable that is held in registers. Values are integers."""

    def __init__(self, frame: "Frame", pieces: Sequence[Piece]) -> None:
        self._frame = frame
        self._pieces = pieces
        self._step = pieces[0].size if pieces else 1

    def fill(self, values: Sequence[Value]) -> None:
        for piece, value in zip(self._pieces, values, strict=True):
            self._frame.set((self, piece.offset), value)

    def clear(self) -> None:
        self.fill([Constant(piece.type, 0) for piece in self._pieces])

    def read(self, offset: int, size: int) -> Value:
        builder, type = self._frame.builder, types.integer(8 * size)
        result: Value = Constant(type, 0)
        for piece in self._overlapping(offset, size):
            value = self._frame.get((self, piece.offset), piece.type)
            result = builder.or_(result, self._moved(value, piece.offset - offset, type))
        return result

    def write(self, offset: int, value: Value) -> None:
        builder, size = self._frame.builder, value.type.bits // 8
        for piece in self._overlapping(offset, size):
            new = self._moved(value, offset - piece.offset, piece.type)
            if offset > piece.offset or offset + size < piece.offset + piece.size:
                mask = ((1 << 8 * size) - 1) << 8 * offset >> 8 * piece.offset
                old = self._frame.get((self, piece.offset), piece.type)
                new = builder.or_(builder.and_(old, ~mask), new)
            self._frame.set((self, piece.offset), new)

    def _overlapping(self, offset: int, size: int) -> Sequence[Piece]:
        near = self._pieces[offset // self._step : (offset + size - 1) // self._step + 1]
        return [piece for piece in near if offset < piece.offset + piece.size]

    def _moved(self, value: Value, distance: int, type: Type) -> Value:
        """`value` as a `type`, with its bytes `distance` places higher."""
        builder = self._frame.builder
        if distance < 0:
            return builder.resize(builder.lshr(value, -8 * distance), type)
        return builder.shl(builder.resize(value, type), 8 * distance)


class Stored:
    """A ``.param`` variable in memory, with the same operations. Values are integers."""

    def __init__(self, frame: "Frame", pointer: Value, align: int) -> None:
        self._frame = frame
        self.pointer = pointer
        self._align = align

    def read(self, offset: int, size: int) -> Value:
        builder, type = self._frame.builder, types.integer(8 * size)
        return builder.load(type, self._at(offset), self._alignment(offset, size))

    def write(self, offset: int, value: Value) -> None:
        align = self._alignment(offset, value.type.bits // 8)
        self._frame.builder.store(value, self._at(offset), align)

    def _alignment(self, offset: int, size: int) -> int:
        combined = self._align | offset | size
        return combined & -combined

    def _at(self, offset: int) -> Value:
        builder = self._frame.builder
        address = builder.add(builder.cast("ptrtoint", self.pointer, I64), offset)
        return builder.cast("inttoptr", address, self.pointer.type)


def _spans(size: int) -> list[tuple[int, int]]:
    """The offsets and sizes of the powers of two that make up `size` bytes."""
    sizes = [part for part in (8, 4, 2, 1) if size & part]
    return [(sum(sizes[:index]), part) for index, part in enumerate(sizes)]


def gather(frame: "Frame", storage: Pieces | Stored, pieces: Sequence[Piece]) -> list[Value]:
    """The contents of a variable, as `pieces`."""
    builder, values = frame.builder, []
    for piece in pieces:
        value: Value = Constant(piece.type, 0)
        for offset, size in _spans(piece.size):
            part = builder.resize(storage.read(piece.offset + offset, size), piece.type)
            value = builder.or_(value, builder.shl(part, 8 * offset))
        values.append(value)
    return values


def scatter(
    frame: "Frame", storage: Pieces | Stored, pieces: Sequence[Piece], values: Sequence[Value]
) -> None:
    """The reverse of `gather`."""
    builder = frame.builder
    for piece, value in zip(pieces, values, strict=True):
        for offset, size in _spans(piece.size):
            part = builder.resize(builder.lshr(value, 8 * offset), types.integer(8 * size))
            storage.write(piece.offset + offset, part)
