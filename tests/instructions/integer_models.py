"""What the models of integer instructions share."""

import operator

from instructions.cases import Case
from instructions.operands import Kind

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

# A shift count, or a field's start or length.
COUNT = Kind(
    "count",
    32,
    (0, 1, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, 257, 0x10001, 0x80000000, 0xFFFFFFFF),
    lambda rng: rng.randrange(rng.choice((16, 32, 70))),
)


def extend(value, bits, signed):
    """The number that the low `bits` of `value` stand for."""
    value %= 1 << bits
    return value - (1 << bits) if signed and value >= 1 << (bits - 1) else value


def clamp(value, bits, signed):
    if signed:
        return max(-(1 << (bits - 1)), min(value, (1 << (bits - 1)) - 1))
    return max(0, min(value, (1 << bits) - 1))


def quotient(a, b):
    if b == 0:
        return -1
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def remainder(a, b):
    return a - b * quotient(a, b) if b else -1


def split(word, bits, signed=False):
    """The elements of a 32-bit word, lowest first."""
    return [extend(word >> start, bits, signed) for start in range(0, 32, bits)]


def join(elements, bits):
    return sum(element % (1 << bits) << index * bits for index, element in enumerate(elements))


def constant_case(opcode, output, inputs, constants, model, **options):
    """A case whose last operands are written into the instruction."""
    operands = [*(f"%{i}" for i in range(1 + len(inputs))), *map(str, constants)]
    code = f"{opcode} {', '.join(operands)};"
    return Case(
        code, [output], inputs, lambda *values: model(*values, *constants), rows=128, **options
    )


def known_answer(code, output, answer):
    """One instruction with only constant operands, and what `ptxas` folds it to."""
    return Case(code, output, "", lambda: answer, rows=128)
