"""Shuffles, votes, matches and reductions, over whole warps and over groups of lanes."""

import functools
import math
import operator

from instructions import exact
from instructions.cases import Case
from instructions.harness import suite
from instructions.operands import Kind, one_of

LANES = range(32)
ROWS = 256
GROUP = one_of("group", 32, range(3))
FEW = {bits: one_of(f"few{bits}", bits, (0, 1, 1 << bits - 1, -1)) for bits in (32, 64)}
MOSTLY = one_of("mostly", 1, (1,) * 9 + (0,))
RARELY = one_of("rarely", 1, (0,) * 9 + (1,))
OFFSET = Kind("offset", 32, (0, 1, 31, 32, 33), lambda rng: rng.randrange(40))
CLAMP = Kind("clamp", 32, (0, 31, 0x181F, 0x1800, 0x101F), lambda rng: rng.getrandbits(14))


def mask(lanes):
    return sum(1 << lane for lane in lanes)


def shuffle_source(mode, lane, b, c):
    b, clamp, segment = b % 32, c % 32, (c >> 8) % 32
    first = lane & segment
    last = first | (clamp & ~segment)
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | (b & ~segment)}[
        mode
    ]
    in_range = source >= last if mode == "up" else source <= last
    return (source if in_range else lane), in_range


def shuffle(mode, b=None, c=None):
    """`b` and `c` are constants, or else differ from lane to lane."""

    def model(values, bs, cs):
        found = [
            shuffle_source(mode, lane, bs[lane] if b is None else b, cs[lane] if c is None else c)
            for lane in LANES
        ]
        return [values[source] for source, _ in found], [in_range for _, in_range in found]

    operands = f"{'%3' if b is None else b}, {'%4' if c is None else c}"
    code = f"shfl.sync.{mode}.b32 %0|%1, %2, {operands}, -1;"
    return Case(code, "b32 pred", ["b32", OFFSET, CLAMP], model, rows=ROWS, warp=True)


def collective(instruction, outputs, kind, result, target="sm_90"):
    """One case for a whole warp, and one for three groups that run it apart from each other.

    `result` takes a lane and the values of its group, by lane.
    """
    value, group = (f"%{len(outputs.split()) + index}" for index in range(2))
    instruction = instruction.replace("VALUE", value)

    def model(values, groups):
        results = [
            result(lane, {other: values[other] for other in LANES if groups[other] == groups[lane]})
            for lane in LANES
        ]
        return list(zip(*results, strict=True)) if " " in outputs else results

    steps = "".join(
        f" setp.eq.u32 p, {group}, {number}; vote.sync.ballot.b32 m, p, -1;"
        f" @!p bra past{number}; {instruction}, m; past{number}:"
        for number in range(3)
    )
    options = {"rows": ROWS, "warp": True, "target": target}
    return [
        Case(
            f"{instruction}, -1;",
            outputs,
            [kind, GROUP],
            lambda v, _: model(v, [0] * 32),
            **options,
        ),
        Case(f".reg .pred p; .reg .b32 m;{steps}", outputs, [kind, GROUP], model, **options),
    ]


def ballot(lane, votes):
    return mask(other for other, vote in votes.items() if vote)


def match_any(lane, values):
    return mask(other for other, value in values.items() if value == values[lane])


def match_all(lane, values):
    same = len(set(values.values())) == 1
    return mask(values) * same, same


def reduction(combine):
    return lambda lane, values: functools.reduce(combine, values.values())


def float_reduction(choose, modifiers):
    def result(lane, values):
        bits = [value & 0x7FFFFFFF if "abs" in modifiers else value for value in values.values()]
        numbers = [value for value in bits if not math.isnan(exact.value(value, "f32"))]
        if not numbers or ("NaN" in modifiers and numbers != bits):
            return 0x7FFFFFFF
        return choose(numbers, key=lambda value: (exact.value(value, "f32"), -(value >> 31)))

    spelling = f"redux.sync.{choose.__name__}{modifiers}.f32"
    return collective(f"{spelling} %0, VALUE", "f32", "f32", result, "sm_100a")[1]


