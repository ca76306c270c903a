"""The second half of the road: PTX to thread IR, and on to code for the CPU."""

import os
import pickle
import threading
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from softwarp import ptx
from softwarp.compiler import cache, progress
from softwarp.compiler.sources import Ptx
from softwarp.errors import CompileError
from softwarp.ir.printer import print_module
from softwarp.ptx.footprint import Footprint
from softwarp.targets import cpu

# One thread compiles at a time. A fork waits, so that the child inherits none of LLVM's locks.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def choose_cpu(name: str | None) -> str:
    name = name or os.environ.get("SOFTWARP_CPU") or "host"
    if name not in cpu.CPUS:
        raise CompileError(f"there is no CPU {name!r}; choose one of {', '.join(cpu.CPUS)}")
    return name


class Contents(NamedTuple):
    """What a launch needs to know of a program."""

    kernels: Mapping[str, ptx.KernelInfo]
    variables: Mapping[str, ptx.VariableInfo]
    functions: Collection[str]
    footprints: Mapping[str, Footprint]


class LinkedPtx:
    """PTX modules linked into one program, whose kernels are compiled one at a time.

    With a warm cache, the text is never parsed.
    """

    def __init__(self, units: Sequence[Ptx]) -> None:
        self.units = units
        self._digest = cache.digest(part for unit in units for part in unit)
        self.program: Contents = pickle.loads(cache.cached(["ptx", self._digest], self._describe))

    @cached_property
    def parsed(self) -> ptx.Program:
        programs = [ptx.read(unit.text, unit.name) for unit in self.units]
        return programs[0] if len(programs) == 1 else ptx.link(programs)

    def _describe(self) -> bytes:
        parsed = self.parsed
        return pickle.dumps(Contents(*(getattr(parsed, field) for field in Contents._fields)))

    def thread_ir(self, kernel: str) -> str:
        return print_module(self.parsed.lift(kernel))

    def vector_ir(self, kernel: str, options: cpu.Options) -> str:
        return cpu.vector_ir(self.parsed.lift(kernel), kernel, options)

    def explanation(self, kernel: str, options: cpu.Options) -> list[str]:
        return cpu.explanation(self.parsed.lift(kernel), kernel, options)

    def assembly(self, kernel: str, options: cpu.Options) -> str:
        return cpu.assembly(self.parsed.lift(kernel), kernel, options)

    def compile_for_cpu(self, kernel: str, options: cpu.Options) -> cpu.CpuKernel:
        def build() -> bytes:
            module = self.parsed.lift(kernel, marked=bool(options.checks))
            with progress.showing(kernel):
                return cpu.compile_kernel(module, kernel, options).to_bytes()

        with LOCK:
            code = cache.cached(["cpu", self._digest, kernel, options.key()], build)
        return cpu.CpuKernel.from_bytes(code)
