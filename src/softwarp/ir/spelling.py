"""How LLVM's text spells strings, names and numbers, in both directions."""

import math
import re
import struct

from softwarp.ir.model import Constant
from softwarp.ir.types import BF16, F16, F32, I1, FloatType, PointerType, Type

_PLAIN_NAME = re.compile(r"[-a-zA-Z$._][-a-zA-Z$._0-9]*")
_ESCAPES = {
    byte: f"\\{byte:02X}" for byte in range(256) if not 32 <= byte < 127 or chr(byte) in '"\\'
}
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")


def quote_bytes(data: bytes) -> str:
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def quote(text: str) -> str:
    return quote_bytes(text.encode(errors="surrogateescape"))


def unquote_bytes(text: str) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return _ESCAPE.sub(unescape, text[1:-1].encode(errors="surrogateescape"))


def unquote(text: str) -> str:
    return unquote_bytes(text).decode(errors="surrogateescape")


def identifier(name: str) -> str:
    """`name` as it stands after ``%`` or ``@``."""
    return name if _PLAIN_NAME.fullmatch(name) else quote(name)


def name_of(identifier: str) -> str:
    return unquote(identifier) if identifier.startswith('"') else identifier


def number(constant: Constant) -> str:
    type, bits = constant.type, constant.bits
    if type is I1:
        return "true" if bits else "false"
    if isinstance(type, PointerType):
        return f"inttoptr (i64 {bits} to {type})" if bits else "null"
    if not isinstance(type, FloatType):
        return str(constant.signed)
    if type in (F16, BF16):
        return f"0x{'H' if type is F16 else 'R'}{bits:04X}"
    if type is F32:
        bits = _widen(bits)
    (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
    decimal = f"{value:e}"
    return decimal if math.isfinite(value) and float(decimal) == value else f"0x{bits:016X}"


def float_bits(text: str, type: Type) -> int:
    """The bit pattern of a half, bfloat, float or double as LLVM prints it."""
    if type in (F16, BF16):
        return int(text[3:], 16)
    if text.startswith("0x"):
        bits = int(text, 16)
    else:
        bits = int.from_bytes(struct.pack("<d", float(text)), "little")
    return _narrow(bits) if type is F32 else bits


# LLVM writes a float as the double of the same value. A NaN is converted by hand, because the
# processor would make a signalling one quiet.
def _widen(bits: int) -> int:
    if (bits >> 23) & 0xFF == 0xFF:
        return (bits >> 31) << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
    (value,) = struct.unpack("<f", bits.to_bytes(4, "little"))
    return int.from_bytes(struct.pack("<d", value), "little")


def _narrow(bits: int) -> int:
    if (bits >> 52) & 0x7FF == 0x7FF:
        return (bits >> 63) << 31 | 0xFF << 23 | (bits >> 29) & 0x7FFFFF
    (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
    return int.from_bytes(struct.pack("<f", value), "little")
