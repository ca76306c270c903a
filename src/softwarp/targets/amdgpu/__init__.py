"""Thread IR to AMDGPU IR, assembly and object code."""

from softwarp.targets.amdgpu.machines import TARGETS, machine
from softwarp.targets.amdgpu.program import Kernel, compile_kernels

__all__ = ["TARGETS", "Kernel", "compile_kernels", "machine"]
