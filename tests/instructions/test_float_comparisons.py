"""`set` and `setp` of floating-point numbers."""

import math
import operator

from instructions.cases import Case
from instructions.exact import elements, packed, rounded, spellings, value
from instructions.harness import suite

RELATIONS = "eq ne lt le gt ge equ neu ltu leu gtu geu num nan"
BOOLEANS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def holds(relation, x, y):
    if math.isnan(x) or math.isnan(y):
        return relation == "nan" or relation.endswith("u")
    return relation == "num" or (relation != "nan" and getattr(operator, relation[:2])(x, y))


def truths(words, a, b):
    """The relation for each pair of elements."""
    type, ftz = words[-1], "ftz" in words
    xs, ys = ([value(x, type.removesuffix("x2"), ftz) for x in elements(z, type)] for z in (a, b))
    return [holds(words[1], x, y) for x, y in zip(xs, ys, strict=True)]


def joined(words, results, c):
    """The cases negate their predicate operand."""
    return [BOOLEANS[words[2]](t, not c) for t in results] if words[2] in BOOLEANS else results


def setp_case(form):
    words = form.split(".")
    type = words[-1]
    count = 2 if "x2" in type or (words[2] in BOOLEANS and "16" not in type) else 1

    def model(a, b, c):
        results = truths(words, a, b)
        results = joined(words, [*results, not results[0]][:count], c)
        return results if count == 2 else results[0]

    code = f"{form} {'%0|%1' if count == 2 else '%0'}, %{count}, %{count + 1}"
    code += f", !%{count + 2};" if words[2] in BOOLEANS else ";"
    return Case(code, ["pred"] * count, [type, type, "pred"], model, rows=1024)


def set_case(form):
    words = form.split(".")
    result, type = words[-2:]
    width = 16 if "x2" in type or "16" in result else 32
    true = (1 << width) - 1 if result[0] in "us" else rounded(1.0, result.removesuffix("x2"))

    def model(a, b, c):
        return packed((true * truth for truth in joined(words, truths(words, a, b), c)), width)

    code = f"{form} %0, %1, %2" + (", !%3;" if words[2] in BOOLEANS else ";")
    return Case(code, result, [type, type, "pred"], model, rows=1024)


SETP_FORMS = [
    *spellings("setp", RELATIONS, "f32 f64 f16"),
    *spellings("setp", "eq ltu ge nan", "ftz.f32 ftz.f16 bf16 f16x2 bf16x2"),
    *spellings("setp", "lt.and neu.or ge.xor", "f32 f64 f16 bf16 ftz.f16x2 bf16x2"),
]
SET_FORMS = [
    *spellings("set", "le gtu.xor", "u32 s32 f32 f16 bf16", "f32 f64"),
    *spellings("set", "ne ltu.and", "u16 s16 u32 s32 bf16", "f16 bf16"),
    *spellings("set", "gt equ.or", "u32.f16x2 s32.bf16x2 f16x2.f16x2 bf16x2.bf16x2 f16.f16"),
    *spellings("set.eq.ftz", "u32.f32 f32.f32 f16.f32 u16.f16 f16.f16 f16x2.f16x2"),
]
CASES = [*map(setp_case, SETP_FORMS), *map(set_case, SET_FORMS)]
TestForms = suite("float_comparisons", CASES)
