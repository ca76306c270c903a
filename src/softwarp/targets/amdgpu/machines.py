"""The AMD GPUs that code can be made for."""

from softwarp.errors import CompileError
from softwarp.ir.llvm import Machine

TRIPLE = "amdgcn-amd-amdhsa"

_WAVE64 = ("900", "902", "904", "906", "908", "909", "90a", "90c", "942", "950")
_WAVE32 = (
    *range(1010, 1014),
    *range(1030, 1037),
    *range(1100, 1104),
    *range(1150, 1154),
    *range(1200, 1202),
)
# The lanes in a wave of each.
TARGETS = {**{f"gfx{n}": 64 for n in _WAVE64}, **{f"gfx{n}": 32 for n in _WAVE32}}


def machine(target: str) -> Machine:
    if target not in TARGETS:
        raise CompileError(f"error: there is no target '{target}'; AMD's are {', '.join(TARGETS)}")
    return Machine(TRIPLE, target, f"+wavefrontsize{TARGETS[target]}")
