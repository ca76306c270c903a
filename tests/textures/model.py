"""What each case must give, one row at a time, from the CUDA programming guide and the PTX ISA."""

import itertools
import math
import re

import numpy as np

from textures.cases import GEOMETRIES

# For each face: the axis and sign that select it, and the axis and sign of s and of t.
FACES = [
    ((0, +1), (2, -1), (1, -1)),
    ((0, -1), (2, +1), (1, -1)),
    ((1, +1), (0, +1), (2, +1)),
    ((1, -1), (0, +1), (2, -1)),
    ((2, +1), (0, +1), (1, -1)),
    ((2, -1), (0, -1), (1, -1)),
]


def operands(case, row):
    types = [np.float32 if letter in "xyzdlg!" else np.int32 for letter in case.operands]
    return [word.view(type).item() for word, type in zip(row, types, strict=False)]


def gives_floats(case):
    return case.code.startswith(("tex", "tld4")) and ".v4.f32." in case.code


def expected(case):
    """Like `runner.run`, but with floats as numbers."""
    opcode, rows = re.match(r"\w+", case.code)[0], [operands(case, row) for row in case.arguments]
    if opcode in ("sust", "sured"):
        texels = case.levels[0].copy()
        for values in rows:
            write(case, texels, values)
        return texels
    answer = {"tex": look_up, "tld4": look_up, "suld": load, "txq": query, "suq": query}[opcode]
    results = np.array([[*answer(case, values), 0, 0, 0][:4] for values in rows])
    return results if gives_floats(case) else results.astype(np.int64).astype(np.uint32)


def check(case, found):
    wanted = expected(case)
    if not gives_floats(case):
        np.testing.assert_array_equal(found, wanted)
        return
    exact = not (case.linear or case.linear_levels or case.as_float)
    scale = 1 if case.as_float else 128
    tolerance = 0 if exact else scale * 2**-21
    np.testing.assert_allclose(found.view(np.float32), wanted, rtol=0, atol=tolerance)


def texel(case, level, index):
    """`index` has None for an axis on which the border is read."""
    if None in index:
        return border(case)
    stored = case.levels[level][tuple(reversed(index))]
    values = stored.astype(np.float64)
    if case.as_float:
        values = np.maximum(values / np.iinfo(stored.dtype).max, -1)
    return np.append(values, [0] * (4 - case.channels))


def border(case):
    colour = np.array(case.border, np.float32)
    return colour.astype(np.float64) if gives_floats(case) else colour.view(np.uint32)


def resolve(mode, index, size):
    if mode == "wrap":
        return index % size
    if mode == "mirror":
        return [*range(size), *reversed(range(size))][index % (2 * size)]
    if mode == "border" and not 0 <= index < size:
        return None
    return min(max(index, 0), size - 1)


def neighbours(case, x, size, offset, linear):
    """The two indices along one axis, and the weight of the second in 256ths."""
    normalized = case.normalized or "cube" in case.geometry
    mode = case.address if case.normalized or case.address == "border" else "clamp"
    if math.isnan(x) or (math.isinf(x) and mode in ("wrap", "mirror")):
        x = 0
    if mode in ("wrap", "mirror"):
        x = math.fmod(x, 1 if mode == "wrap" else 2)
    x = float(np.float32(min(max(x, -(2.0**40)), 2.0**40) * (size if normalized else 1)))
    first, weight = divmod(math.floor((x - 0.5) * 256 + 0.5), 256) if linear else (math.floor(x), 0)
    return [resolve(mode, first + offset + step, size) for step in (0, 1)], weight


def corner_weight(fractions, sides):
    return math.prod(np.where(sides, fractions, np.subtract(256, fractions)) / 256)


def sample(case, level, position, offsets, layer):
    sizes, gathers = case.levels[level].shape[2::-1], case.code.startswith("tld4")
    axes = zip(position, sizes, offsets, strict=False)
    pairs, fractions = zip(
        *(neighbours(case, *a, case.linear or gathers) for a in axes), strict=True
    )

    def corner(sides):
        index = [pair[side] for pair, side in zip(pairs, sides, strict=True)]
        return texel(case, level, index if len(index) == 3 else [*[*index, 0][:2], layer])

    if gathers:
        channel = "rgba".index(case.code[5])
        return [corner(sides)[channel] for sides in ((0, 1), (1, 1), (1, 0), (0, 0))]
    if not case.linear:
        return corner([0] * len(pairs))
    corners = itertools.product((0, 1), repeat=len(pairs))
    return sum(corner(sides) * corner_weight(fractions, sides) for sides in corners)


def fetch(case, level, index):
    shape = case.levels[min(level, len(case.levels) - 1)].shape
    index = [*index, 0, 0][:3]
    inside = all(0 <= i < size for i, size in zip(index, shape[2::-1], strict=True))
    return texel(case, level, index) if inside and level < len(case.levels) else [0] * 4


