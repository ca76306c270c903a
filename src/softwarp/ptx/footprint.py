"""The memory that a kernel declares, which clients ask about long before they launch it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from softwarp.ptx.linker import Symbol, Symbols
from softwarp.ptx.syntax import Declaration, Function, Statement


class Footprint(NamedTuple):
    """Bytes in a kernel and in the functions that it names. `local` is for one thread."""

    shared: int
    local: int


def footprints(symbols: Symbols, kernels: Mapping[str, Function]) -> dict[str, Footprint]:
    @cache
    def uses(function: Function) -> list[Symbol]:
        return list(dict.fromkeys(_symbols_used(symbols, function)))

    return {name: _footprint(kernel, uses) for name, kernel in kernels.items()}


def _footprint(kernel: Function, uses: Callable[[Function], list[Symbol]]) -> Footprint:
    reached: dict[Symbol, None] = {kernel: None}
    waiting = [kernel]
    while waiting:
        for symbol in uses(waiting.pop()):
            if symbol not in reached and isinstance(symbol, Function) and symbol.is_defined:
                waiting.append(symbol)
            reached[symbol] = None
    sizes = {"shared": 0, "local": 0}
    for symbol in reached:
        if isinstance(symbol, Declaration) and symbol.space in sizes and symbol.is_defined:
            sizes[symbol.space] += -sizes[symbol.space] % symbol.align + symbol.size
    return Footprint(**sizes)


def _symbols_used(symbols: Symbols, function: Function) -> Iterator[Symbol]:
    module = symbols.home(function)
    for statement in function.body or ():
        if isinstance(statement, Statement):
            for name in _names(statement.operands):
                found = statement.scope.find(name, statement.start) or symbols.find(module, name)
                if isinstance(found, Declaration | Function):
                    yield found


def _names(operands: tuple[object, ...]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, tuple):
            yield from _names(operand)
        elif isinstance(operand, str) and not operand.startswith("%"):
            yield operand
