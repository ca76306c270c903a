"""Reads LLVM IR into the model.

LLVM parses, upgrades and verifies the input, and prints it in its one canonical form. Only that
form is parsed here, so nothing below checks for mistakes.
"""

import re
from collections.abc import Callable, Iterator
from itertools import count

from softwarp.errors import CompileError
from softwarp.ir import types
from softwarp.ir.llvm import Unit
from softwarp.ir.model import (
    Alias,
    Argument,
    Block,
    CallSite,
    Function,
    Global,
    Instruction,
    Literal,
    Module,
    Value,
    Variable,
)
from softwarp.ir.opcodes import BINARY, CASTS, DEBUG_RECORDS, FLAGS, result_type
from softwarp.ir.spelling import name_of, unquote
from softwarp.ir.syntax import Line, Symbols, inside, local_name
from softwarp.ir.types import PTR, VOID

BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")

_LINKAGES = (
    *("private", "internal", "available_externally", "linkonce", "linkonce_odr", "weak"),
    *("weak_odr", "common", "appending", "extern_weak", "external"),
)
_QUALIFIERS = ("dso_local", "hidden", "protected", "dllimport", "dllexport", "thread_local")
_UNNAMED = ("unnamed_addr", "local_unnamed_addr")
_ORDERINGS = ("unordered", "monotonic", "acquire", "release", "acq_rel", "seq_cst")
_CONVENTION = re.compile(r"\w+cc|cc\d+|(ptx|spir|amdgpu|intel|aarch64|arm|riscv)_\w+(\(\d+\))?")
_NAME = r'(?:"[^"]*"|[-\w$.]+)'
_FUNCTION_NAME = re.compile(rf'(?:[^"@]|"[^"]*")*(@{_NAME})')
_ASSIGNMENT = re.compile(rf"([%@$]{_NAME}) = (.*)")
_LABEL = re.compile(rf"({_NAME}):")
# A switch, an invoke and a landingpad go on over further lines.
_CONTINUATION = re.compile(r"\n(?= {4}[^#]|  \])")


def read_module(source: bytes | str, name: str) -> Module:
    """Read assembly text or bitcode. `name` is the file's name in messages.

    LLVM aborts on some bad input, so read a user's file in a child process.
    """
    if isinstance(source, bytes) and not source.startswith(BITCODE_MAGICS):
        source = _decode(source, name)
    try:
        unit = Unit(source)
    except RuntimeError as error:
        complaint = str(error).strip().removeprefix("LLVM IR parsing error\n")
        if complaint.startswith("<string>:"):
            raise CompileError(name + complaint.removeprefix("<string>")) from None
        raise CompileError(f"{name}: error: invalid LLVM IR: {complaint}") from None
    try:
        module = read_unit(unit)
    except CompileError as error:
        raise CompileError(f"{name}: error: {error}") from None
    except RecursionError:
        raise CompileError(f"{name}: error: a type or constant is nested too deeply") from None
    if module.source_name == "<string>":
        module.source_name = name
    return module


def read_unit(unit: Unit) -> Module:
    return _ModuleReader(str(unit)).read()


