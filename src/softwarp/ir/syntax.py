"""Reads the types, constants and metadata within one line of text that LLVM printed."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from softwarp.errors import CompileError
from softwarp.ir import types
from softwarp.ir.model import (
    Aggregate,
    Attachments,
    Block,
    BlockAddress,
    Bytes,
    Constant,
    Function,
    Global,
    Instruction,
    Literal,
    Module,
    Node,
    Value,
)
from softwarp.ir.opcodes import BINARY, CASTS, result_type
from softwarp.ir.spelling import float_bits, name_of, unquote_bytes
from softwarp.ir.types import BF16, F16, F32, F64, METADATA, FloatType, StructType, Type

Item = TypeVar("Item")


def _parentheses(depth: int) -> str:
    nested = f"|{_parentheses(depth - 1)}" if depth else ""
    return rf'\((?:[^()"]++|"[^"]*"{nested})*+\)'


# A keyword with its arguments, such as range(i32 0, 5), is one token. So is "key"="value".
_TOKEN = re.compile(
    rf'[%@$!c]?"[^"]*"(?:="[^"]*")?|[a-z_]+{_parentheses(4)}|[%@$!#]?[-+\w$.\\]+|\S'
)
_SIMPLE_TYPES = {
    type.text: type
    for type in (
        *(types.VOID, F16, BF16, F32, F64),
        *(FloatType("x86_fp80", 80), FloatType("fp128", 128), FloatType("ppc_fp128", 128)),
        *map(types.opaque, ("metadata", "token", "label", "x86_amx")),
    )
}
_TYPE_START = re.compile(rf"[%<\[{{]|target\(|(i\d+|ptr|{'|'.join(_SIMPLE_TYPES)})$")
_EXPRESSIONS = {
    *BINARY,
    *CASTS,
    *("getelementptr", "extractelement", "insertelement", "shufflevector"),
}
_LITERALS = {"undef", "poison", "zeroinitializer", "none"}
_NUMBERS = {"null": 0, "false": 0, "true": 1}
_VALUE_WORDS = {*_EXPRESSIONS, *_LITERALS, *_NUMBERS, "splat", "dso_local_equivalent", "no_cfi"}
_VALUE_START = re.compile(rf'[-%@!<\[{{\d]|c"|blockaddress\(|({"|".join(_VALUE_WORDS)})$')


@dataclass
class Symbols:
    """What the names in a module stand for, by their text. Some are filled in after their use."""

    module: Module = field(default_factory=Module)
    globals: dict[str, Global] = field(default_factory=dict)
    type_lines: dict[str, str] = field(default_factory=dict)
    attribute_groups: dict[str, str] = field(default_factory=dict)
    comdats: dict[str, str] = field(default_factory=dict)
    nodes: defaultdict[str, Node] = field(default_factory=lambda: defaultdict(Node))
    blocks: defaultdict[tuple[Function, str], Block] = field(
        default_factory=lambda: defaultdict(Block)
    )
    # The function being read. A name used before its definition has a placeholder here.
    locals: dict[str, Value] = field(default_factory=dict)


def inside(token: str) -> str:
    """What stands in the parentheses of a token such as ``addrspace(1)``."""
    return token[token.index("(") + 1 : -1]


class Line:
    """A cursor on the tokens of one line. `next` is the empty string at the end."""

    def __init__(self, text: str, symbols: Symbols) -> None:
        self.text = text
        self.symbols = symbols
        self.tokens: list[str] = [*_TOKEN.findall(text), "", ""]
        self.position = 0

    @property
    def next(self) -> str:
        return self.tokens[self.position]

    @property
    def after_next(self) -> str:
        return self.tokens[self.position + 1]

    def take(self) -> str:
        token = self.tokens[self.position]
        if not token:
            raise self.unsupported()
        self.position += 1
        return token

    def accept(self, *tokens: str) -> str:
        """Take the next token if it is one of these."""
        return self.take() if self.tokens[self.position] in tokens else ""

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.unsupported()

    def unsupported(self) -> CompileError:
        return CompileError(f"'{self.next}' is not supported in: {self.text.strip()[:200]}")

    def until(self, stop: Callable[[], object]) -> list[str]:
        words = []
        while not stop():
            words.append(self.take())
        return words

    def listed(self, item: Callable[[], Item], closing: str) -> list[Item]:
        """Items with commas between them, and then the closing bracket."""
        items = []
        while not self.accept(closing):
            items.append(item())
            self.accept(",")
        return items

    def at_type(self) -> bool:
        return bool(_TYPE_START.match(self.next))

    def at_value(self) -> bool:
        return bool(_VALUE_START.match(self.next))

    def space(self) -> int:
        return int(inside(self.take())) if self.next.startswith("addrspace(") else 0

    def type(self) -> Type:
        token = self.take()
        if token == "ptr":
            return types.pointer(self.space())
        if token in _SIMPLE_TYPES:
            return _SIMPLE_TYPES[token]
        if token[0] == "i":
            return types.integer(int(token[1:]))
        if token[0] == "%":
            return self._named_type(token)
        if token == "{":
            return types.struct(*self.listed(self.type, "}"))
        if token == "<" and self.accept("{"):
            packed = types.packed_struct(*self.listed(self.type, "}"))
            self.expect(">")
            return packed
        return self._sequence_type(token) if token in "[<" else types.opaque(token)

    def _sequence_type(self, opening: str) -> Type:
        if not self.next.isdigit():
            raise self.unsupported()
        count = int(self.take())
        self.expect("x")
        element = self.type()
        self.take()
        return types.array(element, count) if opening == "[" else types.vector(element, count)

    def _named_type(self, name: str) -> Type:
        structs = self.symbols.module.structs
        if name not in structs:
            line = Line(self.symbols.type_lines[name], self.symbols)
            body = None if line.accept("opaque") else line.type()
            structs[name] = body if isinstance(body, StructType) else None
        body = structs[name]
        return types.named_struct(name, body) if body else types.opaque(name)

    def signature(self) -> str:
        """The parameter list of a function type, if one follows."""
        if not self.accept("("):
            return ""
        parameters = self.listed(lambda: self.accept("...") or self.type().text, ")")
        return f"({', '.join(parameters)})"

    def typed(self) -> Value:
        return self.value(self.type())

    def value(self, type: Type) -> Value:
        if type is METADATA:
            return self.metadata_argument()
        token = self.take()
        if token[0] == "%":
            known = self.symbols.locals
            return known.get(token) or known.setdefault(token, Value(type))
        if token[0] == "@":
            return self.symbols.globals[token]
        if token[0] in "-0123456789":
            return self._number(token, type)
        if token in _NUMBERS:
            return Constant(type, _NUMBERS[token])
        if token in _LITERALS:
            return Literal(type, token)
        if token in _EXPRESSIONS:
            return self.expression(token, type)
        return self._compound(token, type)

    def _number(self, token: str, type: Type) -> Value:
        if not isinstance(type, FloatType):
            return Constant(type, int(token) & ((1 << type.bits) - 1))
        return Literal(type, token) if type.bits > 64 else Constant(type, float_bits(token, type))

    def _compound(self, token: str, type: Type) -> Value:
        if token.startswith('c"'):
            return Bytes(type, unquote_bytes(token[1:]))
        if token == "splat":
            self.expect("(")
            return Aggregate(type, self.listed(self.typed, ")") * len(types.members(type)))
        if token == "<" and self.accept("{"):
            packed = Aggregate(type, self.listed(self.typed, "}"))
            self.expect(">")
            return packed
        if token in "[{<":
            return Aggregate(type, self.listed(self.typed, "]}>"["[{<".index(token)]))
        if token in ("dso_local_equivalent", "no_cfi"):
            return self.value(type)
        if token.startswith("blockaddress("):
            name, _, label = _TOKEN.findall(inside(token))
            function = self.symbols.globals[name]
            assert isinstance(function, Function)
            return BlockAddress(type, function, self.symbols.blocks[function, label])
        self.position -= 1
        raise self.unsupported()

    def expression(self, op: str, type: Type | None = None) -> Instruction:
        expression = Instruction(types.VOID, op, [])
        expression.flags = tuple(self.until(lambda: self.accept("(")))
        if op == "getelementptr":
            expression.element = self.type()
            self.expect(",")
        expression.operands = self.listed(self.typed, "to" if op in CASTS else ")")
        if op in CASTS:
            type = self.type()
            self.expect(")")
        expression.type = type or result_type(expression)
        return expression

    def alias_target(self) -> Value:
        return self.expression(self.take()) if self.next in _EXPRESSIONS else self.typed()

    def metadata_argument(self) -> Value:
        if self.next.startswith('!"'):
            return Literal(METADATA, self.take())
        if self.next[0] != "!":
            raise self.unsupported()
        return self.node()

    def node(self, node: Node | None = None) -> Node:
        """A reference to a node, or a node written in place. With `node`, its definition."""
        if self.next[1:].isdigit():
            return self.symbols.nodes[self.take()]
        node = node or Node()
        node.distinct = bool(self.accept("distinct"))
        node.kind = self.take()[1:]
        closing = ")" if self.take() == "(" else "}"
        while not self.accept(closing):
            if self.after_next == ":":
                key = self.take()
                self.take()
                node.fields[key] = self.node_part()
            else:
                node.operands.append(self.node_part())
            self.accept(",")
        return node

    def node_part(self) -> Value | str:
        if self.next[0] == "!" and not self.next.startswith('!"'):
            return self.node()
        if self.at_type():
            return self.typed()
        return " ".join(self.until(lambda: self.next in (",", ")", "}")))

    def attachments(self) -> Attachments:
        found = []
        while self.next.startswith("!") or (self.next == "," and self.after_next.startswith("!")):
            self.accept(",")
            found.append((self.take()[1:], self.node()))
        return tuple(found)

    def attribute_group(self) -> str:
        return self.symbols.attribute_groups[self.take()] if self.next.startswith("#") else ""


def local_name(token: str) -> str:
    """The name in ``%name``. A number is no name."""
    return "" if token[1:].isdigit() else name_of(token[1:])