def on_cube(direction):
    major = max((2, 1, 0), key=lambda axis: abs(direction[axis]))
    size = abs(direction[major])
    face = [axes[0] for axes in FACES].index((major, math.copysign(1, direction[major])))
    return face, [(sign * direction[axis] / size + 1) / 2 for axis, sign in FACES[face][1:]]


def level_of_detail(case, values):
    if ".level" in case.code:
        return values[0]
    sizes = case.levels[0].shape[2::-1][: len(values) // 2]
    return math.log2(np.linalg.norm(np.reshape(values, (2, -1)) * sizes, axis=1).max())


def look_up(case, values):
    is_cube = "cube" in case.geometry
    layer = values.pop(0) if case.geometry.startswith("a") else 0
    layer = min(layer, len(case.levels[0]) // (6 if is_cube else 1) - 1)
    count = 3 if is_cube else GEOMETRIES[case.geometry]
    position, rest = values[:count], values[count:]
    if "i" in case.operands:
        return fetch(case, rest[0] if rest else 0, position)
    if is_cube:
        face, position = on_cube(position)
        layer = 6 * layer + face
    if not case.code.startswith(("tex.level", "tex.grad")):
        return sample(case, 0, position, rest or [0] * 3, layer)
    last = len(case.levels) - 1
    detail = np.clip(np.clip(level_of_detail(case, rest) + case.bias, *case.level_range), 0, last)
    if not case.linear_levels:
        return sample(case, math.floor(detail + 0.5), position, [0] * 3, layer)
    first, weight = divmod(math.floor(detail * 256), 256)
    low, high = (sample(case, min(n, last), position, [0] * 3, layer) for n in (first, first + 1))
    return (low * (256 - weight) + high * weight) / 256


def place(case, texels, values, size):
    """Take the coordinates from `values`, and give a view of the bytes there, if there are any."""
    rows = texels.view(np.uint8).reshape(*texels.shape[:2], -1)
    layer = [values.pop(0)] if case.geometry.startswith("a") else []
    x, *rest = (values.pop(0) for _ in range(GEOMETRIES[case.geometry]))
    index = [*([*rest, 0][:1] + layer if layer else [*rest, 0, 0][:2])][::-1]
    index.append(x * size if ".p." in case.code else x)
    lasts = [rows.shape[0] - 1, rows.shape[1] - 1, (rows.shape[2] // size - 1) * size]
    z, y, x = nearest = np.clip(index, 0, lasts).tolist()
    return rows[z, y, x : x + size] if nearest == index or ".clamp" in case.code else None


def access(case):
    """The type and number of an unformatted access's elements."""
    count, bits = re.search(r"(?:v(\d)\.)?[bus](\d+)\.(?:clamp|zero)", case.code).groups("1")
    return np.dtype(f"u{int(bits) // 8}"), int(count)


def load(case, values):
    type, count = access(case)
    data = place(case, case.levels[0], values, type.itemsize * count)
    return [0] if data is None else data.view(type).tolist()


def formatted(case, values):
    type, words = np.dtype(case.dtype), np.array(values)
    if type.kind != "f":
        words = words.astype(np.int32).view(f"{type.kind}4")
        return np.clip(words, np.iinfo(type).min, np.iinfo(type).max).astype(type)
    nearest = words.astype(type)
    return np.where(abs(nearest) > abs(words), np.nextafter(nearest, type.type(0)), nearest)


def write(case, texels, values):
    type, count = access(case)
    is_formatted = case.code.startswith("sust.p")
    data = place(case, texels, values, texels[0, 0, 0].nbytes if is_formatted else 4 * count)
    if data is None:
        return
    if is_formatted:
        data.view(case.dtype)[:] = formatted(case, values)
    elif case.code.startswith("sust"):
        data.view(np.int32)[:] = values
    else:
        type = case.dtype if ".p." in case.code else np.int32 if ".s32" in case.code else type
        operations = {"add": np.add, "min": np.minimum, "max": np.maximum}
        operations |= {"and": np.bitwise_and, "or": np.bitwise_or}
        operation = operations[case.code.split(".")[2]]
        data.view(type)[:] = operation(data.view(type), np.array(values, np.int32).view(type))


def query(case, values):
    depth, height, width, _ = case.levels[min([*values, 0][0], len(case.levels) - 1)].shape
    layers = depth // (6 if "cube" in case.geometry else 1)
    answers = {
        "width": width,
        "height": height,
        "depth": depth if case.geometry == "3d" else 1,
        "array_size": layers * case.geometry.startswith("a"),
        "num_mipmap_levels": len(case.levels) * (case.storage == "mipmap"),
        "num_samples": 0,
    }
    return [answers[name] for name in re.findall(r"(\w+)\.b32", case.code)]
