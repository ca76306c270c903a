"""Small modules around a few lines of PTX."""

import pytest

from softwarp import ptx
from softwarp.errors import CompileError
from softwarp.ir.llvm import Unit
from softwarp.ir.printer import print_module

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
REGISTERS = ".reg .pred p; .reg .b16 h; .reg .b32 r<4>; .reg .b64 a; .reg .f32 f;"


def kernel(body, name="k"):
    """The body starts on the kernel's second line."""
    return f".visible .entry {name}(.param .u64 out) {{ {REGISTERS}\n{body}\n}}\n"


def read(text, name="k.ptx"):
    return ptx.read(HEADER + text, name)


def lift(program, name="k"):
    """The kernel's thread IR, once LLVM has verified it."""
    module = program.lift(name)
    Unit(print_module(module))
    return module


def refusal(action, *arguments):
    with pytest.raises(CompileError) as caught:
        action(*arguments)
    return str(caught.value)


def underlined(message):
    """The part of an error's excerpt that is marked."""
    excerpt, marks = message.splitlines()[-2:]
    return excerpt[marks.index("^") : len(marks)]
