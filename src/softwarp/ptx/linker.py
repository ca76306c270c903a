"""Gives each symbol of one or more modules its definition, and a name that is unique."""

from collections import Counter
from collections.abc import Sequence

from softwarp.errors import CompileError
from softwarp.ptx.syntax import Declaration, Function, Module

Symbol = Declaration | Function


class Symbols:
    """`names` has each symbol that is kept. One that is not defined anywhere stands for itself."""

    def __init__(self, modules: Sequence[Module]) -> None:
        self.names: dict[Symbol, str] = {}
        self._homes: dict[Symbol, Module] = {}
        self._neighbours: dict[Symbol, dict[str, Declaration]] = {}  # in one function
        self._exported: dict[str, Symbol] = {}
        self._uses: Counter[str] = Counter()
        private = []
        for module in modules:
            self._homes.update(dict.fromkeys(module.symbols.values(), module))
            for symbol in module.symbols.values():
                if symbol.name in module.aliases:
                    if symbol.linkage:
                        self._export(symbol.name, module.symbols[module.aliases[symbol.name]])
                elif _is_exported(symbol):
                    self._export(symbol.name, symbol)
                else:
                    private.append(symbol)
        # Symbols that other modules see keep their names. Kernels come next, as users ask for them.
        exported = [symbol for name, symbol in self._exported.items() if name == symbol.name]
        for symbol in exported + sorted(private, key=lambda symbol: not _is_kernel(symbol)):
            self._name(symbol)
        for function in [symbol for symbol in self.names if isinstance(symbol, Function)]:
            neighbours = {variable.name: variable for variable in function.variables}
            for variable in function.variables:
                self._homes[variable] = self._homes[function]
                self._neighbours[variable] = neighbours
                self._name(variable)

    def home(self, symbol: Symbol) -> Module:
        return self._homes[symbol]

    def find(self, module: Module, name: str) -> Symbol | None:
        """What a name at the top level of `module` refers to."""
        symbol = module.symbols.get(module.aliases.get(name, name))
        if symbol and _is_exported(symbol):
            symbol = self._exported[symbol.name]
        if symbol and symbol not in self.names:  # an alias of a weak function that was replaced
            symbol = self._exported[symbol.name]
        return symbol

    def target(self, variable: Declaration, name: str) -> Symbol:
        """What a name in the initializer of `variable` refers to."""
        symbol = self._neighbours.get(variable, {}).get(name) or self.find(
            self.home(variable), name
        )
        if isinstance(symbol, Function):
            return symbol
        if not symbol or not symbol.is_defined:
            raise self.error(variable, f"the initializer uses '{name}', which is not defined")
        if symbol.space not in ("global", "const"):
            raise self.error(variable, f"the initializer uses '{name}', a .{symbol.space} variable")
        return symbol

    def error(self, symbol: Symbol, message: str) -> CompileError:
        return self.home(symbol).source.error(symbol.start, len(symbol.name), message)

    def _export(self, name: str, symbol: Symbol) -> None:
        old = self._exported.setdefault(name, symbol)
        if old is symbol:
            return
        source = self.home(old).source
        where = f"{source.name}:{source.line(old.start)}"
        if _kind(old) != _kind(symbol):
            raise self.error(symbol, f"'{name}' is a {_kind(old)} at {where}")
        if _strength(old)[0] == _strength(symbol)[0] == _STRONG:
            raise self.error(symbol, f"'{name}' is already defined at {where}")
        self._exported[name] = max(old, symbol, key=_strength)

    def _name(self, symbol: Symbol) -> None:
        """No PTX name has a dot, so ``name.1`` is free."""
        uses = self._uses[symbol.name]
        self.names[symbol] = f"{symbol.name}.{uses}" if uses else symbol.name
        self._uses[symbol.name] += 1


_STRONG = 3


def _strength(symbol: Symbol) -> tuple[int, int]:
    """Of two symbols with one name, the stronger is kept."""
    if not symbol.is_defined:
        return 0, 0
    if isinstance(symbol, Declaration) and symbol.linkage == "common":
        return 2, 2 * symbol.size + bool(symbol.data)
    return (1 if symbol.linkage == "weak" else _STRONG), 0


def _kind(symbol: Symbol) -> str:
    if isinstance(symbol, Declaration):
        return f".{symbol.space} variable"
    return "kernel" if symbol.is_kernel else "function"


def _is_kernel(symbol: Symbol) -> bool:
    return isinstance(symbol, Function) and symbol.is_kernel


def _is_exported(symbol: Symbol) -> bool:
    return bool(symbol.linkage) or not symbol.is_defined
