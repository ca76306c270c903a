"""What the values cannot show: that constant operands leave lean IR, and what is refused."""

import pytest

from softwarp import CompileError, ptx

KERNEL = """.version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u32 x, .param .u32 y, .param .u32 z, .param .u64 out)
{
    .reg .b32 a, b, c, d;
    .reg .b64 wide, address;
    ld.param.u32 a, [x];
    ld.param.u32 b, [y];
    ld.param.u32 c, [z];
    ld.param.u64 address, [out];
    INSTRUCTION;
    st.global.u32 [address], d;
    st.global.u64 [address], wide;
}
"""


def lift(instruction):
    return ptx.read(KERNEL.replace("INSTRUCTION", instruction), "k.ptx").lift("k")


def operations(instruction):
    blocks = lift(instruction).functions["k"].blocks
    body = [step for block in blocks for step in block.body]
    names = [step.operands[0].name if step.op == "call" else step.op for step in body]
    return " ".join(name for name in names if name not in ("inttoptr", "store", "br", "ret"))


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("shl.b32 d, a, 3", "shl"),
        ("shl.b32 d, a, 32", ""),
        ("shr.s32 d, a, 40", "ashr"),
        ("shf.l.clamp.b32 d, a, b, 7", "llvm.fshl.i32"),
        ("mul.wide.s32 wide, a, 4", "sext mul"),
        ("mad.lo.s32 d, a, b, c", "mul add"),
        ("div.s32 d, a, 7", "sdiv"),
        ("rem.u32 d, a, 7", "urem"),
        ("bfe.u32 d, a, 4, 8", "lshr and"),
        ("bfe.s32 d, a, 4, 8", "shl ashr"),
        ("szext.wrap.u32 d, a, 9", "and"),
        ("lop3.b32 d, a, b, c, 0xEA", "and or"),
        ("lop3.b32 d, a, b, c, 0x96", "xor xor"),
        ("lop3.b32 d, a, b, c, 0xCC", ""),
        ("prmt.b32 d, a, b, 0x7654", ""),
        ("prmt.b32 d, a, b, 0x0123", "llvm.bswap.i32"),
        ("prmt.b32 d, a, b, 0x5410", "and shl or"),
        ("prmt.b32 d, a, 0, 0x7771", "lshr and"),
        ("prmt.b32.f4e d, a, b, 1", "lshr shl or"),
    ],
)
def test_constant_operands_fold(instruction, expected):
    assert operations(instruction) == expected


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("lop3.b32 d, a, b, c, c", "expected an integer constant"),
        ("vadd.s32.s32.s32 d, a.b4, b", "expected one of the selectors"),
        ("vadd.s32.s32.s32 d.h10, a, b, c", "expected one of the selectors"),
        ("vadd2.s32.s32.s32 d, a.h14, b, c", r"expected a selector such as \.h10"),
        ("vadd4.s32.s32.s32 d, a, b.b321, c", r"expected a selector such as \.b7654"),
        ("vadd4.s32.s32.s32 d.b01, a, b, c", r"expected a selector such as \.b3210"),
        ("vmad.s32.s32.s32 d, -a, b, -c", "but not both"),
        ("mul.wide.u64 wide, wide, wide", "mul.wide.u64"),
        ("add.sat.u32 d, a, b", "add.sat.u32"),
    ],
)
def test_illegal_forms_are_refused(instruction, message):
    with pytest.raises(CompileError, match=f"k.ptx:12:.*{message}"):
        lift(instruction)
