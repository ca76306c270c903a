"""Instructions that exchange values between the lanes of a warp."""

from softwarp.ir import builtins
from softwarp.ir.model import Constant, Value, constant
from softwarp.ir.types import I1, I32, I64, VOID
from softwarp.ptx.operation import Operation
from softwarp.ptx.table import Table

table = Table("Warp operations", pure=False)

_LAST_LANE = builtins.WARP_SIZE - 1
_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000


def _members(op: Operation) -> Value:
    """The forms from before sm_70 have no mask, and work on the lanes that are there."""
    if "membermask" in op.operands:
        return op.read("membermask", "b32")
    return op.builder.call(builtins.ACTIVE_MASK, I32)


def _ballot(op: Operation, members: Value, vote: Value) -> Value:
    return op.builder.call(builtins.BALLOT, I32, members, vote)


@table.row("activemask.b32 d")
def _active_mask(op: Operation) -> None:
    op.write("d", op.builder.call(builtins.ACTIVE_MASK, I32))


@table.row("bar.warp.sync membermask")
def _synchronize(op: Operation) -> None:
    op.builder.call(builtins.WARP_SYNC, VOID, _members(op))


@table.row(
    "shfl.sync.mode.b32 d{|p}, a, b, c, membermask",
    "shfl.mode.b32 d{|p}, a, b, c",
    mode="up down bfly idx",
)
def _shuffle(op: Operation) -> None:
    builder, mode = op.builder, op["mode"]
    value, b, c = op.read_all("a b c", "b32")
    lane, b = builder.call(builtins.LANE_INDEX, I32), builder.and_(b, _LAST_LANE)
    segment = builder.and_(builder.lshr(c, 8), _LAST_LANE)
    within = builder.xor(segment, _LAST_LANE)
    first = builder.and_(lane, segment)
    bound = builder.or_(first, builder.and_(c, within))
    if mode == "idx":
        source = builder.or_(first, builder.and_(b, within))
    else:
        source = builder.binary({"up": "sub", "down": "add", "bfly": "xor"}[mode], lane, b)
    if mode in ("idx", "bfly") and _is(bound, _LAST_LANE):
        in_range: Value = constant(I1, 1)
    else:
        in_range = builder.icmp("sge" if mode == "up" else "sle", source, bound)
    source = builder.select(in_range, source, lane)
    op.write("d", builder.call(builtins.SHUFFLE, I32, _members(op), value, source))
    op.write("p", in_range)


def _is(value: Value, bits: int) -> bool:
    return isinstance(value, Constant) and value.bits == bits


@table.row("vote.sync.ballot.b32 d, {!}a, membermask", "vote.ballot.b32 d, {!}a")
def _vote_ballot(op: Operation) -> None:
    op.write("d", _ballot(op, _members(op), op.read("a", "pred")))


@table.row("vote.sync.mode.pred d, {!}a, membermask", "vote.mode.pred d, {!}a", mode="all any uni")
def _vote(op: Operation) -> None:
    builder, members, vote = op.builder, _members(op), op.read("a", "pred")
    if op["mode"] == "any":
        result = builder.icmp("ne", _ballot(op, members, vote), 0)
    else:
        result = builder.icmp("eq", _ballot(op, members, builder.not_(vote)), 0)
    if op["mode"] == "uni":
        result = builder.or_(result, builder.icmp("eq", _ballot(op, members, vote), 0))
    op.write("d", result)


@table.row(
    "match.any.sync.type d, a, membermask",
    "match.all.sync.type d{|p}, a, membermask",
    type="b32 b64",
)
def _match(op: Operation) -> None:
    builder, members = op.builder, _members(op)
    same = builder.call(builtins.MATCH, I32, members, builder.resize(op.read("a"), I64))
    if op["all"]:
        unanimous = builder.icmp("eq", same, _ballot(op, members, constant(I1, 1)))
        same = builder.select(unanimous, same, 0)
        op.write("p", unanimous)
    op.write("d", same)


def _reduction(op: Operation, name: str, value: Value) -> Value:
    return op.builder.call(f"{builtins.REDUCE}.{name}", I32, _members(op), value)


@table.row("redux.sync.op.type d, a, membermask", op="add min max", type="u32 s32")
@table.row("redux.sync.op.type d, a, membermask", op="and or xor", type="b32")
def _reduce(op: Operation) -> None:
    name = op.type[0] + op["op"] if op["op"] in ("min", "max") else op["op"]
    op.write("d", _reduction(op, name, op.read("a")))


@table.row("redux.sync.op{.abs}{.NaN}.f32 d, a, membermask", op="min max")
def _reduce_floats(op: Operation) -> None:
    """Floats order as signed integers do, once the magnitudes of negative ones are inverted."""
    builder, bits = op.builder, op.as_bits(op.read("a", "f32"))

    def reorder(value: Value) -> Value:
        return builder.xor(value, builder.and_(builder.ashr(value, 31), _MAGNITUDE))

    magnitude = builder.and_(bits, _MAGNITUDE)
    # A NaN gets the key that always wins, or the one that always loses.
    nan_key = _MAGNITUDE if (op["op"] == "max") == bool(op["NaN"]) else ~_MAGNITUDE
    key = magnitude if op["abs"] else reorder(bits)
    key = builder.select(builder.icmp("ugt", magnitude, _INFINITY), nan_key, key)
    best = _reduction(op, "s" + op["op"], key)
    op.write("d", builder.select(builder.icmp("eq", best, nan_key), _MAGNITUDE, reorder(best)))


@table.row("elect.sync d|p, membermask")
def _elect(op: Operation) -> None:
    builder = op.builder
    if "p" not in op.operands:
        raise op.error("expected a destination of the form d|p", "d")
    present = _ballot(op, _members(op), constant(I1, 1))
    leader = builder.call("llvm.cttz.i32", I32, present, constant(I1, 0))
    op.write("d", leader)
    op.write("p", builder.icmp("eq", leader, builder.call(builtins.LANE_INDEX, I32)))
