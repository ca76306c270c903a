"""Whatever names and numbers the model holds, LLVM reads them back as they were."""

from hypothesis import given, settings
from hypothesis import strategies as st

from softwarp.ir.builder import Builder
from softwarp.ir.model import Constant, Location, Module, Variable
from softwarp.ir.printer import print_module
from softwarp.ir.reader import read_module
from softwarp.ir.types import BF16, F16, F32, F64, I1, I32, I128, PTR, VOID

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
hints = st.sampled_from(["", "0", "a", "a.1", "a" * 2000]) | st.text(max_size=4)
names = st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1, max_size=8)


@quick
@given(names, st.lists(hints, max_size=6), st.text())
def test_names_stay_names_and_locations_stay_comments(name, hints, file):
    module = Module()
    builder = Builder(module, module.declare(name, VOID, [PTR]))
    builder.location = Location(f"{file}\n  unreachable", 1)
    for hint in hints:
        builder.load(I32, builder.function.arguments[0], 4, name=hint)
    builder.ret()
    function = read_module(print_module(module), "printed").functions[name]
    assert [i.op for i in function.instructions()] == ["load"] * len(hints) + ["ret"]


@quick
@given(st.sampled_from([I1, I32, I128, F16, BF16, F32, F64]), st.integers(0, 2**128), st.booleans())
def test_constants_keep_their_bits(type, bits, as_nan):
    if as_nan:
        bits |= 0x7FF << 52 | 0xFF << 23
    bits &= (1 << type.bits) - 1
    module = Module({"x": Variable(PTR, "x", type, Constant(type, bits))})
    assert read_module(print_module(module), "printed").variables["x"].initializer.bits == bits
