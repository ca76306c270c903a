"""Device `printf`: C's formats, over arguments packed in a buffer."""

import ctypes
import re
import struct
from collections.abc import Callable

Read = Callable[[int, int], bytes]

MAX_WIDTH = 1 << 20

_CONVERSION = re.compile(
    rb"%%|%(?P<flags>[-+ #0]*)(?P<width>\*|\d{0,9})(?:\.(?P<precision>\*|\d{0,9}))?"
    rb"(?P<length>hh|h|ll|l|j|z|t|)(?P<kind>[cdiouxXpeEfFgGaAs])"
)
_snprintf = ctypes.CDLL(None).snprintf


def read_string(read: Read, address: int, limit: int | None = None) -> bytes:
    text = bytearray()
    while len(text) != limit and (byte := read(address + len(text), 1)) != b"\0":
        text += byte
    return bytes(text)


class _Arguments:
    """Each argument lies at the next multiple of its size."""

    def __init__(self, read: Read, address: int) -> None:
        self._read, self._address, self._offset = read, address, 0
        self.count = 0

    def take(self, code: str) -> int:
        size = struct.calcsize(code)
        self._offset += -self._offset % size + size
        self.count += 1
        data = self._read(self._address + self._offset - size, size)
        return int(struct.unpack(code, data)[0])

    def take_number(self, text: bytes) -> int:
        """A width or a precision."""
        number = self.take("i") if text == b"*" else int(text or 0)
        return max(-MAX_WIDTH, min(number, MAX_WIDTH))


def expand(template: bytes, read: Read, address: int) -> tuple[bytes, int]:
    """The text, and the number of arguments that it took. Unknown conversions stay as written."""
    arguments = _Arguments(read, address)

    def convert(match: re.Match[bytes]) -> bytes:
        if match[0] == b"%%":
            return b"%"
        width = arguments.take_number(match["width"])
        precision = -1 if match["precision"] is None else arguments.take_number(match["precision"])
        length, value = _value(match["kind"], match["length"], precision, arguments, read)
        spelling = b"%" + match["flags"] + b"*.*" + length + match["kind"]
        size = _snprintf(None, ctypes.c_size_t(0), spelling, width, precision, value)
        text = ctypes.create_string_buffer(size + 1)
        _snprintf(text, ctypes.c_size_t(size + 1), spelling, width, precision, value)
        return text.raw[:size]

    return _CONVERSION.sub(convert, template), arguments.count


def _value(
    kind: bytes, length: bytes, precision: int, arguments: _Arguments, read: Read
) -> tuple[bytes, object]:
    """The next argument as the host's printf takes it, with the length modifier to use."""
    if kind in b"eEfFgGaA":
        return b"", ctypes.c_double.from_buffer_copy(struct.pack("Q", arguments.take("Q")))
    if kind == b"s":
        pointer = arguments.take("Q")
        return b"", read_string(read, pointer, precision) if pointer else b"(null)"
    if kind == b"p":
        return b"", ctypes.c_void_p(arguments.take("Q"))
    if kind == b"c":
        return b"", arguments.take("i")
    if length in (b"", b"h", b"hh"):
        return length, arguments.take("i")
    return b"ll", ctypes.c_int64(arguments.take("q"))
