"""wmma, with the fragments that NVIDIA's GPUs use on sm_80 and sm_90."""

import itertools

import numpy as np

from instructions import matrices
from instructions.harness import suite
from instructions.matrices import BITS, dimensions, gather, per_register, scatter

# The first row of the part of a factor that each register holds, and its step along K.
# They are listed for factors of one step and of two.
TALL = {
    1: [(0, 0), (8, 0), (16, 0), (24, 0)],
    2: [(0, 0), (8, 0), (0, 1), (8, 1), (16, 0), (24, 0), (16, 1), (24, 1)],
}
FLAT = {1: [(0, 0), (8, 0)], 2: [(0, 0), (0, 1), (8, 0), (8, 1)]}


def layout(matrix, shape, type):
    """A layout, and how many elements of a lane are distinct."""
    m, n, k = dimensions(shape)
    count = per_register(type)
    if matrix == "c":
        corners = [(0, 0), (8, 0), (0, 8), (8, 8)] if m == n else TALL[1]

        def of_sums(lane, i):
            top, left = corners[i // 2]
            place = top + lane // 4, left + lane % 4 * 2 + i % 2
            return place[::-1] if m < n else place

        return of_sums, m * n // 32
    length = m if matrix == "a" else n
    is_tall = length == 32 or (length == 16 and matrix == "a")
    corners = (TALL if is_tall else FLAT)[k // (4 * count)]

    def of_factor(lane, i):
        top, step = corners[i // count]
        place = top + lane // 4, (4 * step + lane % 4) * count + i % count
        return place if matrix == "a" else place[::-1]

    return of_factor, length * k // 32


def register_count(matrix, shape, type):
    if type == "f16" and matrix != "c":
        return 8
    return layout(matrix, shape, type)[1] // per_register(type)


def _addressing(matrix, shape, type, order, space, padded):
    """The operands before and after the fragment, and each element's first bit in memory."""
    (m, n, k), (place, distinct) = dimensions(shape), layout(matrix, shape, type)
    rows, columns = {"a": (m, k), "b": (k, n), "c": (m, n)}[matrix]
    stride = (columns if order == "row" else rows) + padded * 128 // BITS[type]

    def first_bit(lane, i):
        row, column = place(lane, i % distinct)
        return (row * stride + column if order == "row" else column * stride + row) * BITS[type]

    return "[area]" if space else "[generic]", f", {stride}" * padded, first_bit


def load(matrix, shape, type, order, space, padded):
    count = register_count(matrix, shape, type)
    address, stride, first_bit = _addressing(matrix, shape, type, order, space, padded)
    [fragment] = matrices.braces(itertools.count(), [count])
    code = f"wmma.load.{matrix}.sync.aligned.{order}.{shape}{space}.{type}"

    def model(memory):
        bits = int.from_bytes(memory.tobytes(), "little")
        loaded = scatter(lambda lane, i: bits >> first_bit(lane, i), type, count)
        return ([loaded] if count == 1 else loaded) + [[None] * 32] * spare

    spare = max(0, 4 - count)  # unused results, so that a batch's cases fit in shared memory
    outputs = [f"b{max(32, BITS[type])}"] * (count + spare)
    return matrices.with_memory(f"{code} {fragment}, {address}{stride};", outputs, [], model)


def store(matrix, shape, type, order, space, padded):
    count, size = register_count(matrix, shape, type), BITS[type] // 8
    address, stride, first_bit = _addressing(matrix, shape, type, order, space, padded)
    [fragment] = matrices.braces(itertools.count(20), [count])
    code = f"wmma.store.d.sync.aligned.{order}.{shape}{space}.{type}"

    def model(memory, *registers):
        for lane in range(32):
            for i, bits in enumerate(matrices.elements(registers, lane, type)):
                memory.view(f"<u{size}")[first_bit(lane, i) // BITS[type]] = np.uint64(bits)

    inputs = [matrices.exact_kind("f64" if type == "f64" else "b1")] * count
    return matrices.storing_case(f"{code} {address}, {fragment}{stride};", inputs, model)


def multiply(shape, spelled, orders="row.col", prefix=""):
    form = f"wmma.mma{prefix}.sync.aligned.{orders}.{shape}.{spelled}"
    types = matrices.types_of(form)
    types = types if len(types) == 4 else [types[0], "f16", "f16", types[1]]
    operands = list(zip("cabc", types, strict=True))
    counts = [register_count(matrix, shape, type) for matrix, type in operands]

    def read(registers, matrix, type):
        place, distinct = layout(matrix, shape, type)
        return gather(registers[: distinct // per_register(type)], type, place)

    def model(*fragments):
        factors = (read(x, *operand) for x, operand in zip(fragments, operands[1:], strict=True))
        sums, (place, _) = matrices.product(form, *factors), layout("c", shape, types[0])
        return scatter(lambda lane, i: sums[place(lane, i)], types[0], counts[0])

    return matrices.product_case(form, counts, types, model)


def _moves(move, matrices, shapes, types, orders="row col"):
    """Both orders of each, and by turns shared and generic, with and without a stride."""
    forms = itertools.product(matrices, shapes.split(), types.split(), orders.split())
    spaces, paddings = itertools.cycle((".shared", "", "")), itertools.cycle((1, 0, 0, 1, 1))
    return [move(*form, next(spaces), next(paddings)) for form in forms]


K16 = "m16n16k16 m32n8k16 m8n32k16"
SUMS = [(K16, "f16 f32"), ("m16n16k16 m8n8k32", "s32"), ("m16n16k8", "f32"), ("m8n8k4", "f64")]

CASES = [
    *_moves(load, "ab", K16, "f16 s8"),
    *_moves(load, "ab", "m32n8k16", "bf16"),
    *_moves(load, "ab", "m16n16k8", "tf32"),
    *_moves(load, "ab", "m8n8k4", "f64"),
    *_moves(load, "a", "m8n8k32", "s4 u4", "row"),
    *_moves(load, "b", "m8n8k32", "u4", "col"),
    *_moves(load, "a", "m8n8k128", "b1", "row"),
    *_moves(load, "b", "m8n8k128", "b1", "col"),
    *(case for move in (load, store) for sums in SUMS for case in _moves(move, "c", *sums)),
    *(
        multiply(shape, types, orders)
        for shape, orders in zip(K16.split(), ("row.col", "col.row", "row.row"), strict=True)
        for types in ("f32.f32", "f16.f16", "f32.bf16.bf16.f32", "s32.s8.s8.s32")
    ),
    multiply("m16n16k16", "f32.f16"),
    multiply("m16n16k16", "f16.f32", "col.col"),
    multiply("m16n16k16", "s32.u8.u8.s32.satfinite"),
    multiply("m16n16k8", "f32.tf32.tf32.f32"),
    multiply("m8n8k4", "f64.f64.f64.f64"),
    multiply("m8n8k4", "rm.f64.f64.f64.f64", "col.row"),
    multiply("m8n8k32", "s32.s4.s4.s32"),
    multiply("m8n8k32", "s32.u4.u4.s32.satfinite"),
    multiply("m8n8k128", "s32.b1.b1.s32", prefix=".xor.popc"),
    multiply("m8n8k128", "s32.b1.b1.s32", prefix=".and.popc"),
]
TestForms = suite("wmma", CASES)
