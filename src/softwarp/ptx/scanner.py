"""Splits PTX into tokens, one at a time, so that the parser can also skip ahead by a pattern."""

import re

from softwarp.errors import CompileError
from softwarp.ptx.source import Source

NAME = r"(?:[A-Za-z_$][\w$]*+|%[\w$]++)"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<name>{NAME})
      | (?P<number>0[xXfFdDbB]\w*+ | (?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?\w*+)
      | (?P<directive>\.[\w$]++(?:::\w++)*+)
      | (?P<string>{_STRING})
      | (?P<symbol><<|>>|<=|>=|==|!=|&&|\|\||.)
      | (?P<end>\Z)
    )""",
    re.ASCII | re.VERBOSE,
)
_IGNORED = re.compile(
    r'//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?'
    r"|@@DWARF[^\n]*+|# *(?:line|file|\d)[^\n]*+"
)


class Scanner:
    """`token` is the next token, `kind` is its group in the pattern, and `start` is its offset."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = _IGNORED.sub(self._blank, source.text)
        self.seek(0)

    def _blank(self, found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("/*") and not text[2:].endswith("*/"):
            raise self.source.error(found.start(), 2, "this comment never ends")
        return text if text[0] == '"' else " " * len(text)

    def seek(self, offset: int) -> None:
        found = _TOKEN.match(self.text, offset)
        assert found and found.lastgroup
        self.kind = found.lastgroup
        self.token = found[self.kind]
        self.start, self.end = found.span(self.kind)

    def advance(self) -> str:
        token = self.token
        self.seek(self.end)
        return token

    def peek(self) -> str:
        """The token after the next."""
        found = _TOKEN.match(self.text, self.end)
        return found[0].lstrip() if found else ""

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.seek(self.end)
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.expected(f"'{token}'")

    def take(self, kind: str, description: str = "") -> str:
        if self.kind != kind:
            raise self.expected(description or f"a {kind}")
        return self.advance()

    def expected(self, description: str) -> CompileError:
        if self.kind == "end":
            last = max(len(self.text.rstrip()) - 1, 0)
            return self.source.error(last, 1, f"expected {description}, but the file ends")
        return self.error(f"expected {description}, found {self.token[:40]!r}")

    def error(self, message: str) -> CompileError:
        return self.source.error(self.start, self.end - self.start, message)
