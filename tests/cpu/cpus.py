"""The kinds of CPU that this machine can stand in for."""

from softwarp.targets import cpu

RUNNABLE = [name for name in ("avx512", "avx2", "generic") if cpu.can_run(name)]
