"""Sizes, alignments and offsets of types, by a module's data layout."""

import re

from softwarp.errors import CompileError
from softwarp.ir.types import (
    ArrayType,
    FloatType,
    IntType,
    PointerType,
    StructType,
    Type,
    VectorType,
)

# The ABI alignments in bits that LLVM assumes, by kind and width.
_DEFAULTS = {("i", 1): 8, ("i", 8): 8, ("i", 16): 16, ("i", 32): 32, ("i", 64): 32}


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Layout:
    """Every answer is in bytes."""

    def __init__(self, text: str) -> None:
        self._alignments = dict(_DEFAULTS)
        self._pointers = {0: (64, 64)}
        for item in text.split("-"):
            if match := re.match(r"p[a-z]*(\d*):(\d+):(\d+)", item):
                self._pointers[int(match[1] or 0)] = int(match[2]), int(match[3])
            elif match := re.match(r"([ifv])(\d+):(\d+)", item):
                self._alignments[match[1], int(match[2])] = int(match[3])

    def store_size(self, type: Type) -> int:
        """How much a store writes."""
        match type:
            case ArrayType():
                return type.count * self.size(type.element)
            case StructType():
                return round_up(self._field_starts(type)[-1], self.align(type))
        return round_up(self._bits(type), 8) // 8

    def size(self, type: Type) -> int:
        """The distance between the elements of an array of `type`."""
        stored = self.store_size(type)
        return stored if isinstance(type, ArrayType) else round_up(stored, self.align(type))

    def align(self, type: Type) -> int:
        match type:
            case ArrayType():
                return self.align(type.element)
            case StructType():
                return 1 if type.packed else max(map(self.align, type.fields), default=1)
            case PointerType():
                return self._pointer(type)[1] // 8
            case IntType():
                widths = sorted(width for kind, width in self._alignments if kind == "i")
                width = next((width for width in widths if width >= type.bits), widths[-1])
                return self._alignments["i", width] // 8
        key = ("f" if isinstance(type, FloatType) else "v", self._bits(type))
        natural = 1 << (self.store_size(type) - 1).bit_length()
        return self._alignments.get(key, 8 * natural) // 8

    def offsets(self, type: StructType) -> list[int]:
        return self._field_starts(type)[:-1]

    def _field_starts(self, type: StructType) -> list[int]:
        """Where each field starts, and then where the last one ends."""
        starts, end = [], 0
        for field in type.fields:
            starts.append(end if type.packed else round_up(end, self.align(field)))
            end = starts[-1] + self.size(field)
        return [*starts, end]

    def _pointer(self, type: PointerType) -> tuple[int, int]:
        return self._pointers.get(type.space, self._pointers[0])

    def _bits(self, type: Type) -> int:
        if isinstance(type, PointerType):
            return self._pointer(type)[0]
        if isinstance(type, VectorType):
            return type.count * self._bits(type.element)
        if not type.bits:
            raise CompileError(f"the type {type} has no size")
        return type.bits
