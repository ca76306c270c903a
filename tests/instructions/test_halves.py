"""The exactly specified arithmetic of f16 and bf16."""

from instructions.cases import Case
from instructions.exact import arithmetic_case, around, elementwise, scalar_model, spellings
from instructions.harness import suite
from instructions.operands import Kind, one_of, packed

FORMS = [
    *spellings("add sub mul fma", "rn", "ftz?", "sat?", "f16"),
    *spellings("add sub mul", "f16x2 bf16 bf16x2"),
    *spellings("add.rn mul.rn", "ftz.sat.f16x2 bf16x2"),
    *spellings("fma.rn", "ftz?", "relu", "f16 f16x2"),
    *spellings("fma.rn", "ftz?", "f16x2"),
    *spellings("fma.rn", "relu?", "bf16 bf16x2"),
    *spellings("abs neg", "f16 f16x2 ftz.f16 ftz.f16x2 bf16 bf16x2"),
    *spellings("min max", "NaN?", "xorsign.abs?", "f16 ftz.f16x2 bf16"),
    *spellings("min max", "f16x2 bf16x2 NaN.xorsign.abs.bf16x2"),
]

TINY = one_of("tiny half", 16, [*around(0x0403, 0x8800), 0x0600, 0x0555, 0x0556])
NEAR_ONE = one_of("half near one", 16, [*around(0x3C00, 0x3800), 0x3955, 0x39FF])
SLIGHT = one_of("slight half", 16, [*around(0x0800, 0x8800, 0x0C00, 0x8C00, reach=1), 0x0403])


def tie_breaker(type, fraction_bits, large, slight):
    """1.5 times an odd number is often a tie, which an addend far too small for f32 must break."""
    one_and_a_half = large | 1 << (fraction_bits - 1)
    odd = Kind(f"odd {type}", 16, (large + 1,), lambda rng: large | rng.getrandbits(6) | 1)
    inputs = [one_of("1.5", 16, [one_and_a_half, 0x8000 | one_and_a_half]), odd]
    inputs.append(one_of("slight", 16, [0, slight, 0x8000 | slight]))
    return arithmetic_case(f"fma.rn.{type}", inputs, rows=128)


def out_of_bounds_case(form):
    type = form.split(".")[-1]
    fma = scalar_model(form)
    marks = (0x7FF7, 0xFFF7, 0x7FFF, 0x7EFF, 0x7FF6, 0x3C00, 0xC000, 0x4100)
    kind = one_of("marked", 16, marks)
    kind = packed("marked pair", kind, 2) if "x2" in type else kind

    def model(a, b, c):
        return 0 if {a, b} & {0x7FF7, 0xFFF7} else fma(a, b, c)

    return Case(form, type, [kind] * 3, elementwise(model, type))


CASES = [
    *map(arithmetic_case, FORMS),
    *(arithmetic_case(form, [TINY, NEAR_ONE]) for form in spellings("mul", "ftz?", "sat?", "f16")),
    *(arithmetic_case(form, [SLIGHT, SLIGHT, TINY]) for form in spellings("fma.rn", "ftz?", "f16")),
    tie_breaker("f16", 10, 0x5400, 0x0001),
    tie_breaker("bf16", 7, 0x5400, 0x0080),
    *map(out_of_bounds_case, spellings("fma.rn.oob", "relu?", "f16 f16x2 bf16 bf16x2")),
]
TestForms = suite("halves", CASES)
