"""What the reader reads prints as the same module. LLVM's own printer is the judge."""

import subprocess
from codecs import BOM_UTF8
from pathlib import Path

import pytest
from outside import need

from softwarp import CompileError
from softwarp.ir import types
from softwarp.ir.llvm import Unit
from softwarp.ir.printer import print_module
from softwarp.ir.reader import read_module

HERE = Path(__file__).parent
CONSTRUCTS = (HERE / "constructs.ll").read_text()


def canonical(source):
    """Without comments, which list predecessors in an order that means nothing."""
    lines = (line.partition("; preds")[0].rstrip() for line in str(Unit(source)).splitlines())
    return [line for line in lines if not line.startswith(("; ModuleID", "source_filename"))]


def assert_round_trip(source):
    assert canonical(print_module(read_module(source, "input"))) == canonical(source)


def test_every_construct():
    assert_round_trip(CONSTRUCTS)


@pytest.mark.parametrize(
    "options",
    [
        "--target=x86_64-linux-gnu -O2 -g",
        "--target=aarch64-linux-gnu -O0 -g",
        "--target=nvptx64-nvidia-cuda -march=sm_80 -nogpulib -fno-exceptions -O3 -g",
        "--target=amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -fno-exceptions -O1 -ffast-math",
    ],
)
def test_what_clang_writes(options):
    command = [need("clang-22", "clang"), *options.split(), "-emit-llvm", "-c", "-o-"]
    assert_round_trip(subprocess.check_output([*command, HERE / "program.cpp"]))


@pytest.mark.parametrize("seed", range(5))
def test_random_functions(seed):
    command = [need("llvm-stress-22", "llvm-stress"), f"--seed={seed}", "--size=400"]
    assert_round_trip(subprocess.check_output(command, text=True))


def test_the_model_holds_meaning_and_not_just_text():
    module = read_module(CONSTRUCTS, "input")
    floats = module.variables["floats"].initializer.elements
    assert [x.bits for x in floats[:5]] == [0x3C01, 0x7FC1, 0x7F800001, 1, 0x80000000]
    assert module.variables["text"].initializer.data == b'a;"\\\0'
    assert module.variables["odd name\n"].type is types.pointer(1)
    out, copy, *_ = module.functions["attributes"].arguments
    assert ("noalias" in out.attributes, out.align) == (True, 4)
    assert copy.byval is types.array(types.pointer(1), 3)
    _, again, odd, *_ = module.functions["control"].blocks
    assert again.phis[0].incoming(odd) is odd.body[0]
    assert odd.body[0].callee == "variadic"


def test_numbered_globals_get_names_that_are_free():
    module = read_module("@0 = global i8 1\n@__unnamed_1 = global ptr @0", "input")
    assert module.variables["__unnamed_1"].initializer is module.variables["__unnamed_2"]


def test_files_as_editors_save_them():
    clean = '@s = global [3 x i8] c"\\C3\\A9\\E9"\n'
    saved = BOM_UTF8 + b'; caf\xe9\r\n@s = global [3 x i8] c"\xc3\xa9\xe9"\r\n'
    assert print_module(read_module(saved, "a")) == print_module(read_module(clean, "a"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"define void @f() {\n  ret i32\n}", r"bad\.ll:3:1: error: expected value"),
        (b"define i8 @f() {\n %a = add i8 %a, 1\n ret i8 %a\n}", "bad.ll: error: invalid LLVM IR"),
        ("@x = global i8 0".encode("utf-16"), "neither LLVM bitcode nor UTF-8 text"),
        (b"@x = external global " + b"[1 x " * 2000 + b"i8" + b"]" * 2000, "nested too deeply"),
        (b"declare void @f(<vscale x 4 x i32>)", "'vscale' is not supported"),
    ],
    ids=["syntax", "invalid", "utf-16", "deep", "scalable"],
)
def test_refusals(source, message):
    with pytest.raises(CompileError, match=message):
        read_module(source, "bad.ll")
