"""The video instructions. They have many thousands of forms, so a seeded sample is run.

The models follow the ISA. On sm_90 NVIDIA's compiler emulates the scalar instructions, and some
of that code does not: `vadd` into `d.h1`, for one, stores the upper half of the sum. Those kinds
of form are not recorded.
"""

import itertools
import operator
import random
from functools import partial

from instructions.cases import Case
from instructions.harness import suite
from instructions.integer_models import COMPARISONS, COUNT, clamp, extend, join, split
from instructions.operands import KINDS, Kind

PIXELS = Kind(
    "pixels",
    32,
    (*KINDS["u32"].edges, 0x80808080, 0x7F7F7F7F, 0x80008000, 0x7FFF7FFF),
    lambda rng: KINDS[rng.choice(("u32", "u16x2", "b8x4"))].random(rng),
)
COUNTS = Kind(
    "counts",
    32,
    COUNT.edges,
    lambda rng: join(rng.choices(range(40), k=4), 8) if rng.random() < 0.4 else rng.randrange(34),
)
ARITHMETIC = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": min,
    "vmax": max,
}
SECONDARY = {"add": operator.add, "min": min, "max": max}
PARTS = {"": (0, 32), "h0": (0, 16), "h1": (16, 16)} | {f"b{i}": (8 * i, 8) for i in range(4)}
TYPES = ("u32", "s32")


def dotted(*words):
    return ".".join(filter(None, words))


def part(word, selector, type):
    start, bits = PARTS[selector]
    return extend(word >> start, bits, type == "s32")


def scalar_model(operation, types, sat, ending, selectors, a, b, c=0):
    """`ending` is a secondary operation, the destination's selector, or nothing."""
    dtype, atype, btype = types
    result = operation(part(a, selectors[0], atype), part(b, selectors[1], btype))
    start, bits = PARTS.get(ending, (0, 32))
    if sat:
        result = clamp(result, bits, dtype == "s32")
    if ending in SECONDARY:
        return SECONDARY[ending](result, part(c, "", dtype))
    mask = (1 << bits) - 1 << start
    return result << start & mask | c & ~mask


def source_selectors(rng):
    """Whole words, parts of both, and each mixture."""
    first, second = (["", *rng.sample(list(PARTS)[1:], 1)] for _ in "ab")
    return itertools.product(first, second)


def scalar_cases(opcode, operation, types, sat, second=PIXELS):
    for ending in (*SECONDARY, *PARTS):
        op2, dsel = (ending, "") if ending in SECONDARY else ("", ending)
        recorded = ending not in ("h1", "min", "max") and not (sat and dsel)
        for asel, bsel in source_selectors(random.Random(opcode + ending)):
            operands = [dotted("%0", dsel), dotted("%1", asel), dotted("%2", bsel)]
            code = f"{dotted(opcode, op2)} {', '.join(operands)}{', %3' if ending else ''};"
            model = partial(scalar_model, operation, types, sat, ending, (asel, bsel))
            yield Case(code, "u32", [PIXELS, second, PIXELS], model, recorded=recorded)


def scalar_arithmetic():
    for name, *types, sat in itertools.product(ARITHMETIC, TYPES, TYPES, TYPES, ("", "sat")):
        yield from scalar_cases(dotted(name, *types, sat), ARITHMETIC[name], types, sat)


def shift(name, mode, a, b):
    count = min(b, 32) if mode == "clamp" else b % 32
    return extend(a << count, 34, True) if name == "vshl" else a >> count


def scalar_shifts():
    choices = ("vshl", "vshr"), TYPES, TYPES, ["u32"], ("", "sat"), ("clamp", "wrap")
    for name, *types, sat, mode in itertools.product(*choices):
        opcode = dotted(name, *types, sat, mode)
        yield from scalar_cases(opcode, partial(shift, name, mode), types, sat, COUNTS)


def scalar_comparisons():
    for *types, name in itertools.product(TYPES, TYPES, COMPARISONS):
        yield from scalar_cases(
            dotted("vset", *types, name), COMPARISONS[name], ("u32", *types), ""
        )


def multiply_add(types, po, sat, scale, signs, selectors, a, b, c):
    product = part(a, selectors[0], types[1]) * part(b, selectors[1], types[2])
    negate_product, negate_c = signs[0] != signs[1], bool(signs[2])
    signed = "s32" in types[1:] or negate_product or negate_c
    addend = extend(~c if negate_c else c, 32, signed)
    result = (-product if negate_product else product) + addend + bool(po or negate_c)
    result >>= int(scale.removeprefix("shr") or 0)
    return clamp(result, 32, signed) if sat else result


