"""Decides whether two pointers can address the same bytes."""

from softwarp.ir.builtins import CONSTANT, GENERIC, GLOBAL, SHARED
from softwarp.ir.model import Argument, Instruction, Value, Variable
from softwarp.passes.rewriting import space_of, strip_offsets

_CLUSTER_SHARED = 7
_SPIR_GENERIC = 4
# Spaces that are views of another one, by the start of the target triple.
_VIEWS = {
    "nvptx": {_CLUSTER_SHARED: SHARED},
    "amdgcn": dict.fromkeys((CONSTANT, 6, 7, 8, 9), GLOBAL),
    "spir": dict.fromkeys((2, 5, 6), GLOBAL),
}


class Overlap:
    def __init__(self, triple: str) -> None:
        family = next((name for name in _VIEWS if triple.startswith(name)), "nvptx")
        self.generic = _SPIR_GENERIC if family == "spir" else GENERIC
        self._views = _VIEWS[family]

    def is_possible(self, written: Value, other: Value) -> bool:
        """False only if no store through `written` can change what `other` reads."""
        a, b = strip_offsets(written), strip_offsets(other)
        spaces = {self._memory(written, a), self._memory(other, b)}
        if len(spaces) == 2 and self.generic not in spaces:
            return False
        return a is b or not (_are_distinct(a, b) or _are_distinct(b, a))

    def _memory(self, pointer: Value, base: Value) -> int:
        space = space_of(base if space_of(pointer) == self.generic else pointer)
        return self._views.get(space, space)


def _are_distinct(a: Value, b: Value) -> bool:
    if _is_private(a):
        return _is_private(b) or isinstance(b, Argument | Variable)
    # Every external shared variable starts at the dynamic shared memory.
    return (
        isinstance(a, Variable)
        and isinstance(b, Variable)
        and (a.initializer is not None or space_of(a) != SHARED)
    )


def _is_private(base: Value) -> bool:
    """Whether no other argument or variable leads to this object while the function runs."""
    if isinstance(base, Argument):
        return "noalias" in base.attributes or base.byval is not None
    return isinstance(base, Instruction) and base.op == "alloca"
