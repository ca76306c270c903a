"""Matrix products on opaque fragments.

The ISA leaves a fragment's layout open, but programs depend on it, so these are the layouts
of NVIDIA's hardware: fragments are made of the tiles that ``mma`` takes.
"""

from collections.abc import Iterator
from typing import NamedTuple

from softwarp.ir import types
from softwarp.ir.builtins import WARP_SIZE
from softwarp.ir.model import Value, constant
from softwarp.ir.types import I8, I32
from softwarp.ptx import tiles
from softwarp.ptx.datatypes import IR_TYPES
from softwarp.ptx.float_formats import join
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table
from softwarp.ptx.tiles import ELEMENT_BITS, ROWS

table = Table(
    "Matrix fragments",
    pure=False,
    factor="a b",
    layout="row col",
    alayout="row col",
    blayout="row col",
    ss="global shared shared::cta",
    rnd="rn rz rm rp",
    bitOp="xor and",
)

_K16 = "m16n16k16 m8n32k16 m32n8k16"
_HALF_REGISTERS = 8  # a factor of halves repeats its tiles to fill so many


class _Fragment(NamedTuple):
    """Where the tiles of one matrix lie in it."""

    type: str
    corners: list[tuple[int, int]]  # each tile's first row, and its first element in that row
    rows: int
    length: int  # of a row
    rows_are_columns: bool  # whether a tile's row runs down a column of the matrix


def _fragment(matrix: str, shape: str, type: str) -> _Fragment:
    """A product with fewer rows than columns is computed transposed, with B on the left."""
    m, n, k = tiles.dimensions(shape)
    tall, narrow = max(m, n), min(m, n)
    if matrix == "c":
        corners = [(i, j) for j in range(0, narrow, ROWS) for i in range(0, tall, ROWS)]
        return _Fragment(type, corners, tall, narrow, m < n)
    is_left = (matrix == "a") == (m >= n)
    rows, steps = tall if is_left else narrow, range(0, k, 4 * tiles.per_register(type))
    band = min(rows, 2 * ROWS) if is_left else ROWS
    corners = [
        (top + i, step)
        for top in range(0, rows, band)
        for step in steps
        for i in range(0, band, ROWS)
    ]
    return _Fragment(type, corners, rows, k, matrix == "b")


