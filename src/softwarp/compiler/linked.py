"""The second half of the road: PTX to thread IR, and on to code for the CPU."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property

from softwarp import ptx
from softwarp.compiler import cache
from softwarp.compiler.sources import Ptx
from softwarp.errors import CompileError
from softwarp.ir.printer import print_module
from softwarp.targets import cpu

# One thread compiles at a time. A fork waits, so that the child inherits none of LLVM's locks.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def choose_cpu(name: str | None) -> str:
    name = name or os.environ.get("SOFTWARP_CPU") or "host"
    if name not in cpu.CPUS:
        raise CompileError(f"there is no CPU {name!r}; choose one of {', '.join(cpu.CPUS)}")
    return name


class LinkedPtx:
    """PTX modules linked into one program, whose kernels are compiled one at a time."""

    def __init__(self, units: Sequence[Ptx]) -> None:
        self.units = units
        programs = [ptx.read(unit.text, unit.name) for unit in units]
        self.program = programs[0] if len(programs) == 1 else ptx.link(programs)

    def thread_ir(self, kernel: str) -> str:
        return print_module(self.program.lift(kernel))

    def vector_ir(self, kernel: str, options: cpu.Options) -> str:
        return cpu.vector_ir(self.program.lift(kernel), kernel, options)

    def assembly(self, kernel: str, options: cpu.Options) -> str:
        return cpu.assembly(self.program.lift(kernel), kernel, options)

    def compile_for_cpu(self, kernel: str, options: cpu.Options) -> cpu.CpuKernel:
        def build() -> bytes:
            return cpu.compile_kernel(self.program.lift(kernel), kernel, options).to_bytes()

        with LOCK:
            code = cache.cached(["cpu", self._digest, kernel, options.key()], build)
        return cpu.CpuKernel.from_bytes(code)

    @cached_property
    def _digest(self) -> str:
        return cache.digest(part for unit in self.units for part in unit)
