"""The registers and variables of one function while it is lifted."""

from collections.abc import Hashable, Sequence

from softwarp.errors import CompileError
from softwarp.ir.builder import Builder
from softwarp.ir.model import Value
from softwarp.ir.ssa import Variables
from softwarp.ptx.syntax import Operand


class Frame:
    builder: Builder
    variables: Variables

    def error(self, message: str, operand: "Operand | None" = None) -> CompileError:
        raise NotImplementedError

    def read(self, operand: Operand, type: str, wide: bool = False) -> Value:
        raise NotImplementedError

    def write(self, operand: Operand, value: Value, signed: bool | None = None) -> None:
        raise NotImplementedError

    def assign(self, key: Hashable, value: Value) -> None:
        raise NotImplementedError

    def elements(self, operand: Operand, count: int | None) -> Sequence[Operand]:
        raise NotImplementedError

    def address(self, operand: Operand, space: int) -> Value:
        raise NotImplementedError
