"""Comparison of integers, and selection."""

import itertools
import operator
import struct
from dataclasses import replace
from functools import partial

from instructions.cases import Case
from instructions.harness import suite
from instructions.integer_models import COMPARISONS
from instructions.operands import KINDS

INTEGERS = [f"{letter}{bits}" for letter in "bus" for bits in (16, 32, 64)]
UNSIGNED_ONLY = {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
ALLOWED = {
    "b": {"eq": operator.eq, "ne": operator.ne},
    "u": COMPARISONS | UNSIGNED_ONLY,
    "s": COMPARISONS,
}
BOOLEAN = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
TRUE = {"u32": 0xFFFFFFFF, "s32": -1, "f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}
NEAR_ZERO = replace(KINDS["f32"], name="near zero", edges=(*KINDS["f32"].edges, 0x807FFFFF))


def combined(compare, boolean, negated, a, b, c):
    truth, c = compare(a, b), c ^ negated
    return boolean(truth, c), boolean(not truth, c)


def plain(type, name, compare, result):
    yield Case(f"setp.{name}.{type}", "pred", [type, type], compare)
    code = f"set.{name}.{result}.{type}"
    yield Case(code, result, [type, type], lambda a, b: TRUE[result] * compare(a, b))


def with_predicate(type, name, compare, result, boolean, sign):
    model = partial(combined, compare, BOOLEAN[boolean], sign == "!")
    inputs = [type, type, "pred"]
    yield Case(f"setp.{name}.{boolean}.{type} %0|%1, %2, %3, {sign}%4;", "pred pred", inputs, model)
    code = f"set.{name}.{boolean}.{result}.{type} %0, %1, %2, {sign}%3;"
    yield Case(code, result, inputs, lambda *values: TRUE[result] * model(*values)[0])


def comparisons():
    """Each comparison of each type, taking turns through the other modifiers."""
    results = itertools.cycle(TRUE)
    others = itertools.cycle(itertools.product(TRUE, BOOLEAN, ("", "!")))
    for type in INTEGERS:
        for name, compare in ALLOWED[type[0]].items():
            yield from plain(type, name, compare, next(results))
            if "32" in type:
                yield from with_predicate(type, name, compare, *next(others))


def by_float_sign(flush, a, b, c):
    (number,) = struct.unpack("<f", c.to_bytes(4, "little"))
    return a if number >= 0 or (flush and abs(number) < 2.0**-126) else b


def selections(type):
    yield Case(f"selp.{type}", type, [type, type, "pred"], lambda a, b, c: a if c else b)
    yield Case(f"slct.{type}.s32", type, [type, type, "s32"], lambda a, b, c: a if c >= 0 else b)
    for ftz in ("", ".ftz"):
        yield Case(
            f"slct{ftz}.{type}.f32", type, [type, type, NEAR_ZERO], partial(by_float_sign, ftz)
        )


CASES = [
    *comparisons(),
    *(case for type in (*INTEGERS, "f32", "f64") for case in selections(type)),
    Case("setp.lt.s32 %0|%1, %2, %3;", "pred pred", "s32 s32", lambda a, b: (a < b, a >= b)),
    Case("setp.lt.s32 _|%0, %1, %2;", "pred", "s32 s32", operator.ge),
    Case("setp.lt.s32 %0|_, %1, %2;", "pred", "s32 s32", operator.lt),
    Case(
        "mov.pred %1, %4; setp.lt.xor.s32 %0|%1, %2, %3, %1;",
        "pred pred",
        "s32 s32 pred",
        partial(combined, operator.lt, operator.xor, False),
    ),
    Case("setp.gt.u32 %0, %1, -2;", "pred", "u32", lambda a: a == 0xFFFFFFFF),
    Case("selp.s32 %0, -1, 7, %1;", "s32", "pred", lambda c: -1 if c else 7),
    Case("selp.b32 %0, %1, %2, !%3;", "b32", "b32 b32 pred", lambda a, b, c: b if c else a),
]
TestForms = suite("comparison", CASES)
