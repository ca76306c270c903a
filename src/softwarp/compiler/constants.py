"""Lists the specialization constants that a file of LLVM IR reads."""

import ast
from typing import Any, NamedTuple

from softwarp.compiler.cache import cached
from softwarp.compiler.child import isolated, naming
from softwarp.compiler.llvm_input import read_input
from softwarp.ir.layout import Layout
from softwarp.ir.types import BF16, I1, I8, ArrayType, FloatType, SequenceType, StructType, Type
from softwarp.passes.constant_bytes import placed_members
from softwarp.passes.spec_constants import SpecConstant, constants_of, find_reads
from softwarp.passes.specialize import is_lowered


class Declared(NamedTuple):
    """`symbol` is the mangled C++ name, and `dtype` is an argument for ``numpy.dtype``."""

    id: str
    symbol: str
    dtype: Any
    default: bytes


class Listing(NamedTuple):
    constants: list[Declared]
    is_lowered: bool  # whether the file came out of post-link


def declared_constants(source: bytes, name: str) -> Listing:
    def run() -> bytes:
        return repr(isolated(_list, source, name, name=name)).encode()

    rows, lowered = ast.literal_eval(cached(["constants", source], run).decode())
    return Listing([Declared(*row) for row in rows], lowered)


def _list(source: bytes, name: str) -> tuple[list[tuple[Any, ...]], bool]:
    module = read_input(source, name)
    layout = Layout(module.layout)
    with naming(name):
        constants = constants_of(find_reads(module))
    rows = [(c.id, c.symbol, _dtype(c, c.type, 0, layout), c.default.data) for c in constants]
    return rows, is_lowered(module)


def _dtype(constant: SpecConstant, type: Type, offset: int, layout: Layout) -> Any:
    """A struct that only wraps one member, as ``std::array`` does, is that member."""
    size = layout.size(type)
    if isinstance(type, SequenceType):
        # A vector of three has room for four.
        count = size // layout.size(type.element) if size else type.count
        element = _dtype(constant, type.element, offset, layout)
        if isinstance(element, tuple):
            return element[0], (count, *element[1])
        return element, (count,)
    if isinstance(type, StructType):
        members = [
            (start, _dtype(constant, member, offset + start, layout))
            for start, member in placed_members(type, layout)
            if not _is_padding(constant, member, offset + start)
        ]
        if len(type.fields) == len(members) == 1:
            return members[0][1]
        return {
            "names": [f"f{index}" for index in range(len(members))],
            "formats": [dtype for _, dtype in members],
            "offsets": [start for start, _ in members],
            "itemsize": size,
        }
    if type is I1:
        return "?"
    if isinstance(type, FloatType) and type is not BF16:
        return f"<f{size}"
    return f"<u{size}" if constant.is_unsigned or type is BF16 else f"<i{size}"


def _is_padding(constant: SpecConstant, type: Type, offset: int) -> bool:
    """Clang spells padding as bytes, and gives them no value."""
    is_bytes = isinstance(type, ArrayType) and type.element is I8
    size = type.count if isinstance(type, ArrayType) else 1
    return (is_bytes or type is I8) and constant.default.is_undefined(offset, size)
