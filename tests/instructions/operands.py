"""Kinds of operand, and the values that tests feed to them."""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Kind:
    """A register of `bits` bits, its edge values, and how to draw another value.

    `draw` takes a `random.Random`; without it, every bit pattern is as likely as any other.
    A model sees the value as an integer, negative if `signed`. Floats are their bits.
    """

    name: str
    bits: int
    edges: tuple[int, ...] = ()
    draw: Callable[[random.Random], int] | None = None
    signed: bool = False

    def wrap(self, value):
        """The low bits of `value`, as a model sees them."""
        value &= (1 << self.bits) - 1
        return value - (1 << self.bits) if self.signed and value >> (self.bits - 1) else value

    def random(self, rng):
        return self.draw(rng) if self.draw else rng.getrandbits(self.bits)


def one_of(name, bits, values):
    """A kind that takes only these values."""
    values = tuple(values)
    return Kind(name, bits, values, lambda rng: rng.choice(values))


def integer(name, bits, signed=False):
    top, middle = 1 << (bits - 1), 1 << (bits // 2)
    edges = (0, 1, 2, 7, -1, -2, -8, top, top + 1, top - 1, top // 2)
    edges += (middle, middle - 1, middle // 2, -middle // 2, -middle)

    def draw(rng):
        length = rng.choice((bits, rng.randint(1, bits)))
        return rng.getrandbits(length) * rng.choice((1, -1))

    return Kind(name, bits, edges, draw, signed)


def floating(name, exponent_bits, fraction_bits):
    bits = 1 + exponent_bits + fraction_bits
    normal = 1 << fraction_bits
    infinity = ((1 << exponent_bits) - 1) * normal
    bias = (1 << (exponent_bits - 1)) - 1
    one, sign = bias * normal, 1 << (bits - 1)
    both_signs = (0, 1, normal, one, infinity - 1, infinity)
    edges = (*both_signs, *(sign | value for value in both_signs))
    edges += (normal - 1, one + 1, infinity + normal // 2, sign | infinity + 1)

    def draw(rng):
        """Mostly numbers near 1, whose sums round, and some with short fractions, which tie."""
        reach = min(bias, rng.choice((2, fraction_bits + 2, bias)))
        exponent = bias + rng.randint(-reach, reach)
        dropped = rng.choice((0, rng.randrange(fraction_bits)))
        fraction = rng.getrandbits(fraction_bits) >> dropped << dropped
        return rng.getrandbits(1) * sign | exponent * normal | fraction

    return Kind(name, bits, edges, draw)


def packed(name, element, count):
    """`count` values of the kind `element` in one register."""

    def join(values):
        low_bits = (1 << element.bits) - 1
        return sum((value & low_bits) << (i * element.bits) for i, value in enumerate(values))

    def draw(rng):
        return join(_mixed(element, rng) for _ in range(count))

    edges = element.edges
    rotated = (edges[5 * i % len(edges) :] + edges[: 5 * i % len(edges)] for i in range(count))
    return Kind(name, element.bits * count, tuple(map(join, zip(*rotated, strict=True))), draw)


def _mixed(kind, rng):
    return rng.choice(kind.edges) if kind.edges and rng.random() < 0.2 else kind.random(rng)


def _standard_kinds():
    scalars = [one_of("pred", 1, (0, 1))]
    scalars += [integer(f"{k}{n}", n, k == "s") for k in "bus" for n in (8, 16, 32, 64)]
    scalars += [floating("f16", 5, 10), floating("bf16", 8, 7)]
    scalars += [floating("f32", 8, 23), floating("f64", 11, 52)]
    scalars += [floating("e4m3", 4, 3), floating("e5m2", 5, 2)]
    kinds = {kind.name: kind for kind in scalars}
    for name in ("u16", "s16", "f16", "bf16", "e4m3", "e5m2"):
        kinds[f"{name}x2"] = packed(f"{name}x2", kinds[name], 2)
    kinds["b8x4"] = packed("b8x4", kinds["b8"], 4)
    return kinds


KINDS = _standard_kinds()


@cache
def input_rows(kinds, count):
    """`count` tuples of values. Up to half combine edge values, and the others are random.

    They depend on the arguments alone, so adding a case leaves every recording valid.
    """
    rng = random.Random(" ".join(kind.name for kind in kinds))
    edges = [kind.edges for kind in kinds]
    if math.prod(map(len, edges)) <= count // 2:
        rows = list(itertools.product(*edges))
    else:
        rows = [[rng.choice(values) for values in edges] for _ in range(count // 2)]
    rows += [[_mixed(kind, rng) for kind in kinds] for _ in range(count - len(rows))]
    return [tuple(kind.wrap(x) for kind, x in zip(kinds, row, strict=True)) for row in rows]
