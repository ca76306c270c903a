"""Parses an instruction's operands: by tokens, or at once where they are of the usual shapes."""

import re

from softwarp.ptx.expressions import Integer, Symbolic, expression, literal
from softwarp.ptx.scanner import NAME, Scanner
from softwarp.ptx.syntax import (
    Address,
    Displaced,
    Float,
    Group,
    Indexed,
    Negated,
    Not,
    Operand,
    Pair,
    Selected,
    Vector,
)

_DECIMAL = r"-?(?:0|[1-9]\d{0,17})"
_USUAL = re.compile(
    rf"""\s*+(?!WARP_SZ)(?:
        (?P<name>{NAME})
      | (?P<decimal>{_DECIMAL})
      | \[\s*+(?!WARP_SZ)(?P<base>{NAME})\s*+(?:\+\s*+(?P<offset>{_DECIMAL})\s*+)?\]
      | (?P<number>\d\w*+)
      | \{{(?P<vector>[^{{}}]++)\}}
    )\s*+""",
    re.ASCII | re.VERBOSE,
)
_OUTER_COMMA = re.compile(r"(\s*+\{[^{}]*+\}\s*+|[^,]*+)(?:,|(?s:.+))")


class UsualOperands(dict[str, Operand]):
    """Operands by their text. Anything out of the ordinary is a KeyError."""

    def __missing__(self, text: str) -> Operand:
        found = _USUAL.fullmatch(text)
        kind = found.lastgroup if found else None
        operand: Operand
        if not found or not kind:
            raise KeyError(text)
        if kind == "name":
            operand = found[kind]
        elif kind == "decimal":
            operand = int(found[kind])
        elif kind == "vector":
            elements = tuple([self[element] for element in found[kind].split(",")])
            if any(isinstance(element, Address) for element in elements):
                raise KeyError(text)
            operand = Vector(elements)
        elif kind != "number":
            operand = Address(found["base"], int(found["offset"] or 0))
        elif (number := literal(found[kind])) is not None:
            operand = number.value if isinstance(number, Integer) else number
        else:
            raise KeyError(text)
        self[text] = operand
        return operand

    def parse(self, text: str) -> tuple[Operand, ...]:
        pieces = _OUTER_COMMA.findall(text + ",") if "{" in text else text.split(",")
        if "{" in text and sum(map(len, pieces)) + len(pieces) != len(text) + 1:
            raise KeyError(text)
        return tuple([self[piece] for piece in pieces]) if text else ()


def parse_operands(scanner: Scanner, is_call: bool) -> tuple[Operand, ...]:
    """The operands up to and including the semicolon."""
    operands: list[Operand] = []
    while scanner.token != ";" or operands:
        if is_call and scanner.accept("("):
            operands.append(Group(() if scanner.accept(")") else _list(scanner, ")")))
        elif scanner.accept("["):
            operands.append(_address(scanner))
        else:
            operands.append(_paired(scanner))
        if not scanner.accept(","):
            break
    if not scanner.accept(";"):
        raise scanner.expected("',' or ';'")
    return tuple(operands)


def _address(scanner: Scanner) -> Operand:
    base = _scalar(scanner)
    rest = []
    while scanner.accept(","):
        rest.append(_value(scanner))
    scanner.expect("]")
    scanner.accept(".unified")
    if isinstance(base, Displaced):
        return Address(base.base, base.offset, tuple(rest))
    return Address(base, 0, tuple(rest))


def _paired(scanner: Scanner) -> Operand:
    first = _value(scanner)
    return Pair(first, scanner.take("name", "a predicate")) if scanner.accept("|") else first


def _value(scanner: Scanner) -> Operand:
    return Vector(_list(scanner, "}")) if scanner.accept("{") else _scalar(scanner)


def _list(scanner: Scanner, closing: str) -> tuple[Operand, ...]:
    elements = [_scalar(scanner)]
    while scanner.accept(","):
        elements.append(_scalar(scanner))
    scanner.expect(closing)
    return tuple(elements)


def _scalar(scanner: Scanner) -> Operand:
    if scanner.token in ("!", "-") and _is_name(scanner.peek()):
        wrap = Not if scanner.advance() == "!" else Negated
        return wrap(_selected(scanner))
    if not _is_name(scanner.token) or scanner.peek() in ("+", "-"):
        return _displaced(scanner)
    operand = _selected(scanner)
    if isinstance(operand, str) and scanner.accept("["):
        operand = Indexed(operand, _displaced(scanner))
        scanner.expect("]")
    return operand


def _is_name(token: str) -> bool:
    return token != "WARP_SZ" and re.fullmatch(NAME, token) is not None


def _selected(scanner: Scanner) -> Operand:
    name = scanner.advance()
    return Selected(name, scanner.advance()[1:]) if scanner.kind == "directive" else name


def _displaced(scanner: Scanner) -> str | int | Float | Displaced:
    start = scanner.start
    result = expression(scanner)
    if not isinstance(result, Symbolic):
        return result.value if isinstance(result, Integer) else result
    if result.generic or result.byte is not None:
        raise scanner.source.error(start, 1, "generic() and masks belong in initializers")
    return Displaced(result.name, result.offset) if result.offset else result.name