SHUFFLES = [shuffle(mode) for mode in ("up", "down", "bfly", "idx")]
SHUFFLES += [shuffle("up", 3, 0), shuffle("down", 16, 31), shuffle("bfly", 5, 31)]
SHUFFLES += [shuffle("idx", 9, 0x181F), shuffle("idx", None, 31), shuffle("bfly", 8, 0x181F)]
SHUFFLES += [
    Case(  # a register that only one lane has written
        ".reg .pred p; .reg .b32 t, l; mov.u32 l, %laneid; setp.eq.u32 p, l, 0; @p mov.b32 t, %1;"
        " shfl.sync.idx.b32 %0, t, 0, 31, -1;",
        "b32",
        "b32",
        lambda values: [values[0]] * 32,
        rows=ROWS,
        warp=True,
    ),
    Case(  # the two halves meet in different instructions
        ".reg .pred p; .reg .b32 l; mov.u32 l, %laneid; setp.lt.u32 p, l, 16; @p bra low;"
        " shfl.sync.bfly.b32 %0, %1, 16, 31, -1; bra done;"
        " low: shfl.sync.bfly.b32 %0, %2, 16, 31, -1; done: bar.warp.sync -1;",
        "b32",
        "b32 b32",
        lambda high, low: high[16:] + low[:16],
        rows=ROWS,
        warp=True,
    ),
    Case(
        "bar.warp.sync -1; activemask.b32 %0;",
        "b32",
        "pred",
        lambda _: [-1] * 32,
        rows=ROWS,
        warp=True,
    ),
]

RARELY_DIFFERENT = one_of("rarely different", 64, (5,) * 30 + (5 + 2**32,))
COLLECTIVES = [
    ("vote.sync.ballot.b32 %0, VALUE", "b32", "pred", ballot),
    ("vote.ballot.sync.b32 %0, !VALUE", "b32", "pred", lambda lane, v: mask(v) ^ ballot(lane, v)),
    ("vote.sync.all.pred %0, VALUE", "pred", MOSTLY, lambda _, v: all(v.values())),
    ("vote.sync.any.pred %0, VALUE", "pred", RARELY, lambda _, v: any(v.values())),
    ("vote.sync.uni.pred %0, VALUE", "pred", MOSTLY, lambda _, v: len(set(v.values())) == 1),
    ("vote.sync.uni.pred %0, !VALUE", "pred", MOSTLY, lambda _, v: len(set(v.values())) == 1),
    ("match.any.sync.b32 %0, VALUE", "b32", FEW[32], match_any),
    ("match.any.sync.b64 %0, VALUE", "b32", FEW[64], match_any),
    ("match.all.sync.b64 %0|%1, VALUE", "b32 pred", RARELY_DIFFERENT, match_all),
    ("elect.sync %0|%1", "b32 pred", "pred", lambda lane, v: (min(v), lane == min(v))),
    ("redux.sync.add.s32 %0, VALUE", "s32", "s32", reduction(operator.add)),
    *(
        (f"redux.sync.{choose.__name__}.{type} %0, VALUE", type, type, reduction(choose))
        for choose in (min, max)
        for type in ("u32", "s32")
    ),
    (
        "redux.sync.and.b32 %0, VALUE",
        "b32",
        one_of("holes", 32, [~(1 << n) for n in LANES]),
        reduction(operator.and_),
    ),
    (
        "redux.sync.or.b32 %0, VALUE",
        "b32",
        one_of("bits", 32, [1 << n for n in LANES]),
        reduction(operator.or_),
    ),
    ("redux.sync.xor.b32 %0, VALUE", "b32", "b32", reduction(operator.xor)),
]

CASES = SHUFFLES + [case for row in COLLECTIVES for case in collective(*row)]
CASES += [float_reduction(choose, m) for choose in (min, max) for m in ("", ".NaN", ".abs")]
TestForms = suite("warp", CASES)
