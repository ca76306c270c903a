"""Constant expressions, which the ISA evaluates in 64 bits by simplified rules of C."""

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from softwarp.ir.model import to_signed
from softwarp.ptx import limits
from softwarp.ptx.scanner import Scanner
from softwarp.ptx.syntax import Float

_ALL_ONES = (1 << 64) - 1
_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


class Integer(NamedTuple):
    value: int
    unsigned: bool = False


class Symbolic(NamedTuple):
    """A name plus an offset. `byte` is set by the mask operator, ``0xff00(name)``."""

    name: str
    offset: int = 0
    generic: bool = False
    byte: int | None = None


Result = Integer | Float | Symbolic

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS) for symbol in row.split()}
_Operators = dict[str, Callable[[Any, Any], Any]]
_ARITHMETIC: _Operators = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE: _Operators = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_LOGICAL: _Operators = {"&&": lambda a, b: bool(a and b), "||": lambda a, b: bool(a or b)}
_COMPARISONS: _Operators = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d{0,19})(U?)")
_FLOAT_BITS = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")
_DECIMAL = re.compile(r"(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d++)?")


def float_value(number: Float) -> float:
    packed = number.bits.to_bytes(number.width // 8, "little")
    return float(struct.unpack(_FORMATS[number.width], packed)[0])


def nearest_float(value: float, width: int = 64) -> Float:
    try:
        packed = struct.pack(_FORMATS[width], value)
    except OverflowError:
        packed = struct.pack(_FORMATS[width], math.copysign(math.inf, value))
    return Float(int.from_bytes(packed, "little"), width)


def constant_bits(number: int | Float, type: str, width: int) -> int | None:
    """A constant as the bits of a PTX type, or None if it cannot have that type."""
    is_float = type in ("f16", "f32", "f64")
    if isinstance(number, int):
        if type == "pred":
            return int(number != 0)
        return nearest_float(number, width).bits if is_float else number & ((1 << width) - 1)
    if is_float or type in ("b32", "b64"):
        same = number.width == width
        return number.bits if same else nearest_float(float_value(number), width).bits
    return number.bits if number.width == width else None


def literal(token: str) -> Integer | Float | None:
    if found := _INTEGER.fullmatch(token):
        digits = found[1]
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        return Integer(value, bool(found[2] or value >> 63)) if value <= _ALL_ONES else None
    if _FLOAT_BITS.fullmatch(token):
        return Float(int(token[2:], 16), 4 * len(token) - 8)
    return nearest_float(float(token)) if _DECIMAL.fullmatch(token) else None


def integer(scanner: Scanner) -> int:
    """An expression that must give an integer."""
    start = scanner.start
    result = expression(scanner)
    if not isinstance(result, Integer):
        raise scanner.source.error(start, 1, "expected an integer constant")
    return result.value


def expression(scanner: Scanner, depth: int = 0) -> Result:
    condition = _binary(scanner, 0, depth)
    start = scanner.start
    if not scanner.accept("?"):
        return condition
    first = expression(scanner, depth + 1)
    scanner.expect(":")
    second = expression(scanner, depth + 1)
    if not isinstance(condition, Integer) or type(first) is not type(second):
        raise scanner.source.error(start, 1, "'?' needs an integer and two values of one kind")
    if isinstance(first, Integer) and isinstance(second, Integer):
        chosen = first if condition.value else second
        return _wrap(chosen.value, first.unsigned or second.unsigned)
    return first if condition.value else second


def _binary(scanner: Scanner, lowest: int, depth: int) -> Result:
    left = _unary(scanner, depth)
    while _PRECEDENCE.get(scanner.token, -1) >= lowest:
        start, symbol = scanner.start, scanner.advance()
        right = _binary(scanner, _PRECEDENCE[symbol] + 1, depth + 1)
        try:
            result = _combine(symbol, left, right)
        except ZeroDivisionError:
            raise scanner.source.error(start, 1, "division by zero in a constant") from None
        if result is None:
            raise scanner.source.error(start, len(symbol), f"'{symbol}' cannot take these operands")
        left = result
    return left


def _unary(scanner: Scanner, depth: int) -> Result:
    if depth > limits.EXPRESSION_DEPTH:
        raise scanner.error(f"expressions nest deeper than the limit of {limits.EXPRESSION_DEPTH}")
    start = scanner.start
    if scanner.token in ("+", "-", "!", "~"):
        symbol = scanner.advance()
    elif scanner.token == "(" and scanner.peek() in (".s64", ".u64"):
        scanner.advance()
        symbol = scanner.advance()
        scanner.expect(")")
    else:
        return _primary(scanner, depth)
    value = _unary(scanner, depth + 1)
    if isinstance(value, Float) and symbol in "+-":
        return Float(value.bits ^ ((symbol == "-") << (value.width - 1)), value.width)
    if not isinstance(value, Integer):
        raise scanner.source.error(start, 1, f"'{symbol}' cannot take this operand")
    return {
        "+": value,
        "-": _wrap(-value.value, value.unsigned),
        "!": Integer(int(not value.value)),
        "~": _wrap(~value.value, True),
        ".s64": _wrap(value.value, False),
        ".u64": _wrap(value.value, True),
    }[symbol]


def _primary(scanner: Scanner, depth: int) -> Result:
    start = scanner.start
    if scanner.token == "(":
        return _parenthesized(scanner, depth)
    if scanner.kind == "name":
        name = scanner.advance()
        if name == "generic" and scanner.token == "(":
            inner = _parenthesized(scanner, depth)
            if not isinstance(inner, Symbolic):
                raise scanner.source.error(start, len(name), "generic() takes a variable")
            return inner._replace(generic=True)
        return Integer(32) if name == "WARP_SZ" else Symbolic(name)
    token = scanner.take("number", "a value")
    number = literal(token)
    if number is None:
        raise scanner.source.error(start, len(token), "malformed number, or one past 64 bits")
    if isinstance(number, Float) or scanner.token != "(":
        return number
    byte, inner = (number.value.bit_length() - 1) // 8, _parenthesized(scanner, depth)
    if byte < 0 or number.value != 0xFF << 8 * byte or isinstance(inner, Float):
        raise scanner.source.error(start, len(token), "a mask takes one byte of an integer")
    if isinstance(inner, Symbolic):
        return inner._replace(byte=byte)
    return Integer(inner.value >> 8 * byte & 0xFF)


def _parenthesized(scanner: Scanner, depth: int) -> Result:
    scanner.expect("(")
    result = expression(scanner, depth + 1)
    scanner.expect(")")
    return result


def _wrap(value: int, unsigned: bool) -> Integer:
    value &= _ALL_ONES
    return Integer(value if unsigned else to_signed(value, 64), unsigned)


def _combine(symbol: str, left: Result, right: Result) -> Result | None:
    if isinstance(left, Integer) and isinstance(right, Integer):
        return _combine_integers(symbol, left, right)
    if isinstance(left, Integer) and isinstance(right, Symbolic) and symbol == "+":
        return _combine(symbol, right, left)
    if isinstance(left, Symbolic):
        if isinstance(right, Integer) and symbol in "+-" and left.byte is None:
            offset = _ARITHMETIC[symbol](left.offset, right.value)
            return left._replace(offset=_wrap(offset, False).value)
        return None
    if isinstance(right, Symbolic):
        return None
    a, b = (float_value(x) if isinstance(x, Float) else float(x.value) for x in (left, right))
    if symbol in _COMPARISONS:
        return Integer(int(_COMPARISONS[symbol](a, b)))
    if symbol == "/":
        return nearest_float(a / b)
    return nearest_float(_ARITHMETIC[symbol](a, b)) if symbol in _ARITHMETIC else None


def _combine_integers(symbol: str, left: Integer, right: Integer) -> Integer:
    if symbol in ("<<", ">>"):
        count = min(right.value & _ALL_ONES, 64)
        return _wrap(left.value << count if symbol == "<<" else left.value >> count, left.unsigned)
    if symbol == "%":
        return _wrap((left.value & _ALL_ONES) % (right.value & _ALL_ONES), False)
    unsigned = left.unsigned or right.unsigned
    a, b = _wrap(left.value, unsigned).value, _wrap(right.value, unsigned).value
    if symbol == "/":
        return _wrap(abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1), unsigned)
    if test := _COMPARISONS.get(symbol) or _LOGICAL.get(symbol):
        return Integer(int(test(a, b)))
    return _wrap((_ARITHMETIC.get(symbol) or _BITWISE[symbol])(a, b), unsigned)
