"""Logic and shifts."""

import itertools
import operator
from functools import partial

from instructions.cases import Case
from instructions.harness import suite
from instructions.integer_models import COUNT, constant_case, known_answer
from instructions.operands import KINDS

BITS = ("b16", "b32", "b64")


def bitwise(type):
    for opcode, model in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        yield Case(f"{opcode}.{type}", type, [type, type], model)
    yield Case(f"not.{type}", type, type, operator.invert)
    if type != "pred":
        yield Case(f"cnot.{type}", type, type, operator.not_)


def look_up(a, b, c, table):
    result = 0
    for index, literals in enumerate(itertools.product((~a, a), (~b, b), (~c, c))):
        if table >> index & 1:
            result |= literals[0] & literals[1] & literals[2]
    return result & 0xFFFFFFFF


def look_up_and_test(boolean, table, a, b, c, q):
    result = look_up(a, b, c, table)
    return result, boolean(result != 0, q)


def look_ups():
    for table in range(256):
        yield constant_case("lop3.b32", "b32", ["b32"] * 3, [table], look_up)
    for name, boolean in {"and": operator.and_, "or": operator.or_}.items():
        model = partial(look_up_and_test, boolean, 0x80)
        code = f"lop3.{name}.b32 %0|%1, %2, %3, %4, 0x80, %5;"
        yield Case(code, "b32 pred", "b32 b32 b32 pred", model)
        code = f"lop3.{name}.b32 _|%0, %1, %2, %3, 0x80, %4;"
        yield Case(code, "pred", "b32 b32 b32 pred", lambda *x, model=model: model(*x)[1])


def shift(opcode, bits, a, count):
    return a << min(count, bits) if opcode == "shl" else a >> min(count, bits)


def shifts():
    forms = [("shl", type) for type in BITS]
    forms += [("shr", letter + type[1:]) for letter in "bus" for type in BITS]
    for opcode, type in forms:
        bits = KINDS[type].bits
        model = partial(shift, opcode, bits)
        yield Case(f"{opcode}.{type}", type, [type, COUNT], model)
        for count in (0, 3, bits - 1, bits, 0x10001):
            # With a 16-bit type, NVIDIA's compiler drops the upper half of a constant count.
            recorded = bits > 16 or count <= 0xFFFF
            yield constant_case(f"{opcode}.{type}", type, [type], [count], model, recorded=recorded)


def funnel_shift(direction, mode, a, b, c):
    count = min(c, 32) if mode == "clamp" else c % 32
    pair = b << 32 | a
    return pair << count >> 32 if direction == "l" else pair >> count


def funnel_shifts():
    for direction, mode in itertools.product("lr", ("clamp", "wrap")):
        opcode, model = f"shf.{direction}.{mode}.b32", partial(funnel_shift, direction, mode)
        yield Case(opcode, "b32", ["b32", "b32", COUNT], model)
        for count in (0, 7, 32, 33):
            yield constant_case(opcode, "b32", ["b32", "b32"], [count], model)


CASES = [
    *(case for type in ("pred", *BITS) for case in bitwise(type)),
    *look_ups(),
    *shifts(),
    *funnel_shifts(),
    Case("and.pred %0, !%1, %2;", "pred", "pred pred", lambda a, b: b and not a),
    known_answer("shl.b32 %0, 1, 32;", "b32", 0),
    known_answer("shr.s32 %0, -8, 40;", "s32", -1),
    known_answer("shf.l.wrap.b32 %0, 1, 2, 33;", "b32", 4),
    known_answer("shf.l.clamp.b32 %0, 1, 2, 33;", "b32", 1),
]
TestForms = suite("logic", CASES)