def _decode(source: bytes, name: str) -> str:
    """LLVM takes any byte in a string or a comment, where its escape means the same."""
    if b"\0" in source:
        raise CompileError(f"{name}: error: neither LLVM bitcode nor UTF-8 text")
    text = source.decode("utf-8-sig", "surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: f"\\{ord(match[0]) & 0xFF:02X}", text)


class _ModuleReader:
    def __init__(self, text: str) -> None:
        self.lines = _CONTINUATION.sub(" ", text).split("\n")
        self.symbols = Symbols()
        self.module = self.symbols.module

    def read(self) -> Module:
        for text in self.lines:
            self.declare(text)
        self.name_globals()
        for name in self.symbols.type_lines:
            Line(name, self.symbols).type()
        lines = iter(self.lines)
        for text in lines:
            if text.startswith(("define", "declare")):
                self.function(Line(text, self.symbols), lines)
            elif text.startswith("@"):
                self.variable_or_alias(Line(text, self.symbols))
            elif text.startswith("!"):
                self.metadata(Line(text, self.symbols))
            elif text.startswith(("source_filename", "target", "module asm")):
                self.setting(text)
        return self.module

    def declare(self, text: str) -> None:
        """Note a name that lines before this one may use."""
        if text.startswith("attributes"):
            _, group, _, attributes = text.split(" ", 3)
            self.symbols.attribute_groups[group] = attributes[2:-2]
        elif text.startswith(("define", "declare")) and (match := _FUNCTION_NAME.match(text)):
            self.symbols.globals[match[1]] = Function(PTR, "", VOID, [])
        elif match := _ASSIGNMENT.match(text):
            name, rest = match.groups()
            if name[0] == "%":
                self.symbols.type_lines[name] = rest.removeprefix("type ")
            elif name[0] == "$":
                self.symbols.comdats[name_of(name[1:])] = rest.removeprefix("comdat ")
            else:
                self.symbols.globals[name] = self.new_global(Line(rest[:400], self.symbols))

    def new_global(self, line: Line) -> Global:
        words = line.until(lambda: line.next in ("global", "constant", "alias", "ifunc"))
        if line.next in ("alias", "ifunc"):
            return Alias(PTR, "", VOID, Value(PTR))
        spaces = [int(inside(word)) for word in words if word.startswith("addrspace(")]
        return Variable(types.pointer(spaces[0] if spaces else 0), "", VOID)

    def name_globals(self) -> None:
        """Name each global. A numbered one gets the name that LLVM's back ends would give it."""
        known = self.symbols.globals
        fresh = (name for n in count(1) if f"@{(name := f'__unnamed_{n}')}" not in known)
        for token, value in known.items():
            value.name = local_name(token) or next(fresh)

    def setting(self, text: str) -> None:
        key, value = text[: text.index('"')].strip(" ="), unquote(text[text.index('"') :])
        if key == "module asm":
            self.module.assembly.append(value)
        elif key == "source_filename":
            self.module.source_name = value
        elif key == "target triple":
            self.module.triple = value
        else:
            self.module.layout = value

    def metadata(self, line: Line) -> None:
        name = line.take()
        line.expect("=")
        if name[1:].isdigit():
            line.node(self.symbols.nodes[name])
        else:
            line.expect("!", "{")
            self.module.metadata[name[1:]] = line.listed(line.node, "}")

    def variable_or_alias(self, line: Line) -> None:
        value = self.symbols.globals[line.take()]
        assert isinstance(value, Variable | Alias)
        line.expect("=")
        linkage = line.accept(*_LINKAGES)
        value.linkage = "" if linkage == "external" else linkage
        value.qualifiers = _qualifiers(line)
        value.unnamed = line.accept(*_UNNAMED)
        if isinstance(value, Variable):
            self.variable(line, value, defined=linkage not in ("external", "extern_weak"))
            return
        value.kind, value.element = line.take(), line.type()
        if signature := line.signature():
            value.element = types.opaque(f"{value.element} {signature}")
        line.expect(",")
        value.target = line.alias_target()
        value.type = value.target.type
        self.module.aliases[value.name] = value

    def variable(self, line: Line, variable: Variable, defined: bool) -> None:
        line.space()
        variable.externally_initialized = bool(line.accept("externally_initialized"))
        variable.constant = line.take() == "constant"
        variable.element = line.type()
        if defined:
            variable.initializer = line.value(variable.element)
        while line.next == "," and not line.after_next.startswith("!"):
            line.take()
            self.clause(line, variable)
        variable.metadata = line.attachments()
        variable.attributes = line.attribute_group()
        self.module.variables[variable.name] = variable

    def clause(self, line: Line, owner: Variable | Function) -> None:
        word = line.take()
        if word == "align":
            owner.align = int(line.take())
        elif word.startswith("comdat"):
            name = owner.name if word == "comdat" else name_of(inside(word)[1:])
            owner.comdat = (name, self.symbols.comdats[name])
        elif isinstance(owner, Function) and word in ("prefix", "prologue", "personality"):
            owner.extras += ((word, line.typed()),)
        else:
            owner.clauses += (f"{word} {line.take()}" if line.next.startswith('"') else word,)

    def function(self, line: Line, following: Iterator[str]) -> None:
        match = _FUNCTION_NAME.match(line.text)
        function = match and self.symbols.globals[match[1]]
        assert isinstance(function, Function)
        self.symbols.locals = {}
        defined = line.take() == "define"
        function.metadata = line.attachments()
        function.linkage = line.accept(*_LINKAGES)
        function.qualifiers = _qualifiers(line)
        function.convention = _convention(line)
        function.result_attributes = " ".join(line.until(line.at_type))
        function.result = line.type()
        line.take()
        line.expect("(")
        arguments = line.listed(lambda: self.argument(line), ")")
        function.arguments = [argument for argument in arguments if argument]
        function.variadic = None in arguments
        function.unnamed = line.accept(*_UNNAMED)
        function.type = types.pointer(line.space())
        function.attributes = line.attribute_group()
        while line.next[:1] not in ("", "!", "{"):
            self.clause(line, function)
        function.metadata += line.attachments()
        self.module.functions[function.name] = function
        if defined:
            _BodyReader(function, self.symbols).read(following)

    def argument(self, line: Line) -> Argument | None:
        if line.accept("..."):
            return None
        argument = Argument(line.type())
        while line.next not in (",", ")"):
            word = line.take()
            if word[0] == "%":
                argument.name = local_name(word)
                self.symbols.locals[word] = argument
            elif word == "align":
                argument.align = int(line.take())
            elif word.startswith(("byref(", "byval(")):
                setattr(argument, word[:5], Line(inside(word), self.symbols).type())
            else:
                argument.attributes += (word,)
        return argument


def _qualifiers(line: Line) -> tuple[str, ...]:
    return tuple(line.until(lambda: not line.next.startswith(_QUALIFIERS)))


def _convention(line: Line) -> str:
    return line.take() if _CONVENTION.fullmatch(line.next) else ""


class _BodyReader:
    def __init__(self, function: Function, symbols: Symbols) -> None:
        self.function = function
        self.symbols = symbols
        self.placeholders: dict[Value, Value] = {}
        self.line = Line("", symbols)

    def read(self, lines: Iterator[str]) -> None:
        blocks = self.function.blocks
        for text in iter(lines.__next__, "}"):
            if label := _LABEL.match(text):
                blocks.append(self.symbols.blocks[self.function, f"%{label[1]}"])
                blocks[-1].name = local_name(f"%{label[1]}")
            elif text:
                if not blocks:
                    # An entry with no label has the number after the unnamed arguments.
                    number = sum(not argument.name for argument in self.function.arguments)
                    blocks.append(self.symbols.blocks[self.function, f"%{number}"])
                instruction = self.instruction(text)
                (blocks[-1].phis if instruction.op == "phi" else blocks[-1].body).append(
                    instruction
                )
        self.function.replace(self.placeholders)

    def instruction(self, text: str) -> Instruction:
        line = self.line = Line(text, self.symbols)
        name = line.take() if line.next[0] == "%" else ""
        line.accept("=")
        tail = line.accept("tail", "musttail", "notail")
        if line.next not in _FORMS:
            raise line.unsupported()
        instruction = Instruction(VOID, line.take(), [], name=local_name(name))
        line.accept("atomic")
        while line.next in FLAGS:
            instruction.flags += (line.take(),)
        _FORMS[instruction.op](self, instruction)
        if instruction.site:
            instruction.site = instruction.site._replace(tail=tail)
        instruction.metadata = line.attachments()
        if line.next not in ("", ";"):
            raise line.unsupported()
        if name:
            if name in self.symbols.locals:
                self.placeholders[self.symbols.locals[name]] = instruction
            self.symbols.locals[name] = instruction
        return instruction

    def block(self) -> Block:
        self.line.accept("label")
        return self.symbols.blocks[self.function, self.line.take()]

    def more(self) -> bool:
        """Take a comma that leads to anything but metadata."""
        return not self.line.after_next.startswith("!") and bool(self.line.accept(","))

    def operands(self, instruction: Instruction) -> None:
        """A list of operands, labels, indices and clauses, which serves most opcodes."""
        line, going = self.line, True
        while going:
            if line.next == "label":
                instruction.blocks.append(self.block())
            elif line.next.isdigit():
                instruction.indices += (int(line.take()),)
            elif line.accept("align"):
                instruction.align = int(line.take())
            elif line.next.startswith("addrspace("):
                instruction.type = types.pointer(line.space())
            else:
                instruction.operands.append(line.typed())
                self.ordering(instruction)
            going = self.more()

    def ordering(self, instruction: Instruction) -> None:
        line = self.line
        if line.next.startswith("syncscope("):
            instruction.scope = unquote(inside(line.take()))
        if line.next in _ORDERINGS:
            instruction.ordering = " ".join(line.until(lambda: line.next not in _ORDERINGS))

    def plain(self, instruction: Instruction) -> None:
        self.operands(instruction)
        instruction.type = result_type(instruction)

    def binary(self, instruction: Instruction) -> None:
        left = self.line.typed()
        self.line.expect(",")
        instruction.operands = [left, self.line.value(left.type)]
        instruction.type = result_type(instruction)

    def compare(self, instruction: Instruction) -> None:
        instruction.variant = self.line.take()
        self.binary(instruction)

    def cast(self, instruction: Instruction) -> None:
        instruction.operands = [self.line.typed()]
        self.line.take()
        instruction.type = self.line.type()

    def phi(self, instruction: Instruction) -> None:
        line = self.line
        instruction.type = line.type()
        while line.accept("["):
            instruction.operands.append(line.value(instruction.type))
            line.expect(",")
            instruction.blocks.append(self.block())
            line.expect("]")
            self.more()

    def alloca(self, instruction: Instruction) -> None:
        instruction.type, instruction.element = PTR, self.line.type()
        self.line.expect(",")
        self.operands(instruction)

    def getelementptr(self, instruction: Instruction) -> None:
        instruction.element = self.line.type()
        self.line.expect(",")
        self.plain(instruction)

    def load(self, instruction: Instruction) -> None:
        instruction.type = self.line.type()
        self.line.expect(",")
        self.operands(instruction)

    def atomicrmw(self, instruction: Instruction) -> None:
        instruction.variant = self.line.take()
        self.plain(instruction)

    def call(self, instruction: Instruction) -> None:
        line = self.line
        convention = _convention(line)
        returns = line.until(lambda: line.at_type() or line.next.startswith("addrspace("))
        callee_type = types.pointer(line.space())
        instruction.type = line.type()
        signature = line.signature()
        if line.next == "asm":
            words = line.until(lambda: line.next == "(")
            callee: Value = Literal(callee_type, " ".join(words).replace('" , "', '", "'))
        else:
            callee = line.value(callee_type)
        line.expect("(")
        arguments = line.listed(self.call_argument, ")")
        instruction.operands = [callee, *(value for _, value in arguments)]
        instruction.site = CallSite(
            convention=convention,
            result_attributes=" ".join(returns),
            signature=signature,
            parameters=tuple(attributes for attributes, _ in arguments),
            attributes=line.attribute_group(),
            bundles=self.bundles(instruction),
        )

    def call_argument(self) -> tuple[str, Value]:
        line = self.line
        type, attributes = line.type(), []
        while not line.at_value():
            attributes.append(line.take())
            if attributes[-1] == "align":
                attributes.append(line.take())
        return " ".join(attributes), line.value(type)

    def bundles(self, instruction: Instruction) -> tuple[tuple[str, int], ...]:
        line = self.line

        def bundle() -> tuple[str, int]:
            tag = line.take()
            line.expect("(")
            values = line.listed(line.typed, ")")
            instruction.operands += values
            return tag, len(values)

        return tuple(line.listed(bundle, "]")) if line.accept("[") else ()

    def invoke(self, instruction: Instruction) -> None:
        self.call(instruction)
        self.line.expect("to")
        instruction.blocks = [self.block()]
        if self.line.take() == "unwind":
            instruction.blocks.append(self.block())
        else:
            instruction.blocks += self.line.listed(self.block, "]")

    def landingpad(self, instruction: Instruction) -> None:
        instruction.type = self.line.type()
        instruction.variant = self.line.accept("cleanup")
        while self.line.accept("catch", "filter"):
            instruction.operands.append(self.line.typed())

    def ret(self, instruction: Instruction) -> None:
        if not self.line.accept("void"):
            self.operands(instruction)

    def indirectbr(self, instruction: Instruction) -> None:
        instruction.operands = [self.line.typed()]
        self.line.expect(",", "[")
        instruction.blocks = self.line.listed(self.block, "]")

    def switch(self, instruction: Instruction) -> None:
        self.operands(instruction)
        self.line.expect("[")
        while not self.line.accept("]"):
            instruction.operands.append(self.line.typed())
            self.line.expect(",")
            instruction.blocks.append(self.block())

    def debug_record(self, instruction: Instruction) -> None:
        line = self.line
        line.expect("(")
        if line.accept("!DIArgList"):
            line.expect("(")
            instruction.operands = line.listed(line.typed, ")")
            instruction.indices = (len(instruction.operands),)
            line.expect(",")
        instruction.operands += line.listed(
            lambda: line.typed() if line.at_type() else line.node(), ")"
        )


_FORMS: dict[str, Callable[[_BodyReader, Instruction], None]] = {
    **dict.fromkeys(BINARY, _BodyReader.binary),
    **dict.fromkeys((*CASTS, "va_arg"), _BodyReader.cast),
    **dict.fromkeys(("icmp", "fcmp"), _BodyReader.compare),
    **dict.fromkeys(("invoke", "callbr"), _BodyReader.invoke),
    **dict.fromkeys(("store", "br", "resume"), _BodyReader.operands),
    **dict.fromkeys(("fneg", "freeze", "select", "cmpxchg", "shufflevector"), _BodyReader.plain),
    **dict.fromkeys(("extractelement", "insertelement"), _BodyReader.plain),
    **dict.fromkeys(("extractvalue", "insertvalue"), _BodyReader.plain),
    **dict.fromkeys(DEBUG_RECORDS, _BodyReader.debug_record),
    "unreachable": lambda reader, instruction: None,
    "phi": _BodyReader.phi,
    "alloca": _BodyReader.alloca,
    "getelementptr": _BodyReader.getelementptr,
    "load": _BodyReader.load,
    "atomicrmw": _BodyReader.atomicrmw,
    "fence": _BodyReader.ordering,
    "call": _BodyReader.call,
    "landingpad": _BodyReader.landingpad,
    "ret": _BodyReader.ret,
    "indirectbr": _BodyReader.indirectbr,
    "switch": _BodyReader.switch,
}
