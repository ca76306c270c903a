"""The CPU target: thread IR to vector code, one warp to a vector.

The functions here consume the module that they are given. They import the compiler only when
called, because a launch from the cache does not need it.
"""

from softwarp.ir.model import Module
from softwarp.targets.cpu.kernel import CpuKernel
from softwarp.targets.cpu.machines import CPUS, Options, can_run

__all__ = [
    "CPUS",
    "CpuKernel",
    "Options",
    "assembly",
    "can_run",
    "compile_kernel",
    "explanation",
    "vector_ir",
]


def vector_ir(module: Module, kernel: str, options: Options) -> str:
    from softwarp.targets.cpu import pipeline

    return str(pipeline.optimize(pipeline.make_plan(module, kernel, options)))


def assembly(module: Module, kernel: str, options: Options) -> str:
    from softwarp.targets.cpu import pipeline

    plan = pipeline.make_plan(module, kernel, options)
    return pipeline.optimize(plan).assembly(plan.cpu.machine, pipeline.level(plan))


def compile_kernel(module: Module, kernel: str, options: Options) -> CpuKernel:
    from softwarp.targets.cpu import pipeline

    plan = pipeline.make_plan(module, kernel, options)
    code = pipeline.optimize(plan).object_code(plan.cpu.machine, pipeline.level(plan))
    return pipeline.package(plan, kernel, options, code)


def explanation(module: Module, kernel: str, options: Options) -> list[str]:
    """Lines that say where gathers, divergent loops and saved values were needed."""
    from softwarp.targets.cpu import explain, functions, pipeline

    plan = pipeline.make_plan(module, kernel, options)
    functions.write_module(plan)
    return explain.explain(plan)
