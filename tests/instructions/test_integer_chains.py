"""Random chains of integer instructions on thread indices, parameters and constants.

Loaded operands, which the other tests use, differ freely between lanes. These are uniform or
evenly spaced, so the compiler reasons about them, and must still wrap as a GPU does.
"""

import itertools
import operator
import random

import numpy as np
import pytest

import softwarp
from instructions.harness import check_text_is_legal
from instructions.integer_models import COMPARISONS, extend, quotient, remainder

STEPS = 40
BLOCKS = 2
SHAPES = [(64, 1), (16, 4), (8, 5), (33, 1), (3, 7), (1, 40)]
CONSTANTS = (0, 1, 2, 3, 4, 5, 8, 12, 15, 16, 31, 32, 48, 255, 1024, -1, -2, -4, -16, -32)
CONSTANTS += (2**15, 2**16 - 8, 2**27, 2**31 - 8, 2**31, -(2**31) + 16)

# For each opcode, the letters of its types and its model.
BINARY = {
    "add": ("us", operator.add),
    "sub": ("us", operator.sub),
    "mul.lo": ("us", operator.mul),
    "div": ("us", quotient),
    "rem": ("us", remainder),
    "min": ("us", min),
    "max": ("us", max),
    "and": ("b", operator.and_),
    "or": ("b", operator.or_),
    "xor": ("b", operator.xor),
}
SHIFTS = {"shl": ("b", operator.lshift), "shr": ("us", operator.rshift)}


class Chain:
    """A kernel that stores every step, and each step's model."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.widths = [32] * 5
        self.lines, self.models = [], []
        for _ in range(STEPS):
            source = self.rng.choice([self.rng.randrange(len(self.widths)), len(self.widths) - 1])
            kinds = (self.binary, self.shift, self.convert, self.compare)
            self.rng.choices(kinds, (5, 2, 2, 1))[0](source, self.widths[source])

    def append(self, bits, code, model):
        name = f"r{len(self.widths)}"
        self.lines.append(f".reg .b{bits} {name}; {code.format(d=name)};")
        self.models.append(model)
        self.widths.append(bits)

    def operand(self, bits, signed):
        """Its text, and how to get its value from the registers."""
        if self.rng.random() < 0.6:
            number = extend(self.rng.choice(CONSTANTS), bits, True)
            return str(number), lambda r: extend(number, bits, signed)
        index = self.rng.choice([i for i, width in enumerate(self.widths) if width == bits])
        return f"r{index}", lambda r: extend(r[index], bits, signed)

    def apply(self, opcode, letter, a, bits, second, model):
        text, b = second
        code = f"{opcode}.{letter}{bits} {{d}}, r{a}, {text}"
        self.append(bits, code, lambda r: model(extend(r[a], bits, letter == "s"), b(r)))

    def binary(self, a, bits):
        opcode = self.rng.choice([*BINARY, "add", "add", "sub", "mul.lo"])
        letters, model = BINARY[opcode]
        letter = self.rng.choice(letters)
        self.apply(opcode, letter, a, bits, self.operand(bits, letter == "s"), model)

    def shift(self, a, bits):
        opcode = self.rng.choice(list(SHIFTS))
        letters, model = SHIFTS[opcode]
        count = self.rng.choice((1, 2, 3, 4, 5, bits - 5, bits - 1))
        self.apply(opcode, self.rng.choice(letters), a, bits, (count, lambda r: count), model)

    def convert(self, a, bits):
        letter = self.rng.choice("us")
        width = self.rng.choice([width for width in (16, 32, 64) if width != bits])
        code = f"cvt.{letter}{width}.{letter}{bits} {{d}}, r{a}"
        self.append(width, code, lambda r: extend(r[a], bits, letter == "s"))

    def compare(self, a, bits):
        letter, name = self.rng.choice("us"), self.rng.choice(list(COMPARISONS))
        text, b = self.operand(bits, letter == "s")
        code = f"setp.{name}.{letter}{bits} p, r{a}, {text}; selp.b{bits} {{d}}, r{a}, 9, p"
        holds = COMPARISONS[name]
        self.append(
            bits, code, lambda r: r[a] if holds(extend(r[a], bits, letter == "s"), b(r)) else 9
        )

    def ptx(self):
        stores = [f"st.global.b{bits} [out + {8 * i}], r{i};" for i, bits in enumerate(self.widths)]
        return KERNEL.format(stride=8 * len(stores), body="\n    ".join(self.lines + stores))

    def evaluate(self, *registers):
        registers = list(registers)
        for model in self.models:
            registers.append(model(registers) % (1 << self.widths[len(registers)]))
        return registers


KERNEL = """.version 8.0
.target sm_80
.address_size 64
.visible .entry chain(.param .u64 results, .param .u32 first, .param .u32 second)
{{
    .reg .pred p;
    .reg .b32 r<5>, row, size;
    .reg .b64 out;
    ld.param.u64 out, [results];
    ld.param.u32 r0, [first];
    ld.param.u32 r1, [second];
    mov.u32 r2, %ctaid.x;
    mov.u32 r3, %tid.y;
    mov.u32 r4, %tid.x;
    mov.u32 size, %ntid.y;
    mad.lo.u32 row, r2, size, r3;
    mov.u32 size, %ntid.x;
    mad.lo.u32 row, row, size, r4;
    mad.wide.u32 out, row, {stride}, out;
    {body}
}}
"""


@pytest.mark.parametrize("seed", range(12))
def test_chain(seed, tmp_path):
    chain, (width, height) = Chain(seed), SHAPES[seed % len(SHAPES)]
    path = tmp_path / "chain.ptx"
    path.write_text(chain.ptx())
    kernel = softwarp.load(path).kernel("chain")
    threads = list(itertools.product(range(BLOCKS), range(height), range(width)))
    for parameters in ((7, 32), (2**31 - 5, 2**32 - 3), (2**32 - 20, 2**15 - 4)):
        results = np.zeros((len(threads), len(chain.widths)), np.uint64)
        kernel.launch(results, *map(np.uint32, parameters), grid=BLOCKS, block=(width, height))
        expected = np.array([chain.evaluate(*parameters, *where) for where in threads], np.uint64)
        wrong = np.nonzero((results != expected).any(axis=0))[0]
        assert not wrong.size, f"{path}: r{wrong[0]} is wrong with the parameters {parameters}"


def test_ptxas_accepts_a_chain(tmp_path):
    check_text_is_legal(Chain(0).ptx(), "sm_80", tmp_path)