def multiply_adds():
    negations = itertools.product(("", "-"), repeat=3)
    variants = [("", signs) for signs in negations if signs[0] == signs[1] or not signs[2]]
    variants.append(("po", ("", "", "")))
    choices = TYPES, TYPES, TYPES, variants, ("", "sat"), ("", "shr7", "shr15")
    for *types, (po, signs), sat, scale in itertools.product(*choices):
        opcode = dotted("vmad", *types, po, sat, scale)
        for selectors in source_selectors(random.Random(opcode + ",".join(signs))):
            names = map(dotted, ("%1", "%2", "%3"), (*selectors, ""))
            code = f"{opcode} %0, {', '.join(map(operator.add, signs, names))};"
            model = partial(multiply_add, types, po, sat, scale, signs, selectors)
            # Its emulation takes every whole word as signed, which shows in the upper bits.
            has_unsigned_word = "s32" not in types[1:] or ("u32", "") in zip(
                types[1:], selectors, strict=True
            )
            recorded = not (has_unsigned_word and (sat or scale))
            yield Case(code, "u32", [PIXELS] * 3, model, recorded=recorded)


def average(a, b):
    """Halves round away from zero."""
    return (a + b + 1) // 2 if a + b >= 0 else -((1 - a - b) // 2)


def simd_model(operation, lanes, types, ending, selectors, a, b, c):
    bits = 32 // lanes
    mask, asel, bsel = ([int(digit) for digit in text[::-1]] for text in selectors)
    first, second = (split(a, bits, t == "s32") + split(b, bits, t == "s32") for t in types[1:])
    results = [int(operation(first[i], second[j])) for i, j in zip(asel, bsel, strict=True)]
    if ending == "add":
        return c + sum(results[i] for i in mask)
    if ending == "sat":
        results = [clamp(result, bits, types[0] == "s32") for result in results]
    return join((results[i] if i in mask else old for i, old in enumerate(split(c, bits))), bits)


def simd_cases(opcode, operation, lanes, types, ending):
    """With the default selectors, and with random ones."""
    rng, letter = random.Random(opcode), "h" if lanes == 2 else "b"
    low, high = ("10", "32") if lanes == 2 else ("3210", "7654")
    model = partial(simd_model, operation, lanes, types, ending)
    yield Case(opcode, "u32", [PIXELS] * 3, partial(model, (low, low, high)))
    for _ in range(2):
        mask = "".join(sorted(rng.sample(low, rng.randint(1, lanes)), reverse=True))
        selectors = [mask, *("".join(rng.choices(high + low, k=lanes)) for _ in "ab")]
        operands = (f"%{index}.{letter}{text}" for index, text in enumerate(selectors))
        code = f"{opcode} {', '.join(operands)}, %3;"
        yield Case(code, "u32", [PIXELS] * 3, partial(model, selectors))


def simd_arithmetic():
    operations = ARITHMETIC | {"vavrg": average}
    choices = operations, (2, 4), TYPES, TYPES, TYPES, ("", "sat", "add")
    for name, lanes, *types, ending in itertools.product(*choices):
        opcode = dotted(f"{name}{lanes}", *types, ending)
        yield from simd_cases(opcode, operations[name], lanes, types, ending)


def simd_comparisons():
    choices = (2, 4), TYPES, TYPES, COMPARISONS, ("", "add")
    for lanes, *types, name, ending in itertools.product(*choices):
        opcode = dotted(f"vset{lanes}", *types, name, ending)
        yield from simd_cases(opcode, COMPARISONS[name], lanes, ("u32", *types), ending)


OVERFLOWING = ("vmad.s32.u32.u32.sat %0, %1, %2, -%3", "vmad.s32.u32.u32.sat %0, -%1, %2,")
SAMPLES = {
    scalar_arithmetic: 120,
    scalar_shifts: 80,
    scalar_comparisons: 30,
    multiply_adds: 70,
    simd_arithmetic: 100,
    simd_comparisons: 30,
}
CASES = [case for forms, n in SAMPLES.items() for case in random.Random(0).sample([*forms()], n)]
# Here the product of two unsigned words is too large for a signed 64-bit sum.
CASES += [case for case in multiply_adds() if case.code.startswith(OVERFLOWING)]
TestForms = suite("video", CASES)
