"""Integer arithmetic and carry chains, against Python's exact integers."""

import itertools
import operator
from functools import partial

from instructions.cases import Case
from instructions.harness import suite
from instructions.integer_models import (
    clamp,
    constant_case,
    extend,
    join,
    known_answer,
    quotient,
    remainder,
    split,
)
from instructions.operands import KINDS

TYPES = ("u16", "u32", "u64", "s16", "s32", "s64")


def uniform(opcode, type, count, model):
    """A case whose result and `count` sources all have one type."""
    return Case(f"{opcode}.{type}", type, [type] * count, model)


def product(dropped, a, b, c=0):
    return (a * b >> dropped) + c


def product24(signed, dropped, a, b, c=0):
    return (extend(a, 24, signed) * extend(b, 24, signed) >> dropped) + c


def saturated(model):
    return lambda *operands: clamp(model(*operands), 32, True)


def rectified(model):
    return lambda a, b: max(model(a, b), 0)


def on_halves(model, signed):
    return lambda a, b: join(map(model, split(a, 16, signed), split(b, 16, signed)), 16)


def dot_product(a_bits, a_signed, b_signed, first, a, b, c):
    return c + sum(map(operator.mul, split(a, a_bits, a_signed), split(b, 8, b_signed)[first:]))


def arithmetic(type):
    bits = KINDS[type].bits
    binary = {"add": operator.add, "sub": operator.sub, "min": min, "max": max}
    for opcode, model in {**binary, "div": quotient, "rem": remainder}.items():
        yield uniform(opcode, type, 2, model)
    yield uniform("sad", type, 3, lambda a, b, c: c + abs(a - b))
    for mode, dropped in (("lo", 0), ("hi", bits)):
        yield uniform(f"mul.{mode}", type, 2, partial(product, dropped))
        yield uniform(f"mad.{mode}", type, 3, partial(product, dropped))
    if bits < 64:
        wide = f"{type[0]}{2 * bits}"
        yield Case(f"mul.wide.{type}", wide, [type, type], partial(product, 0))
        yield Case(f"mad.wide.{type}", wide, [type, type, wide], partial(product, 0))
    if KINDS[type].signed:
        yield uniform("abs", type, 1, abs)
        yield uniform("neg", type, 1, operator.neg)


def with_constants(type):
    kind = KINDS[type]
    models = {"div": quotient, "rem": remainder, "mul.hi": partial(product, kind.bits)}
    for (opcode, model), number in itertools.product(models.items(), (1, 7, 16, -1, -10)):
        yield constant_case(f"{opcode}.{type}", type, [type], [kind.wrap(number)], model)


def special_forms():
    yield uniform("add.sat", "s32", 2, saturated(operator.add))
    yield uniform("sub.sat", "s32", 2, saturated(operator.sub))
    yield uniform("mad.hi.sat", "s32", 3, saturated(partial(product, 32)))
    yield uniform("mad24.hi.sat", "s32", 3, saturated(partial(product24, True, 16)))
    for type, (mode, dropped) in itertools.product(("u32", "s32"), (("lo", 0), ("hi", 16))):
        model = partial(product24, type == "s32", dropped)
        yield uniform(f"mul24.{mode}", type, 2, model)
        yield uniform(f"mad24.{mode}", type, 3, model)
    for opcode, model in {"add": operator.add, "min": min, "max": max}.items():
        yield uniform(opcode, "u16x2", 2, on_halves(model, False))
        yield uniform(opcode, "s16x2", 2, on_halves(model, True))
        if opcode != "add":
            yield uniform(f"{opcode}.relu", "s32", 2, rectified(model))
            yield uniform(f"{opcode}.relu", "s16x2", 2, on_halves(rectified(model), True))
    shapes = {"dp4a": (8, 0), "dp2a.lo": (16, 0), "dp2a.hi": (16, 2)}
    for (opcode, (bits, first)), a, b in itertools.product(shapes.items(), "us", "us"):
        model = partial(dot_product, bits, a == "s", b == "s", first)
        yield Case(f"{opcode}.{a}32.{b}32", "u32", "b8x4 b8x4 u32", model)


