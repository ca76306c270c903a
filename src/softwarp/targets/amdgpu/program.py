"""Joins the thread IR of several kernels into one AMDGPU module, and compiles it."""

from collections.abc import Sequence
from typing import NamedTuple

from softwarp.errors import CompileError
from softwarp.ir import builtins
from softwarp.ir.builtins import SHARED
from softwarp.ir.flow import reachable
from softwarp.ir.llvm import Unit
from softwarp.ir.model import (
    Argument,
    CallSite,
    Function,
    Instruction,
    Module,
    Node,
    Value,
    constant,
)
from softwarp.ir.printer import print_module
from softwarp.ir.reader import read_unit
from softwarp.ir.types import I32, VOID, Type
from softwarp.passes.amdgpu_to_nvvm import AMDGPU_LAYOUT
from softwarp.passes.rewriting import (
    definitions,
    remove_unused,
    replace_everywhere,
    rewrite,
    space_of,
)
from softwarp.targets.amdgpu.builtins import Lowering
from softwarp.targets.amdgpu.machines import TARGETS, TRIPLE, machine

_CODE_OBJECT_VERSION = 500
_KERNEL_CONVENTION = "amdgpu_kernel"


class Kernel(NamedTuple):
    name: str
    module: Module
    # Thread IR passes integers. Where a parameter is known to be a pointer or a float, its type.
    parameter_types: Sequence[Type | None]
    max_threads: int


def compile_kernels(kernels: Sequence[Kernel], target: str, level: int) -> Unit:
    """The optimized module, ready to emit. Consumes the kernels' modules."""
    module = _join([kernel.module for kernel in kernels])
    rewrite(module, Lowering(target, TARGETS[target]))
    _describe_module(module)
    _describe_functions(module, target)
    for kernel in kernels:
        _describe_kernel(module.functions[kernel.name], kernel)
    remove_unused(module)
    if builtins.EXIT in module.functions:
        module = _return_instead_of_exit(module, target)
    unit = Unit(print_module(module))
    unit.optimize(machine(target), level)
    return unit


def _join(modules: Sequence[Module]) -> Module:
    """One name means one thing in all of `modules`."""
    joined = Module(triple=TRIPLE, layout=AMDGPU_LAYOUT)
    substitutes: dict[Value, Value] = {}
    for module in modules:
        for name, variable in module.variables.items():
            substitutes[variable] = joined.variables.setdefault(name, variable)
        for name, function in module.functions.items():
            substitutes[function] = joined.functions.setdefault(name, function)
    replace_everywhere(joined, {old: new for old, new in substitutes.items() if old is not new})
    return joined


def _describe_module(module: Module) -> None:
    must_agree, version = constant(I32, 1), constant(I32, _CODE_OBJECT_VERSION)
    flag = Node(operands=[must_agree, '!"amdhsa_code_object_version"', version])
    module.metadata["llvm.module.flags"] = [flag]
    for variable in module.variables.values():
        if space_of(variable) == SHARED:
            continue
        if not variable.initializer:
            raise CompileError(
                f"the initializer of '{variable.name}' holds part of an address, or a kernel's; "
                "that is not supported on AMD GPUs"
            )
        variable.qualifiers, variable.externally_initialized = ("protected",), True


def _describe_functions(module: Module, target: str) -> None:
    for function in definitions(module):
        function.attributes = (
            f'convergent nobuiltin nounwind "target-cpu"="{target}" '
            f'"target-features"="{machine(target).features}"'
        )
        for call in function.instructions():
            if call.op == "call" and not call.callee:
                call.site = CallSite(attributes="convergent")


def _describe_kernel(function: Function, kernel: Kernel) -> None:
    function.convention, function.qualifiers = _KERNEL_CONVENTION, ("protected",)
    function.attributes += (
        f' "amdgpu-flat-work-group-size"="1,{kernel.max_threads}" "uniform-work-group-size"="true"'
    )
    bits: dict[Value, Value] = {}
    for index, type in enumerate(kernel.parameter_types):
        old = function.arguments[index]
        if type and not old.byref:
            new = function.arguments[index] = Argument(type, old.name)
            bits[old] = cast = Instruction(old.type, "bitcast" if type.bits else "ptrtoint", [new])
            function.blocks[0].body.insert(0, cast)
    function.replace(bits)


def _return_instead_of_exit(module: Module, target: str) -> Module:
    """AMD's instruction would end the whole wave, so move each exit into a kernel and return."""
    callers: dict[str, list[str]] = {}
    for function in definitions(module):
        for call in function.instructions():
            callers.setdefault(call.callee, []).append(function.name)
    for name in reachable(callers[builtins.EXIT], lambda name: callers.get(name, ())):
        if module.functions[name].convention != _KERNEL_CONVENTION:
            module.functions[name].attributes += " alwaysinline"
    module.functions[builtins.EXIT].attributes = "noreturn nounwind"
    unit = Unit(print_module(module))
    unit.optimize(machine(target), 0)
    unit.run_passes(machine(target), ["simplify_cfg"])  # now `unreachable` follows each exit
    module = read_unit(unit)
    remove_unused(module)
    for function in definitions(module):
        for block in function.blocks:
            if not any(call.callee == builtins.EXIT for call in block.body):
                continue
            if function.convention != _KERNEL_CONVENTION:
                raise CompileError(
                    f"'exit' in a function that is recursive or called through a pointer "
                    f"is not supported on {target}, in '{function.name}'"
                )
            block.body[-2:] = [Instruction(VOID, "ret", [])]
    remove_unused(module)
    return module
