"""Moves, constants, guards, addresses and special registers."""

from instructions.cases import Case
from instructions.harness import suite
from instructions.scratch import ROWS, joined, registers, scratch


def case(code, outputs, inputs, model, **options):
    return Case(code, outputs, inputs, model, rows=ROWS, **options)


def move(type):
    kind = type if type == "pred" else f"b{type[1:]}"
    return case(f"mov.{type}", kind, kind, lambda a: a)


def pack(bits, count):
    part = bits // count
    code = f"mov.b{bits} %0, {registers(1, count)};"
    return case(code, f"b{bits}", f"b{part} " * count, lambda *parts: joined(parts, part))


def unpack(bits, count):
    part = bits // count
    code = f"mov.b{bits} {registers(0, count)}, %{count};"
    return case(
        code, f"b{part} " * count, f"b{bits}", lambda a: [a >> part * i for i in range(count)]
    )


def constant(type, text, value):
    return case(f"mov.{type} %0, {text};", type, "pred", lambda _: value)


def in_space(space):
    tests = " ".join(f"isspacep.{s} %{i}, a;" for i, s in enumerate(("global", "shared", "local")))
    wanted = (space == "global", space == "shared", space == "local", False)
    code = f"{scratch(space, generic=True)} {tests} isspacep.const %3, a;"
    return case(code, "pred " * 4, "pred", lambda _: wanted)


def round_trip(space):
    code = f"st.u32 [a+4], %1; cvta.to.{space}.u64 a, a; ld.{space}.u32 %0, [a+4];"
    return case(f"{scratch(space, generic=True)} {code}", "u32", "u32", lambda a: a)


def lane_register(name, model):
    code = f"mov.u32 %0, %{name};"
    return case(code, "u32", "pred", lambda _: [model(lane) for lane in range(32)], warp=True)


def lanes_where(test):
    return lambda lane: sum(1 << other for other in range(32) if test(other, lane))


MOVES = [
    move(t)
    for t in ["pred", "b16", "u16", "s16", "b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64"]
]
MOVES += [form(*shape) for form in (pack, unpack) for shape in ((32, 2), (64, 2), (64, 4))]
MOVES += [
    case(
        ".reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, %1; mov.b32 %0, {b3, b2, b1, b0};",
        "b32",
        "b32",
        lambda a: int.from_bytes(a.to_bytes(4, "little"), "big"),
    ),
    case(
        ".reg .b128 q; mov.b128 q, {%2, %3}; mov.b128 {%1, %0}, q;",
        "b64 b64",
        "b64 b64",
        lambda a, b: (b, a),
    ),
    case("mov.b64 {_, %0}, %1;", "b32", "b64", lambda a: a >> 32),
    case("mov.b64 %0, {%1, 7};", "b64", "b32", lambda a: 7 << 32 | a),
    case(
        ".reg .v4 .b32 v; mov.v4.b32 v, {%2, 1, %3, 2}; mov.b32 v.g, v.z; mov.b32 v.b, v.x;"
        " mov.b32 %0, v.y; mov.b32 %1, v.z;",
        "b32 b32",
        "b32 b32",
        lambda a, b: (b, a),
    ),
    case(
        ".reg .v2 .b16 v; mov.b32 v, %1; mov.v2.b16 v, {v.y, v.x}; mov.b32 %0, v;",
        "b32",
        "b32",
        lambda a: a << 16 | a >> 16,
    ),
    case("mov.b32 %0, 5; @%1 mov.b32 %0, %2;", "b32", "pred b32", lambda p, a: a if p else 5),
    case("mov.b32 %0, 5; @!%1 mov.b32 %0, %2;", "b32", "pred b32", lambda p, a: 5 if p else a),
    case("mov.pred %0, %1; @%0 mov.pred %0, %2;", "pred", "pred pred", lambda p, q: p and q),
    case(
        ".reg .b32 t; mov.b32 t, %2; { .reg .b32 t; mov.b32 t, 1; mov.b32 %0, t; } mov.b32 %1, t;",
        "b32 b32",
        "b32",
        lambda a: (1, a),
    ),
]