class _Memory:
    """The matrix that a load or a store names. The lanes wait for each other to get to it."""

    def __init__(self, op: Operation, matrix: str) -> None:
        self.op, self.builder = op, op.builder
        self.fragment = fragment = _fragment(matrix, op["shape"], op.type)
        # Whether the elements of a tile's row are adjacent.
        self.is_direct = (op["layout"] == "col") == fragment.rows_are_columns
        self.start = op.address("p", op["ss"])
        usual = constant(I32, fragment.length if self.is_direct else fragment.rows)
        stride = op.read("stride", "u32") if op.given("stride") else usual
        self.stride = op.builder.resize(stride, self.start.type, signed=True)
        tiles.synchronize(op.builder)

    def pointer(self, line: Value, element: Value) -> Value:
        """`line` counts strides."""
        b, bits = self.builder, ELEMENT_BITS[self.op.type]
        line, element = (b.resize(x, self.start.type) for x in (line, element))
        index = b.add(b.mul(line, self.stride), element)
        if bits >= 8:
            offset = b.shl(index, (bits // 8).bit_length() - 1)
        else:
            offset = b.ashr(index, (8 // bits).bit_length() - 1)
        return self.op.to_pointer(b.add(self.start, offset), self.op["ss"])

    def quarters(self, count: int) -> Iterator[Value]:
        """For each tile, a pointer to this lane's `count` adjacent elements.

        Unless the matrix `is_direct`, they belong to the tile's transpose.
        """
        b, (row, quarter) = self.builder, tiles.row_and_quarter(self.builder)
        for corner in self.fragment.corners:
            line, element = corner if self.is_direct else corner[::-1]
            yield self.pointer(b.add(row, line), b.add(b.mul(quarter, count), element))

    def elements(self, count: int) -> Iterator[Value]:
        """For each tile, pointers to each of this lane's `count` elements, a stride apart."""
        b, (row, quarter) = self.builder, tiles.row_and_quarter(self.builder)
        for top, left in self.fragment.corners:
            for i in range(count):
                yield self.pointer(b.add(b.mul(quarter, count), left + i), b.add(row, top))

    def rows(self, corners: list[tuple[int, int]]) -> Value:
        """Each lane's pointer for `tiles.load`."""
        b, lane = self.builder, tiles.lane_index(self.builder)
        place: list[Value] = [constant(I32, x) for x in corners[0]]
        for number, corner in enumerate(corners[1:], 1):
            reached = b.icmp("uge", lane, ROWS * number)
            place = [b.select(reached, new, old) for new, old in zip(corner, place, strict=True)]
        line, element = place if self.is_direct else place[::-1]
        return self.pointer(b.add(line, b.and_(lane, ROWS - 1)), element)


def _load_tiles(memory: _Memory) -> list[Value]:
    b, (type, corners, *_) = memory.builder, memory.fragment
    register, count = IR_TYPES[tiles.register_type(type)], tiles.per_register(type)
    if not memory.is_direct and count == 1:
        return [b.load(register, x, register.bits // 8) for x in memory.elements(1)]
    if not memory.is_direct and count == 4:
        parts = [b.load(I8, pointer, 1) for pointer in memory.elements(4)]
        return [join(b, parts[i : i + 4]) for i in range(0, len(parts), 4)]
    if type == "f64":
        return [b.load(register, pointer, 8) for pointer in memory.quarters(1)]
    groups = [corners[i : i + 4] for i in range(0, len(corners), 4)]
    loads = (tiles.load(b, memory.rows(x), len(x), not memory.is_direct) for x in groups)
    return [tile for loaded in loads for tile in loaded]


_LOAD = "wmma.load.factor.sync{.aligned}.layout.shape{.ss}.type r, [p]{, stride}"


@table.row(_LOAD, shape="m8n8k128", type="b1")
@table.row(_LOAD, shape="m8n8k32", type="s4 u4")
@table.row(_LOAD, shape="m8n8k4", type="f64")
@table.row(_LOAD, shape="m16n16k8", type="tf32")
@table.row(_LOAD, shape=_K16, type="f16 bf16 s8 u8")
def _load_factor(op: Operation) -> None:
    memory = _Memory(op, op["factor"])
    if ELEMENT_BITS[op.type] < 8 and not memory.is_direct:
        raise op.error(f"with .{op.type}, A must be .row and B must be .col")
    registers = _load_tiles(memory)
    op.write_vector("r", registers * (_HALF_REGISTERS // len(registers) if op.type == "f16" else 1))


_SUMS = {_K16: "f16 f32 s32", "m16n16k8": "f32", "m8n8k4": "f64", "m8n8k32 m8n8k128": "s32"}


def _load_sums(op: Operation) -> None:
    b, memory = op.builder, _Memory(op, "c")
    type, size = IR_TYPES[tiles.register_type(op.type)], ELEMENT_BITS[op.type] // 8
    if op.type == "f16":
        values = _load_tiles(memory)
    elif memory.is_direct:
        pairs = [b.load(types.vector(type, 2), x, 2 * size) for x in memory.quarters(2)]
        values = [value for pair in pairs for value in b.unpack(pair)]
    else:
        values = [b.load(type, pointer, size) for pointer in memory.elements(2)]
    op.write_vector("r", values)


def _store_sums(op: Operation) -> None:
    b, memory = op.builder, _Memory(op, "c")
    size, count = ELEMENT_BITS[op.type] // 8, len(memory.fragment.corners)
    values = op.read_vector("r", tiles.register_type(op.type), count * (1 if size == 2 else 2))
    if op.type == "f16":
        for tile, pointer in zip(values, memory.quarters(2), strict=True):
            b.store(tile if memory.is_direct else tiles.transpose(b, tile), pointer, 4)
    elif memory.is_direct:
        for i, pointer in enumerate(memory.quarters(2)):
            pair = b.pack(types.vector(values[0].type, 2), values[2 * i : 2 * i + 2])
            b.store(pair, pointer, 2 * size)
    else:
        for value, pointer in zip(values, memory.elements(2), strict=True):
            b.store(value, pointer, size)
    tiles.synchronize(b)


for _shapes, _types in _SUMS.items():
    _FORM = "sync{.aligned}.layout.shape{.ss}.type"
    table.add(f"wmma.load.c.{_FORM} r, [p]{{, stride}}", _load_sums, shape=_shapes, type=_types)
    table.add(f"wmma.store.d.{_FORM} [p], r{{, stride}}", _store_sums, shape=_shapes, type=_types)


def _read_factor(op: Operation, matrix: str, type: str) -> list[Value]:
    count = len(_fragment(matrix, op["shape"], type).corners)
    given = _HALF_REGISTERS if type == "f16" else count
    return op.read_vector(matrix, tiles.register_type(type), given)[:count]


def _multiply(op: Operation) -> None:
    (m, n, k), type = tiles.dimensions(op["shape"]), op["atype"] or "f16"
    if op["btype"] not in ("", type):
        raise op.error("both factors must have the same type")
    left, right = (_read_factor(op, matrix, type) for matrix in ("ab" if m >= n else "ba"))
    sums = tiles.read_sums(op, "c", op["ctype"], m * n // WARP_SIZE)
    steps, height = k // (4 * tiles.per_register(type)), min(2, max(m, n) // ROWS)
    results: list[Value] = []
    for column in range(0, len(right), steps):
        for band in range(0, len(left), height * steps):
            results += tiles.multiply(
                op,
                (type, type),
                left[band : band + height * steps],
                right[column : column + steps],
                sums[len(results) : len(results) + 2 * height],
            )
    tiles.write_sums(op, "d", op["dtype"], results)


def _add_product(shapes: str, factors: str, sums: str, options: str = "") -> None:
    spelled = "dtype.atype.btype.ctype" if factors else "dtype.ctype"
    syntax = f"wmma.mma.sync{{.aligned}}.alayout.blayout.shape.{spelled}{options} d, a, b, c"
    classes = {"dtype": sums, "atype": factors, "btype": factors, "ctype": sums}
    table.add(syntax, _multiply, pure=False, shape=shapes, **classes)


_add_product(_K16, "", "f16 f32")
_add_product(_K16, "bf16", "f32")
_add_product("m16n16k8", "tf32", "f32")
_add_product("m8n8k4", "f64", "f64", "{.rnd}")
_add_product(_K16, "s8 u8", "s32", "{.satfinite}")
_add_product("m8n8k32", "s4 u4", "s32", "{.satfinite}")
_add_product("m8n8k128", "b1", "s32", ".bitOp.popc")
