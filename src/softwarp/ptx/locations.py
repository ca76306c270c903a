"""Chooses the source line that an instruction is reported at."""

import re

from softwarp.ir.model import Location
from softwarp.ptx.syntax import Module, SourceLine, Statement

_TOOLKIT = re.compile(r"/(?:cuda(?:-[\d.]+)?|nvidia|cccl|clang|usr|targets)/")


def _is_own(path: str) -> bool:
    """Whether a file is the user's, and not of a toolkit, a Python package or NVRTC itself."""
    before_headers = "".join(path.rpartition("/include/")[:2])
    return not (_TOOLKIT.search(before_headers) or "/site-packages/" in path or "__nv_" in path)


class Locations:
    """A line of the user's own file is worth more than one of a header inlined there."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._chosen: dict[SourceLine, Location | None] = {}
        self._is_own = {n: _is_own(path) for n, path in module.files.items()}

    def of(self, statement: Statement) -> Location:
        origin, source = statement.origin, self._module.source
        location = origin and (self._chosen.get(origin) or self._choose(origin))
        return location or Location(source.name, source.line(statement.start))

    def _choose(self, origin: SourceLine) -> Location | None:
        skipped = []
        while origin not in self._chosen and origin.caller and not self._is_own.get(origin.file):
            skipped.append(origin)
            origin = origin.caller
        if origin not in self._chosen:
            path = self._module.files.get(origin.file)
            self._chosen[origin] = Location(path, origin.line) if path else None
        self._chosen.update(dict.fromkeys(skipped, self._chosen[origin]))
        return self._chosen[origin]