CONSTANTS = [
    constant("u32", "0x1F", 31),
    constant("u32", "017", 15),
    constant("u32", "0b101U", 5),
    constant("u32", "WARP_SZ", 32),
    constant("s32", "2 + 3 * 4 - (1 << 2)", 10),
    constant("s32", "-7 / 2", -3),
    constant("u64", "-8U / 2", 2**63 - 4),
    constant("s64", "-7 % 5", (2**64 - 7) % 5),
    constant("s64", "-8 >> 1", -4),
    constant("u64", "(.u64)-8 >> 1", 2**63 - 4),
    constant("u64", "~0 >> 60", 15),
    constant("s64", "(.s64)0xfffffffffffffff0 >> 2", -4),
    constant("u32", "(-1 < 1) + 2 * (-1 < 1U)", 1),
    constant("u32", "6 & 3 | 8 ^ 1", 11),
    constant("u32", "(2 && 0) + 2 * (0 || 5) + 4 * !0 + 8 * (3 != 3)", 6),
    constant("u32", "1 > 2 ? 10 : 0 ? 20 : 30", 30),
    constant("u32", "(1.5 < 2.5)", 1),
    constant("pred", "2", 1),
    constant("f32", "0f3FC00000", 0x3FC00000),
    constant("f32", "0.1", 0x3DCCCCCD),
    constant("f32", "-.5e1", 0xC0A00000),
    constant("f32", "0d3FF8000000000000", 0x3FC00000),
    constant("f32", "1e39", 0x7F800000),
    constant("b32", "0F7FA00001", 0x7FA00001),
    constant("f64", "1.0 / 4.0 + 1.0", 0x3FF4000000000000),
    constant("f64", "-0.0", 1 << 63),
]

SPACES = ("global", "shared", "local")
ADDRESSES = [form(space) for form in (in_space, round_trip) for space in SPACES]
ADDRESSES += [
    case(
        ".const .u32 t[4] = {10, 20, 30, 40}; .reg .b64 a; cvta.const.u64 a, t+4; ld.u32 %0, [a];"
        " isspacep.const %1, a; cvta.to.const.u64 a, a; ld.const.u32 %2, [a+4];"
        " ld.const.u32 %3, t[3]; mov.u64 a, t[2]; ld.const.u32 %4, [a+-8];",
        "u32 pred u32 u32 u32",
        "pred",
        lambda _: (20, True, 30, 40, 10),
    )
]

SPECIAL_REGISTERS = [
    lane_register("laneid", lambda lane: lane),
    lane_register("lanemask_eq", lanes_where(lambda other, lane: other == lane)),
    lane_register("lanemask_lt", lanes_where(lambda other, lane: other < lane)),
    lane_register("lanemask_le", lanes_where(lambda other, lane: other <= lane)),
    lane_register("lanemask_gt", lanes_where(lambda other, lane: other > lane)),
    lane_register("lanemask_ge", lanes_where(lambda other, lane: other >= lane)),
    case("mov.u16 %0, %ntid.x; cvt.u32.u16 %1, %nctaid.x;", "u16 u32", "pred", lambda _: (64, 2)),
    case("mov.v4.u32 {%0, %1, %2, %3}, %ntid;", "u32 " * 4, "pred", lambda _: (64, 1, 1, 0)),
    case("mov.u32 %0, %dynamic_smem_size;", "u32", "pred", lambda _: 0),
    case("mov.u64 %0, %current_graph_exec;", "u64", "pred", lambda _: 0),
    *(
        case(
            f".reg .{type} x, y; mov.{type} x, %{low}; mov.{type} y, %{high};"
            f" setp.{test}.{type} %0, x, y;",
            "pred",
            "pred",
            lambda _: True,
        )
        for type, low, test, high in (
            ("u32", "smid", "lt", "nsmid"),
            ("u32", "warpid", "lt", "nwarpid"),
            ("u32", "dynamic_smem_size", "le", "total_smem_size"),
            ("u32", "clock_hi", "le", "clock_hi"),
            ("u64", "clock64", "le", "clock64"),
            ("u64", "globaltimer", "le", "globaltimer"),
            ("u64", "gridid", "eq", "gridid"),
        )
    ),
]

CASES = MOVES + CONSTANTS + ADDRESSES + SPECIAL_REGISTERS
TestForms = suite("moves", CASES)
