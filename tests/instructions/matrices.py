"""Where matrices lie in a warp's registers, and their exact products.

A layout maps a lane and the number of one of its elements to a row and a column.
"""

import itertools
import math
import re
from fractions import Fraction
from functools import cache

import numpy as np

from instructions import exact
from instructions.cases import WARP, Case
from instructions.operands import KINDS, Kind, one_of

BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
BITS |= {"tf32": 32, "f32": 32, "s32": 32, "f64": 64}


def dimensions(form):
    return map(int, re.search(r"m(\d+)n(\d+)k(\d+)", form).groups())


def types_of(form):
    return [word for word in form.split(".") if word in BITS]


def per_register(type):
    return max(1, 32 // BITS[type])


def left_layout(type, m):
    count, bands = per_register(type), m // 8

    def place(lane, i):
        register = i // count
        column = 4 * count * (register // bands) + lane % 4 * count + i % count
        return lane // 4 + 8 * (register % bands), column

    return place


def right_layout(type):
    count = per_register(type)
    return lambda lane, i: (4 * count * (i // count) + lane % 4 * count + i % count, lane // 4)


def sum_layout(lane, i):
    return lane // 4 + 8 * (i // 2), lane % 4 * 2 + i % 2


def number(bits, type):
    if type == "tf32":
        return exact.value(bits >> 13, type)
    if type in exact.LAYOUTS:
        return exact.value(bits, type)
    return bits - (bits >> BITS[type] - 1 << BITS[type]) if type[0] == "s" else bits


def elements(registers, lane, type):
    """The bits of each element that a lane holds."""
    bits = BITS[type]
    shifts = range(0, bits * per_register(type), bits)
    return [register[lane] >> shift & (1 << bits) - 1 for register in registers for shift in shifts]


def gather(registers, type, layout, lanes=range(WARP)):
    """A matrix, as a number for each place."""
    return {
        layout(lane, i): number(bits, type)
        for lane in lanes
        for i, bits in enumerate(elements(registers, lane, type))
    }


def scatter(bits_at, type, count):
    """`count` registers. `bits_at(lane, i)` gives an element."""
    each, bits = per_register(type), BITS[type]

    def register(lane, first):
        return sum(bits_at(lane, first + i) % (1 << bits) << bits * i for i in range(each))

    rows = [[register(lane, each * index) for lane in range(WARP)] for index in range(count)]
    return rows[0] if count == 1 else rows


def _fused(pairs, total, mode):
    for x, y in pairs:
        bits = exact.rounded(exact.add(exact.multiply(x, y), total, mode), "f64", mode)
        total = exact.value(bits, "f64")
    return bits


def dot(form, pairs, addend):
    """The bits of one element of the result. Floats are summed exactly, and rounded once."""
    words, type = form.split("."), types_of(form)[0]
    if type == "f64":
        return _fused(pairs, addend, exact.mode_of(words) or "rn")
    terms = [addend, *(x ^ y if "xor" in words else x * y for x, y in pairs)]
    if type == "s32":
        return max(-(2**31), min(sum(terms), 2**31 - 1)) if "satfinite" in words else sum(terms)
    finite = all(map(math.isfinite, terms))
    return exact.rounded(Fraction(math.fsum(terms)) if finite else sum(terms), type)


def product(form, left, right, sums):
    """The bits at each place of `sums`. Places that `left` lacks take no part."""
    rows = {}
    for (row, k), x in sorted(left.items()):
        rows.setdefault(row, []).append((k, x))
    return {
        (row, column): dot(form, [(x, right[k, column]) for k, x in rows[row]], addend)
        for (row, column), addend in sums.items()
    }


def registers_of(name, type, values):
    """A kind of register whose elements are drawn from `values`."""
    bits = [exact.rounded(float(x), type) << 13 * (type == "tf32") for x in values]
    element = Kind(name, BITS[type], draw=one_of(name, BITS[type], bits).draw)
    return Kind(name, max(32, BITS[type]), draw=_drawing(element, per_register(type)))


def _drawing(element, count):
    return lambda rng: sum(element.random(rng) << element.bits * i for i in range(count))


def _near_a_limit(rng):
    return rng.choice((0, 2**31)) + rng.randint(-1, 1) * rng.getrandbits(rng.randint(1, 18))


@cache
def exact_kind(type):
    """Operands whose products and sums no format rounds, apart from doubles."""
    if type == "f64":
        return Kind("doubles", 64, draw=KINDS["f64"].draw)
    if type == "s32":
        return Kind("sums", 32, draw=_near_a_limit)
    if type not in exact.LAYOUTS:
        return Kind("words", 32)
    values = (-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3)
    return registers_of(f"small {type}", type, range(-999, 999) if type == "f32" else values)


def braces(numbers, counts):
    """Operands such as "{%0, %1}", of `counts` registers each."""
    return ["{" + ", ".join(f"%{next(numbers)}" for _ in range(n)) + "}" for n in counts]


def product_case(form, counts, types, model, tail="", extra=(), kind_of=exact_kind, **options):
    """`counts` and `types` are those of D, A, B and C. `model` takes A, B, C and `extra`."""
    numbers = itertools.count()
    operands = braces(numbers, counts) + [f"%{next(numbers)}" for _ in extra]
    inputs = [kind_of(t) for t, n in zip(types[1:], counts[1:], strict=True) for _ in range(n)]
    ends = np.cumsum([0, *counts[1:]])

    def split(*registers):
        return model(*(registers[a:b] for a, b in itertools.pairwise(ends)), *registers[ends[-1] :])

    outputs = [{"f64": "f64", "f32": "f32"}.get(types[0], "b32")] * counts[0]
    code = f"{form} {', '.join(operands)}{tail};"
    return Case(code, outputs, [*inputs, *extra], split, rows=64, warp=True, **options)


def with_memory(code, outputs, inputs, model):
    """A case in which `area` is the shared address of 2 KiB that belong to the warp.

    They start as the first 16 inputs, and `generic` is their generic address. The model gets
    them as bytes, then the other inputs.
    """
    fill = braces(itertools.count(len(outputs)), [4] * 4)
    lines = [
        ".shared .align 128 .b8 memory[4096]; .reg .b32 area, own, lane, warp; .reg .b64 generic;",
        "mov.u32 area, memory; mov.u32 warp, %tid.x; shr.u32 warp, warp, 5; mov.u32 lane, %laneid;",
        "mad.lo.u32 area, warp, 2048, area; mad.lo.u32 own, lane, 16, area;",
        "cvt.u64.u32 generic, area; cvta.shared.u64 generic, generic;",
        *(f"st.shared.v4.b32 [own + {512 * i}], {words};" for i, words in enumerate(fill)),
        "bar.warp.sync -1;",
    ]

    def with_bytes(*registers):
        words = np.array(registers[:16], "<u4").reshape(4, 4, WARP).transpose(0, 2, 1)
        return model(np.ascontiguousarray(words).view(np.uint8).ravel(), *registers[16:])

    kinds = [exact_kind("b1")] * 16 + list(inputs)
    return Case(" ".join([*lines, code]), outputs, kinds, with_bytes, rows=64, warp=True)


def storing_case(code, inputs, model):
    """Like `with_memory`, with the memory as the result. The inputs start at %20.

    `model` changes the bytes in place. To keep the result short, its quarters are combined.
    """
    lines = [code, "bar.warp.sync -1; .reg .b32 w<4>; ld.shared.v4.b32 {%0, %1, %2, %3}, [own];"]
    for start in (512, 1024, 1536):
        lines.append(f"ld.shared.v4.b32 {{w0, w1, w2, w3}}, [own + {start}];")
        lines += [f"mad.lo.u32 %{i}, %{i}, 3, w{i};" for i in range(4)]

    def combined(memory, *registers):
        model(memory, *registers)
        quarters = memory.view("<u4").reshape(4, WARP, 4).astype(np.int64)
        return np.tensordot([27, 9, 3, 1], quarters, 1).T.tolist()

    return with_memory(" ".join(lines), ["b32"] * 4, inputs, combined)
