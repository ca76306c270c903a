"""Lookups to try: what the texture holds, how it is sampled, and each thread's operands.

This module and `runner` need no softwarp, so that a real GPU can answer the same cases.
"""

import itertools
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

ROWS = 48
OPERANDS = 12  # 32-bit registers %a0 to %a11, in each row
MODES = ("wrap", "clamp", "mirror", "border")
GEOMETRIES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 2, "acube": 2}
RESULT = "{%d0, %d1, %d2, %d3}"
_SHAPES = {
    "1d": (1, 1, 7),
    "2d": (1, 5, 7),
    "3d": (3, 5, 7),
    "a1d": (3, 1, 7),
    "a2d": (3, 5, 7),
    "cube": (6, 4, 4),
    "acube": (12, 4, 4),
}


def vector(count, first=0):
    """Registers in braces. Three are padded to four."""
    numbers = [*range(first, first + count)] + [first] * (count == 3)
    return "{" + ", ".join(f"%a{number}" for number in numbers) + "}"


@dataclass(frozen=True)
class Case:
    """`operands` has a letter for each register: see `_column`."""

    name: str
    code: str  # reads the object %h and %a0..., and writes %d0 to %d3
    operands: str = ""
    geometry: str = "2d"
    dtype: str = "float32"
    channels: int = 4
    storage: str = "array"  # or "linear", "pitched", "mipmap", "surface"
    address: str = "clamp"
    linear: bool = False
    normalized: bool = False
    as_float: bool = False  # whether integers are scaled to [0, 1] or [-1, 1]
    border: tuple = (0.0, 0.0, 0.0, 0.0)
    linear_levels: bool = False
    bias: float = 0.0
    level_range: tuple = (0.0, 8.0)

    def _random(self, purpose):
        return np.random.RandomState(zlib.crc32(f"{self.name} {purpose}".encode()))

    @cached_property
    def levels(self):
        """For each mipmap level, texels by layer or slice, row, column and channel."""
        shapes = [_SHAPES[self.geometry]]
        if self.storage == "pitched":
            shapes = [(1, 5, 32)]
        if self.storage == "mipmap":
            depth, height, _ = shapes[0]
            is_deep, width = self.geometry == "3d", 8 if "cube" in self.geometry else 12
            height = 8 if height > 1 else 1
            shapes = [
                (max(4 >> n, 1) if is_deep else depth, max(height >> n, 1), max(width >> n, 1))
                for n in range(4)
            ]
        random = self._random("texels")
        return [self._texels(random, (*shape, self.channels)) for shape in shapes]

    def _texels(self, random, shape):
        if self.dtype.startswith("float"):
            return (random.randint(-2000, 2000, shape) / 16).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        values = random.randint(limits.min, limits.max + 1, shape, np.int64)
        values.flat[:2] = limits.min, limits.max
        return values.astype(self.dtype)

    @cached_property
    def arguments(self):
        random, rows = self._random("operands"), np.zeros((ROWS, OPERANDS), np.uint32)
        for index, letter in enumerate(self.operands):
            rows[:, index] = self._column(random, letter).view(np.uint32)
        return rows

    def _column(self, random, letter):
        sizes = self.levels[0].shape[2::-1]
        if letter in "xyz":  # a coordinate: on edges, on centres, or anywhere
            size = sizes["xyz".index(letter)]
            values = random.uniform(-1.2 * size, 2.2 * size, ROWS)
            values[::2] = random.uniform(-1, size + 1, ROWS // 2)
            values[:12] = np.round(2 * values[:12]) / 2
            return (values / size if self.normalized else values).astype(np.float32)
        if letter in "ijk":  # an integer coordinate
            return random.randint(-2, sizes["ijk".index(letter)] + 2, ROWS).astype(np.int32)
        if letter in "1248F":  # a byte offset that is a multiple of 1, 2, 4, 8 or 16
            step, width = int(letter, 16) + (letter == "F"), self.levels[0][0, 0].nbytes
            return (step * random.randint(-2, width // step + 3, ROWS)).astype(np.int32)
        draws = {
            "a": lambda: random.randint(0, 5, ROWS).astype(np.int32),  # a layer or a level
            "o": lambda: random.randint(-8, 8, ROWS).astype(np.int32),  # an offset
            "u": lambda: random.randint(0, 2**32, ROWS, np.uint32),  # any bits
            "d": lambda: random.uniform(-1.2, 1.2, ROWS).astype(np.float32),  # a direction
            "l": lambda: random.uniform(-1, 4.5, ROWS).astype(np.float32),  # a level of detail
            "g": lambda: (random.uniform(-1, 1, ROWS) ** 3).astype(np.float32),  # a gradient
            "!": lambda: np.resize(
                np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -0.0, -1e-30], np.float32),
                ROWS,
            ),
        }
        return draws[letter]()


def _result_type(options):
    dtype = options.get("dtype", "float32")
    return "f32" if options.get("as_float") else {"f": "f32", "i": "s32", "u": "u32"}[dtype[0]]


def lookup(name, geometry="2d", *, form="tex", integers=False, more="", operands="", **options):
    """`more` has the letters of each operand that follows the coordinates."""
    axes = "ddd" if "cube" in geometry else ("ijk" if integers else "xyz")[: GEOMETRIES[geometry]]
    letters = operands or "a" * geometry.startswith("a") + axes
    text = f"[%h, {vector(len(letters))}]"
    for group in more.split():
        text += ", " + (f"%a{len(letters)}" if group in "la" else vector(len(group), len(letters)))
        letters += group
    types = f"{_result_type(options)}.{'s32' if integers else 'f32'}"
    code = f"{form}.{geometry}.v4.{types} {RESULT}, {text};"
    return Case(name, code, letters, geometry, **options)


def _lookups():
    for mode, normalized, linear in itertools.product(MODES, (False, True), (False, True)):
        name = f"{mode}{'-normalized' * normalized}{'-linear' * linear}"
        options = {"address": mode, "normalized": normalized, "linear": linear}
        yield lookup(f"2d-{name}", channels=1, border=(3.5, 0, 0, 0), **options)
        yield lookup(f"extreme-{name}", "1d", operands="!", channels=1, **options)
    for geometry, linear in itertools.product(GEOMETRIES, (False, True)):
        options = {"linear": linear, "normalized": "cube" in geometry, "channels": 2}
        yield lookup(f"{geometry}{'-linear' * linear}", geometry, **options)
    for dtype in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16"):
        for channels in (1, 2, 4):
            yield lookup(f"{dtype}x{channels}", "1d", dtype=dtype, channels=channels)
    for dtype, linear in itertools.product(("uint8", "int8", "uint16", "int16"), (False, True)):
        options = {"dtype": dtype, "as_float": True, "linear": linear, "channels": 2}
        yield lookup(f"{dtype}-as-float{'-linear' * linear}", **options)
    yield lookup("float16-linear", dtype="float16", linear=True, channels=1)
    colour = {"address": "border", "border": (0.3, -0.6, 2.5, 7.0)}
    yield lookup("border-colour", "1d", **colour)
    yield lookup("border-colour-as-float", "1d", dtype="uint8", as_float=True, **colour)
    yield lookup("border-colour-integer", "1d", dtype="int16", **colour)
    yield lookup("3d-border-linear", "3d", linear=True, channels=1, **colour)
    for mode in ("clamp", "border"):
        yield lookup(f"integers-{mode}", integers=True, address=mode, channels=1)
    yield lookup("fetch", "1d", integers=True, storage="linear")
    yield lookup(
        "fetch-as-float", "1d", integers=True, storage="linear", dtype="int8", as_float=True
    )
    yield lookup("pitched", storage="pitched", linear=True, channels=1)
    yield lookup("offset", more="oo", channels=1)
    yield lookup("offset-wrap", more="oo", address="wrap", normalized=True, linear=True, channels=1)
    for component in "rgba":
        yield lookup(f"gather-{component}", form=f"tld4.{component}", dtype="uint8")
    yield lookup("gather-border", form="tld4.r", more="oo", channels=1, **colour)


def _mipmaps():
    mipmap = {"storage": "mipmap", "normalized": True, "channels": 1}
    smooth = {"linear": True, "linear_levels": True, **mipmap}
    for geometry in GEOMETRIES:
        yield lookup(f"level-{geometry}", geometry, form="tex.level", more="l", **mipmap)
    yield lookup("level-linear", form="tex.level", more="l", **smooth)
    limited = {"bias": 0.75, "level_range": (0.5, 2.25), **smooth}
    yield lookup("level-limited", form="tex.level", more="l", **limited)
    yield lookup("level-base", form="tex.base", **limited)
    yield lookup("level-integer", form="tex.level", integers=True, more="a", **mipmap)
    yield lookup("gradient-1d", "1d", form="tex.grad", more="g g", **smooth)
    yield lookup("gradient-2d", form="tex.grad", more="gg gg", **smooth)
    yield lookup("gradient-3d", "3d", form="tex.grad", more="ggg ggg", **smooth)


def _surfaces():
    shapes = {"b8": "1", "b16": "2", "b32": "4", "v2.b32": "8", "v4.b32": "F"}
    for clamp in ("clamp", "zero"):
        for geometry in ("1d", "2d", "3d", "a1d", "a2d"):
            letters = "a" * geometry.startswith("a") + "4jk"[: GEOMETRIES[geometry]]
            code = f"suld.b.{geometry}.b32.{clamp} {{%d0}}, [%h, {vector(len(letters))}];"
            yield Case(f"load-{geometry}-{clamp}", code, letters, geometry, "uint32", 1, "surface")
        for shape, letter in shapes.items():
            count = int(shape[1]) if shape[0] == "v" else 1
            registers = "{" + ", ".join(f"%d{number}" for number in range(count)) + "}"
            code = f"suld.b.2d.{shape}.{clamp} {registers}, [%h, {vector(2)}];"
            yield Case(f"load-{shape}-{clamp}", code, letter + "j", "2d", "uint32", 4, "surface")
        code = f"sust.b.2d.b32.{clamp} [%h, {vector(2)}], {{%a2}};"
        yield Case(f"store-{clamp}", code, "4ju", "2d", "uint32", 1, "surface")
    code = f"sust.b.a2d.v2.b32.zero [%h, {vector(3)}], {vector(2, 3)};"
    yield Case("store-layered", code, "a8juu", "a2d", "uint32", 2, "surface")
    for dtype in ("uint8", "int8", "int16", "uint32", "float16", "float32"):
        code = f"sust.p.1d.v4.b32.zero [%h, {vector(1)}], {vector(4, 1)};"
        letters = "iddxx" if dtype[0] == "f" else "iouoa"
        yield Case(f"formatted-{dtype}", code, letters, "1d", dtype, 4, "surface")
    for operation in ("add.2d.u32", "min.2d.s32", "max.2d.u32", "and.2d.b32", "or.2d.b32"):
        code = f"sured.b.{operation}.zero [%h, {vector(2)}], %a2;"
        yield Case(f"reduce-{operation}", code, "4ju", "2d", "uint32", 1, "surface")
    for dtype in ("int32", "uint32"):
        code = f"sured.p.min.2d.b32.clamp [%h, {vector(2)}], %a2;"
        yield Case(f"reduce-formatted-{dtype}", code, "iju", "2d", dtype, 1, "surface")


def _queries():
    def ask(opcode, names):
        return "\n".join(f"{opcode}.{q}.b32 %d{n}, [%h];" for n, q in enumerate(names.split()))

    sizes = "width height depth array_size"
    for geometry in GEOMETRIES:
        yield Case(f"size-{geometry}", ask("txq", sizes), "", geometry)
    for geometry in ("1d", "3d", "a2d"):
        yield Case(f"surface-size-{geometry}", ask("suq", sizes), "", geometry, storage="surface")
    yield Case("size-linear", ask("txq", sizes), "", "1d", storage="linear")
    for storage in ("array", "mipmap"):
        code = ask("txq", "num_mipmap_levels num_samples")
        yield Case(f"counts-{storage}", code, storage=storage, normalized=True)
    axes = enumerate(("width", "height", "depth"))
    code = "\n".join(f"txq.level.{axis}.b32 %d{n}, [%h], %a0;" for n, axis in axes)
    yield Case("size-level", code, "a", "3d", storage="mipmap", normalized=True)


CASES = {case.name: case for case in (*_lookups(), *_mipmaps(), *_surfaces(), *_queries())}