def carry_step(opcode, bits, flag, *operands):
    """The result of one instruction, and the carry flag after it.

    The flag is that of an adder, so after a subtraction it is the opposite of the borrow. The
    ISA says otherwise, but that shows only in a chain that mixes sums and differences.
    """
    name, *modifiers = opcode.split(".")
    if name.startswith("mad"):
        operands = (product(bits * ("hi" in modifiers), *operands[:2]), operands[2])
    a, b = (x % (1 << bits) for x in operands)
    if name.startswith("sub"):
        total = a - b - (name == "subc" and not flag)
        carry = total >= 0
    else:
        total = a + b + (name.endswith("c") and flag)
        carry = total >> bits
    return total, carry if "cc" in modifiers else flag


def carry_chain(type, first, second):
    """Two instructions, and a third that reads the flag."""
    bits = KINDS[type].bits
    extra = 1 if second.startswith("mad") else 0
    last = "subc" if second.startswith("sub") else "addc"
    code = f"{first}.{type} %0, %3, %4{', %5' * first.startswith('mad')};"
    code += f" {second}.{type} %1, %5, %6{', %3' * extra}; {last}.{type} %2, 0, 0;"

    def model(a, b, c, d):
        low, flag = carry_step(first, bits, None, *(a, b, c)[: 2 + first.startswith("mad")])
        high, flag = carry_step(second, bits, flag, *(c, d, a)[: 2 + extra])
        return low, high, carry_step(last, bits, flag, 0, 0)[0]

    return Case(code, [type] * 3, [type] * 4, model)


CHAINS = [
    *itertools.product(["add.cc"], ["addc", "addc.cc", "madc.lo", "madc.lo.cc", "madc.hi"]),
    *itertools.product(["sub.cc"], ["subc", "subc.cc"]),
    ("mad.lo.cc", "madc.hi.cc"),
    ("mad.hi.cc", "addc.cc"),
    ("add.cc", "subc.cc"),
    ("sub.cc", "addc.cc"),
]


def long_arithmetic():
    """Whole chains, against the arithmetic that they stand for."""
    yield Case(
        "mul.lo.u32 %0, %4, %6; mul.hi.u32 %1, %4, %6; mad.lo.cc.u32 %1, %5, %6, %1;"
        " madc.hi.u32 %2, %5, %6, 0; mad.lo.cc.u32 %1, %4, %7, %1; madc.hi.cc.u32 %2, %4, %7, %2;"
        " addc.u32 %3, 0, 0; mad.lo.cc.u32 %2, %5, %7, %2; madc.hi.u32 %3, %5, %7, %3;",
        ["u32"] * 4,
        ["u32"] * 4,
        lambda *x: tuple(join(x[:2], 32) * join(x[2:], 32) >> 32 * i for i in range(4)),
    )
    for name, model in {"add": operator.add, "sub": operator.sub}.items():
        yield Case(
            f"{name}.cc.u64 %0, %3, %6; {name}c.cc.u64 %1, %4, %7; {name}c.u64 %2, %5, %8;",
            ["u64"] * 3,
            ["u64"] * 6,
            lambda *x, f=model: tuple(
                f(join(x[:3], 64), join(x[3:], 64)) >> i for i in (0, 64, 128)
            ),
        )


def carry_is_state_of_the_thread():
    def model(a, b, taken):
        return (a + b if taken else 2 * a) >> 32

    first, last = "add.cc.u32 %0, %1, %1;", "addc.u32 %0, 0, 0;"
    for middle in ("@%3 add.cc.u32 %0, %1, %2;", "@!%3 bra SKIP; add.cc.u32 %0, %1, %2; SKIP:"):
        yield Case(f"{first} {middle} {last}", "u32", "u32 u32 pred", model)


CASES = [
    *(case for type in TYPES for case in (*arithmetic(type), *with_constants(type))),
    *special_forms(),
    *(carry_chain(type, *chain) for type in ("u32", "s32", "u64", "s64") for chain in CHAINS),
    *long_arithmetic(),
    *carry_is_state_of_the_thread(),
    known_answer("div.u32 %0, 5, 0;", "u32", 0xFFFFFFFF),
    known_answer("rem.u32 %0, 5, 0;", "u32", 0xFFFFFFFF),
    known_answer("div.s32 %0, -2147483648, -1;", "u32", 0x80000000),
    known_answer("rem.s32 %0, -2147483648, -1;", "u32", 0),
]
TestForms = suite("integer", CASES)
