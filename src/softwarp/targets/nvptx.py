"""NVVM IR to PTX, through LLVM's NVPTX back end."""

import re

from softwarp.errors import CompileError
from softwarp.ir.llvm import Machine, Unit
from softwarp.ir.model import Function, Instruction, Module, Node, Value, constant
from softwarp.ir.printer import print_module
from softwarp.ir.reader import read_unit
from softwarp.passes.aggregate_copies import form_copy_intrinsics, lower_aggregate_copies
from softwarp.passes.rewriting import (
    Rewriter,
    all_globals,
    all_values,
    remove_unused,
    rewrite,
    string_at,
    where,
    without_attributes,
)

TRIPLE = "nvptx64-nvidia-cuda"
LAYOUT = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"

_PLAIN = (20, 21, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
_FAMILIES = (100, 101, 103, 110, 120, 121)
TARGETS = (
    *(f"sm_{number}" for number in _PLAIN),
    "sm_90a",
    *(f"sm_{number}{suffix}" for number in _FAMILIES for suffix in ("", "a", "f")),
)
# libdevice asks for these settings. Without an answer it would take its inexact paths.
_PRECISE = (b"__CUDA_PREC_DIV", b"__CUDA_PREC_SQRT")
_PTX_NAME = re.compile(r"[a-zA-Z][\w$]*|[_$][\w$]+", re.ASCII)
# PTX has no instruction for these, apart from an approximate sine, cosine and tanh.
_LIBRARY_MATH = re.compile(
    r"llvm\.(a?sin|a?cos|a?tan|atan2|sinh|cosh|tanh|exp|exp10|log|log10|pow)\.(?:v\d+)?f(32|64)"
)


def machine(target: str) -> Machine:
    if target not in TARGETS:
        raise CompileError(
            f"error: there is no target '{target}'; NVIDIA's are {', '.join(TARGETS)}"
        )
    version = 90 if target.startswith(("sm_88", "sm_110")) else 88
    return Machine(TRIPLE, target, f"+ptx{version}")


def final_ir(module: Module, target: str, level: int) -> str:
    """What the back end is given: optimized, and with every copy lowered. Consumes `module`."""
    module.triple, module.layout = TRIPLE, LAYOUT
    rewrite(module, _answer_reflection)
    _drop_settings(module, level)
    _respell_names(module)
    if level:
        form_copy_intrinsics(module)
    unit = Unit(print_module(module))
    unit.optimize(machine(target), level)
    module = read_unit(unit)
    rewrite(module, _refuse_library_math)
    lower_aggregate_copies(module)
    remove_unused(module)
    return print_module(module)


def assembly(module: Module, target: str, level: int) -> str:
    """Consumes `module`. LLVM aborts the process on what it cannot select."""
    return Unit(final_ir(module, target, level)).assembly(machine(target), level, comments=True)


def _answer_reflection(builder: Rewriter, call: Instruction) -> Value | None:
    is_question = call.callee in ("__nvvm_reflect", "llvm.nvvm.reflect")
    if is_question and string_at(call.arguments[0]) in _PRECISE:
        return constant(call.type, 1)
    return None


def _refuse_library_math(builder: Rewriter, call: Instruction) -> None:
    """LLVM would refuse these too, but in its own terms and with no advice."""
    match = _LIBRARY_MATH.fullmatch(call.callee)
    if match and not {"afn", "fast"}.intersection(call.flags):
        function = f"__nv_{match[1]}{'f' if match[2] == '32' else ''}"
        raise CompileError(
            f"LLVM cannot select '{call.callee}' for PTX, {where(builder.function, call)}; "
            f"call libdevice's {function} instead"
        )


def _respell_names(module: Module) -> None:
    """LLVM makes only private names valid in PTX, and writes an exported ``a.b`` as it is."""
    taken = {value.name for value in all_globals(module)}
    for value in all_globals(module):
        if _PTX_NAME.fullmatch(value.name) or value.name.startswith("llvm."):
            continue
        name = re.sub(r"[^\w$]|^(?=\d)", "_$_", value.name, flags=re.ASCII)
        while name in taken:
            name += "$"
        taken.add(name)
        value.name = name
    module.variables = {value.name: value for value in module.variables.values()}
    module.aliases = {value.name: value for value in module.aliases.values()}
    module.functions = {value.name: value for value in module.functions.values()}


def _drop_settings(module: Module, level: int) -> None:
    """Forget the processor that the IR was made for, and debug data that ptxas would refuse."""
    for value in all_values(module):
        if isinstance(value, Function):
            value.attributes = without_attributes(
                value.attributes, ('"target-cpu"', '"target-features"')
            )
        elif isinstance(value, Node) and value.kind == "DICompileUnit":
            kind = value.fields["emissionKind"]
            if kind == "LineTablesOnly" or (level and kind == "FullDebug"):
                value.fields["emissionKind"] = "DebugDirectivesOnly"
