"""Texture objects: lookups, gathers and queries."""

from collections.abc import Sequence
from functools import reduce

from softwarp.ir.model import Value, constant
from softwarp.ir.types import F32, I1, I32
from softwarp.ptx import sampling
from softwarp.ptx.approximations import log2
from softwarp.ptx.descriptors import TAG, Role
from softwarp.ptx.float_formats import HALF, encode, join
from softwarp.ptx.operation import Operation
from softwarp.ptx.sampling import Position
from softwarp.ptx.table import Table
from softwarp.ptx.texels import ZERO, Object, axes_of, coordinates, leading

table = Table(
    "Textures",
    pure=False,
    geom="1d 2d 3d a1d a2d cube acube",
    dtype="u32 s32 f16 f32",
    ctype="s32 f32",
)

_AXES = ("width", "height", "depth")
_FACES = 6


def _position(texture: Object, type: str) -> Position:
    op, axes = texture.op, axes_of(texture.op)
    if op.given("f") or (op.given("e") and not _is_offset(op)):
        raise op.error("depth comparison is not supported", "f" if op.given("f") else "e")
    layer, values = coordinates(op, type)
    if "cube" not in op["geom"]:
        offsets = leading(op, "e", "s32", axes) if op.given("e") else [ZERO] * axes
        b = op.builder
        return Position(values, [b.ashr(b.shl(offset, 28), 28) for offset in offsets], layer)
    if type != "f32" or op.given("e"):
        raise op.error("a cubemap takes .f32 coordinates, and no offset")
    return _on_cube(texture, layer, *values)


def _is_offset(op: Operation) -> bool:
    """An offset is a vector, where a depth to compare with is a scalar."""
    return op.frame.elements(op.operands["e"], None) != (op.operands["e"],)


def _on_cube(texture: Object, cube: Value | None, x: Value, y: Value, z: Value) -> Position:
    """The face that a direction points at, and the place on it."""
    b = texture.builder
    size_x, size_y, size_z = (b.intrinsic("fabs", value) for value in (x, y, z))
    on_z = b.and_(b.fcmp("oge", size_z, size_x), b.fcmp("oge", size_z, size_y))
    on_y = b.fcmp("oge", size_y, size_x)

    def pick(for_x: Value, for_y: Value, for_z: Value) -> Value:
        return b.select(on_z, for_z, b.select(on_y, for_y, for_x))

    major = pick(x, y, z)
    size = b.intrinsic("fabs", major)
    s = b.fdiv(pick(b.fneg(z), x, x), pick(major, size, major))
    t = b.fdiv(pick(b.fneg(y), z, b.fneg(y)), pick(size, major, size))
    face = pick(*(constant(I32, number) for number in (0, 2, 4)))
    face = b.add(face, b.resize(b.fcmp("olt", major, 0), I32))
    if cube:
        last = b.intrinsic("usub.sat", texture.field("layers"), 1)
        face = b.add(face, b.mul(b.intrinsic("umin", cube, last), _FACES))
    return Position([b.intrinsic("fma", v, 0.5, 0.5) for v in (s, t)], [ZERO] * 2, face, True)


def _finish(op: Operation, words: Sequence[Value]) -> None:
    b = op.builder
    if op["dtype"] == "f16" or op["f16x2"]:
        words = [encode(b, b.bitcast(word, F32), HALF) for word in words]
    if op["f16x2"]:
        words = [join(b, list(words[:2])), join(b, list(words[2:]))]
    op.write_vector("d", words)
    op.write("p", constant(I1, 1))


def _rows(mode: str, operands: str) -> list[str]:
    shapes = ("v4.dtype", "v2.f16x2")
    rest = f"d{{|p}}, [a{{, sampler}}, c]{operands}{{, e}}{{, f}}"
    return [f"tex{mode}.geom.{shape}.ctype {rest}" for shape in shapes]


@table.row(*_rows("{.base}", ""))
def _look_up(op: Operation) -> None:
    texture = Object(op)
    method = sampling.fetch if op["ctype"] == "s32" else sampling.sample
    _finish(op, method(texture, _position(texture, op["ctype"]), ZERO))


@table.row(*_rows(".level", ", lod"))
def _look_up_level(op: Operation) -> None:
    texture = Object(op)
    method = sampling.fetch if op["ctype"] == "s32" else sampling.sample_levels
    _finish(op, method(texture, _position(texture, op["ctype"]), op.read("lod", op["ctype"])))


@table.row(*_rows(".grad", ", dPdx, dPdy"), geom="1d 2d 3d a1d a2d", ctype="f32")
def _look_up_gradient(op: Operation) -> None:
    texture, b = Object(op), op.builder
    normalized = texture.flag("normalized")
    scales = [b.select(normalized, b.cast("sitofp", n, F32), 1) for n in texture.level().sizes]
    squares = []
    for name in ("dPdx", "dPdy"):
        steps = map(b.fmul, leading(op, name, "f32", axes_of(op)), scales)
        squares.append(reduce(b.fadd, [b.fmul(step, step) for step in steps]))
    detail = b.fmul(log2(b, b.intrinsic("maximumnum", *squares), ftz=True), 0.5)
    _finish(op, sampling.sample_levels(texture, _position(texture, "f32"), detail))


@table.row(
    "tld4.comp.geom.v4.dtype.f32 d{|p}, [a{, sampler}, c]{, e}{, f}",
    comp="r g b a",
    geom="2d a2d cube acube",
    dtype="u32 s32 f32",
)
def _gather(op: Operation) -> None:
    texture = Object(op)
    _finish(op, sampling.gather(texture, _position(texture, "f32"), "rgba".index(op["comp"])))


@table.row("txq.query.b32 d, [a]", "txq.level.query.b32 d, [a], lod", query=" ".join(_AXES))
def _query_size(op: Operation) -> None:
    texture = Object(op)
    number = op.read("lod", "s32") if op["level"] else ZERO
    number = op.builder.intrinsic("umin", number, texture.last_level())
    op.write("d", texture.size(_AXES.index(op["query"]), number))


_FIELDS = {"array_size": "layers", "num_mipmap_levels": "levels", "normalized_coords": "normalized"}


@table.row("txq.query.b32 d, [a]", query=" ".join([*_FIELDS, "num_samples"]))
def _query(op: Operation) -> None:
    op.write("d", Object(op).field(_FIELDS[op["query"]]) if op["query"] in _FIELDS else ZERO)


@table.row("istypep.kind p, a", kind="texref samplerref surfref")
def _is_type(op: Operation) -> None:
    b, role = op.builder, {"texref": Role.TEXTURE, "surfref": Role.SURFACE}.get(op["kind"])
    if role is None:
        op.write("p", constant(I1, 0))
        return
    tag = b.load(I32, op.to_pointer(op.read("a", "u64"), "global"), 4)
    op.write("p", b.icmp("eq", b.and_(tag, -0x10000 | role.value), TAG | role.value))
