"""Bit counts, bit fields and byte permutations, modelled one bit or byte at a time."""

import itertools
import random
from functools import partial

from instructions.cases import Case
from instructions.harness import suite
from instructions.integer_models import COUNT, constant_case, extend, join, known_answer, split
from instructions.operands import KINDS, Kind, one_of

BASE = one_of("base", 32, range(32))
OFFSET = Kind(
    "offset",
    32,
    (0, 1, -1, 2, -2, 32, -32, 33, -33, 2**31 - 1, -(2**31)),
    lambda rng: rng.randint(-12, 12),
    signed=True,
)
FIELDS = [(0, 0), (0, 8), (5, 1), (8, 16), (24, 8), (24, 16), (0, 32), (32, 8), (40, 255), (64, 3)]

# The source of the bytes d.b3 to d.b0, for each value of c[1:0].
PERMUTE_MODES = {
    "f4e": "3210 4321 5432 6543",
    "b4e": "5670 6701 7012 0123",
    "rc8": "0000 1111 2222 3333",
    "ecl": "3210 3211 3222 3333",
    "ecr": "0000 1110 2210 3210",
    "rc16": "1010 3232 1010 3232",
}


def digits(value, bits):
    """The bits of `value`, lowest first."""
    return [value >> i & 1 for i in range(bits)]


def find_highest(bits, shift_amount, a):
    positions = [i for i, bit in enumerate(digits(a, bits)) if bit != (a < 0)]
    if not positions:
        return -1
    return bits - 1 - positions[-1] if shift_amount else positions[-1]


def find_nth(mask, base, offset):
    if offset == -(2**31):
        return None  # the ISA takes its absolute value, which overflows
    if base > 31:
        return -1
    searched = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    positions = [i for i in searched if mask >> i & 1]
    rank = max(abs(offset), 1)
    return positions[rank - 1] if rank <= len(positions) else -1


def field_bounds(bits, *bounds):
    """Values past 255, which the ISA excludes, do what they do on the recorded GPU."""
    return [bound % 256 if bits == 32 else bound for bound in bounds]


def extract(kind, a, start, length):
    start, length = field_bounds(kind.bits, start, length)
    source = digits(a, kind.bits)
    sign = source[min(start + length, kind.bits) - 1] if kind.signed and length else 0
    return join((source[start : start + length] + [sign] * kind.bits)[: kind.bits], 1)


def insert(bits, a, b, start, length):
    start, length = field_bounds(bits, start, length)
    result = digits(b, bits)
    for i in range(min(length, bits - start)):
        result[start + i] = a >> i & 1
    return join(result, 1)


def limit(mode, count):
    return min(count, 32) if mode == "clamp" else count % 32


def extend_low(mode, signed, a, count):
    return extend(a, limit(mode, count), signed) if limit(mode, count) else 0


def bit_mask(mode, start, length):
    return sum(1 << (limit(mode, start) + i) for i in range(limit(mode, length)))


def permute(a, b, c):
    source = split(a, 8) + split(b, 8)
    return join((source[d] if d < 8 else 255 * (source[d - 8] > 127) for d in split(c, 4)[:4]), 8)


def permute_in_mode(mode, a, b, c):
    source = split(a, 8) + split(b, 8)
    return join((source[int(d)] for d in PERMUTE_MODES[mode].split()[c % 4][::-1]), 8)


def counts(bits):
    type = f"b{bits}"
    yield Case(f"popc.{type}", "u32", type, int.bit_count)
    yield Case(f"clz.{type}", "u32", type, lambda a: bits - a.bit_length())
    yield Case(f"brev.{type}", type, type, lambda a: join(digits(a, bits)[::-1], 1))
    for letter, mode in itertools.product("us", ("", ".shiftamt")):
        type = f"{letter}{bits}"
        yield Case(f"bfind{mode}.{type}", "u32", type, partial(find_highest, bits, mode))


def bit_fields(bits):
    forms = [(f"bfe.{t}", [t], partial(extract, KINDS[t])) for t in (f"u{bits}", f"s{bits}")]
    forms.append((f"bfi.b{bits}", [f"b{bits}"] * 2, partial(insert, bits)))
    for opcode, sources, model in forms:
        yield Case(opcode, sources[0], [*sources, COUNT, COUNT], model)
        for bounds in FIELDS:
            # NVIDIA's compiler makes this -1 even if the source is positive.
            recorded = not (opcode == "bfe.s32" and bounds[0] >= 32)
            yield constant_case(opcode, sources[0], sources, bounds, model, recorded=recorded)


def masks(mode):
    yield Case(f"bmsk.{mode}.b32", "b32", [COUNT, COUNT], partial(bit_mask, mode))
    for length in (0, 5, 32):
        yield constant_case(f"bmsk.{mode}.b32", "b32", [COUNT], [length], partial(bit_mask, mode))
    for type in ("u32", "s32"):
        opcode, model = f"szext.{mode}.{type}", partial(extend_low, mode, type == "s32")
        yield Case(opcode, type, [type, COUNT], model)
        for count in (0, 9, 32, 41):
            yield constant_case(opcode, type, [type], [count], model)


def permutations():
    sources = ["b8x4", "b8x4"]
    yield Case("prmt.b32", "b32", [*sources, Kind("selector", 32, (0, 0x3210, 0xFFFF))], permute)
    common = [0x3210, 0x7654, 0x0123, 0x4567, 0x5410, 0x7632, 0x4321, 0x8880, 0xBB32, 0x17770]
    for selector in common + random.Random(1).sample(range(1 << 16), 30):
        yield constant_case("prmt.b32", "b32", sources, [selector], permute)
    for mode in PERMUTE_MODES:
        model = partial(permute_in_mode, mode)
        yield Case(f"prmt.b32.{mode}", "b32", [*sources, "b32"], model)
        for selector in (0, 1, 2, 7):
            yield constant_case(f"prmt.b32.{mode}", "b32", sources, [selector], model)


CASES = [
    *(case for bits in (32, 64) for case in (*counts(bits), *bit_fields(bits))),
    *masks("clamp"),
    *masks("wrap"),
    *permutations(),
    Case("fns.b32", "b32", ["b32", BASE, OFFSET], find_nth),
    Case("fns.b32", "b32", ["b32", COUNT, OFFSET], find_nth),
    *(constant_case("fns.b32", "b32", ["b32", BASE], [n], find_nth) for n in (0, 1, -1, 3)),
    known_answer("bfe.u32 %0, -1, 32, 8;", "u32", 0),
    known_answer("bfe.s32 %0, 0x80000000, 32, 8;", "s32", -1),
    known_answer("clz.b64 %0, 0;", "u32", 64),
    known_answer("popc.b64 %0, -1;", "u32", 64),
    known_answer("bfind.shiftamt.u32 %0, 0;", "u32", 0xFFFFFFFF),
]
TestForms = suite("bits", CASES)
