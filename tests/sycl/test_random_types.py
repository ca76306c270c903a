"""Constants of random nested types are read back as their defaults, and as the values set."""

import random
from typing import NamedTuple

import numpy as np
import pytest

import softwarp
from sycl import programs

SCALARS = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "half": "f2", "float": "f4"}
SCALARS["double"] = "f8"
COUNT, STRIDE, PADDING = 24, 8192, 0xFFFFFFFF


class Shape(NamedTuple):
    text: str
    size: int
    align: int
    members: tuple = ()  # of (offset, Shape)
    brackets: tuple = ()


def random_shape(rng, depth):
    kind = rng.choice(["struct", "struct", "packed", "array", "array", "vector", "scalar"])
    if kind in ("scalar", "vector") or not depth:
        text = rng.choice(list(SCALARS))
        size = np.dtype(SCALARS[text]).itemsize
        lane = Shape(text, size, size)
        if kind != "vector":
            return lane
        count = rng.choice([2, 3, 4])
        room = size * (count + count % 2)
        members = tuple((n * size, lane) for n in range(count))
        return Shape(f"<{count} x {text}>", room, room, members, "<>")
    if kind == "array":
        row, count = random_shape(rng, depth - 1), rng.randint(1, 3)
        members = tuple((n * row.size, row) for n in range(count))
        return Shape(f"[{count} x {row.text}]", count * row.size, row.align, members, "[]")
    fields = [random_shape(rng, depth - 1) for _ in range(rng.randint(1, 4))]
    align = 1 if kind == "packed" else max(field.align for field in fields)
    members, end = [], 0
    for field in fields:
        start = end + -end % min(align, field.align)
        members.append((start, field))
        end = start + field.size
    brackets = ("<{", "}>") if kind == "packed" else "{}"
    text = ", ".join(field.text for field in fields).join(brackets)
    return Shape(text, end + -end % align, align, tuple(members), brackets)


def leaves(shape, offset=0):
    if not shape.members:
        yield offset, shape
    for start, member in shape.members:
        yield from leaves(member, offset + start)


def random_default(rng, shape, offset, data, defined, may_be_undefined=False):
    """The text of a value. Its bytes go into `data`, and `defined` marks those that count."""
    dice = rng.random()
    if dice < 0.15 and may_be_undefined:
        return rng.choice(["undef", "poison"])
    if dice < 0.35:
        for start, leaf in leaves(shape, offset):
            defined[start : start + leaf.size] = True
        return "zeroinitializer"
    if shape.members:
        parts = (
            f"{member.text} {random_default(rng, member, offset + at, data, defined, True)}"
            for at, member in shape.members
        )
        return ", ".join(parts).join(shape.brackets)
    number = np.array([rng.randint(-128, 127)], SCALARS[shape.text])
    data[offset : offset + shape.size] = number.view("u1")
    defined[offset : offset + shape.size] = True
    return str(number[0])


class Case:
    def __init__(self, rng, number):
        self.shape = shape = random_shape(rng, 3)
        self.default, self.defined = np.zeros(shape.size, "u1"), np.zeros(shape.size, bool)
        text = random_default(rng, shape, 0, self.default, self.defined)
        self.constant = programs.Constant(f"c{number}", shape.text, (shape.text, text))
        self.value = np.zeros(shape.size, "u1")
        for start, leaf in leaves(shape):
            number = np.array([rng.uniform(-128, 127)]).astype(SCALARS[leaf.text])
            self.value[start : start + leaf.size] = number.view("u1")


@pytest.fixture(scope="module", params=range(2))
def cases(request):
    rng = random.Random(request.param)
    return [Case(rng, number) for number in range(COUNT)]


def source(cases):
    constants = [case.constant for case in cases]
    return programs.program(constants, programs.reading_kernel("read", constants, STRIDE))


def check(module, cases, expected, *buffer):
    out = softwarp.to_device(np.full((COUNT, STRIDE), 0xEE, "u1"))
    module.kernel("read").launch(out, *buffer, grid=1, block=1)
    for case, row, wanted in zip(cases, out.numpy(), expected, strict=True):
        assert row[: case.shape.size][case.defined].tobytes() == wanted[case.defined].tobytes()
        assert (row[case.shape.size :] == 0xEE).all()


def test_folded(cases, tmp_path):
    path = programs.saved(tmp_path, source(cases))
    check(softwarp.load(path), cases, [case.default for case in cases])
    values = {f"c{n}": case.value.tobytes() for n, case in enumerate(cases) if n % 4}
    expected = [case.value if n % 4 else case.default for n, case in enumerate(cases)]
    module = softwarp.load(path, constants=values)
    check(module, cases, expected)
    assert [module.constants[f"c{n}"].dtype.itemsize for n in range(COUNT)] == [
        case.shape.size for case in cases
    ]


def test_emulated(cases, tmp_path):
    """The buffer is filled as the SYCL runtime does it, from the property file alone."""
    (image,) = programs.images(source(cases), "emulation")
    module = softwarp.load(programs.saved(tmp_path, image.code))
    buffer = np.frombuffer(programs.defaults(image), "u1").copy()
    check(module, cases, [case.default for case in cases], softwarp.to_device(buffer))
    values, start = {case.constant.id: case.value for case in cases}, 0
    for id, pieces in programs.descriptors(image).items():
        size = pieces[0][2]
        buffer[start : start + size] = values[id][:size]
        start += sum(piece[2] for piece in pieces)
    assert start == len(buffer)
    check(module, cases, [case.value for case in cases], softwarp.to_device(buffer))


def test_native(cases, tmp_path):
    (image,) = programs.images(source(cases), "native")
    described = programs.descriptors(image)
    numbers = [piece[0] for pieces in described.values() for piece in pieces if piece[0] != PADDING]
    assert numbers == sorted(set(numbers))
    for case in cases:
        pieces = [piece[1:] for piece in described[case.constant.id] if piece[0] != PADDING]
        assert pieces == [(at, leaf.size) for at, leaf in leaves(case.shape) if case.defined[at]]
    module = softwarp.load(programs.saved(tmp_path, image.code))
    check(module, cases, [case.default for case in cases], None)
