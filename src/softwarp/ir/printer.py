"""Prints the model as LLVM's assembly text."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice, zip_longest

from softwarp.ir.model import (
    Aggregate,
    Alias,
    Argument,
    Attachments,
    Block,
    BlockAddress,
    Bytes,
    CallSite,
    Constant,
    Function,
    Global,
    Instruction,
    Literal,
    Location,
    Module,
    Node,
    Value,
    Variable,
)
from softwarp.ir.opcodes import BINARY, CASTS, DEBUG_RECORDS
from softwarp.ir.spelling import identifier, number, quote, quote_bytes
from softwarp.ir.types import VOID, ArrayType, PointerType, StructType, Type, VectorType

# LLVM refuses a local name past 1024 bytes.
_LONGEST_HINT = 200
# LLVM wants these nodes written where they are used.
_INLINE_NODES = ("DIExpression", "DIArgList")


def print_module(module: Module) -> str:
    """The text of `module`. The same model always gives the same text."""
    return _Printer().module(module)


def _words(*words: str) -> str:
    return " ".join(filter(None, words))


def _align(align: int) -> str:
    return f", align {align}" if align else ""


def _space(type: Type) -> str:
    assert isinstance(type, PointerType)
    return f"addrspace({type.space})" if type.space else ""


def _comment(location: Location) -> str:
    text = str(location)
    return f"  ; {text if text.isprintable() else ascii(text)}"


def _local_names(function: Function) -> dict[Value | Block, str]:
    """A name for each argument, block and result: its hint made unique, or else a number."""
    named: list[Argument | Block | Instruction] = [*function.arguments]
    for block in function.blocks:
        named += [block, *block.phis]
        named += [instruction for instruction in block.body if instruction.type is not VOID]
    names: dict[Value | Block, str] = {}
    numbers = count()
    repeats: dict[str, int] = {}
    for item in named:
        if not item.name:
            names[item] = f"%{next(numbers)}"
            continue
        name = hint = item.name[:_LONGEST_HINT].replace("\0", "") or "v"
        while name in repeats:
            repeats[hint] += 1
            name = f"{hint}.{repeats[hint]}"
        repeats[name] = 0
        names[item] = f"%{identifier(name)}"
    return names


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value | Block, str] = {}
        self.nodes: list[Node] = []
        self.node_names: dict[Node, str] = {}
        self.groups: dict[str, str] = {}

    def module(self, module: Module) -> str:
        named = [f"!{name} = !{{{self.values(nodes)}}}" for name, nodes in module.metadata.items()]
        owners: list[Global] = [*module.variables.values(), *module.functions.values()]
        comdats = dict(owner.comdat for owner in owners if owner.comdat)
        paragraphs = [
            self.heading(module),
            [f"{name} = type {body or 'opaque'}" for name, body in module.structs.items()],
            [f"${identifier(name)} = comdat {kind}" for name, kind in comdats.items()],
            map(self.variable, module.variables.values()),
            map(self.alias, module.aliases.values()),
            *map(self.function, module.functions.values()),
            self.attribute_groups(),
            named,
            # Last, and lazily: printing anything else may add to the list of nodes.
            self.node_lines(),
        ]
        return "\n\n".join(filter(None, map("\n".join, paragraphs))) + "\n"

    def node_lines(self) -> Iterator[str]:
        """Files come first: LLVM's parser can abort on an import that names a later file."""
        lines = {node: f"{self.node_names[node]} = {self.node_body(node)}" for node in self.nodes}
        yield from (lines[node] for node in sorted(lines, key=lambda node: node.kind != "DIFile"))

    def heading(self, module: Module) -> Iterator[str]:
        settings = {
            "source_filename": module.source_name,
            "target datalayout": module.layout,
            "target triple": module.triple,
        }
        yield from (f"{key} = {quote(text)}" for key, text in settings.items() if text)
        yield from (f"module asm {quote(line)}" for line in module.assembly)

    def variable(self, variable: Variable) -> str:
        text = _words(
            f"{self.value(variable)} =",
            variable.linkage or ("" if variable.initializer else "external"),
            *variable.qualifiers,
            variable.unnamed,
            _space(variable.type),
            "externally_initialized" if variable.externally_initialized else "",
            "constant" if variable.constant else "global",
            variable.element.text,
            self.value(variable.initializer) if variable.initializer else "",
        )
        text = ", ".join([text, *self.clauses(variable)])
        text += _align(variable.align) + self.attachments(variable.metadata)
        return _words(text, self.group(variable.attributes))

    def alias(self, alias: Alias) -> str:
        words = _words(alias.linkage, *alias.qualifiers, alias.unnamed, alias.kind)
        # A target that is an expression stands without its type.
        show = self.value if isinstance(alias.target, Instruction) else self.typed
        return f"{self.value(alias)} = {words} {alias.element}, {show(alias.target)}"

    def clauses(self, owner: Global) -> list[str]:
        comdat = [f"comdat(${identifier(owner.comdat[0])})"] if owner.comdat else []
        return [*owner.clauses, *comdat]

    def function(self, function: Function) -> Iterator[str]:
        self.names = _local_names(function)
        metadata = self.attachments(function.metadata, " ")
        if not function.blocks:
            yield f"declare{metadata} {self.signature(function)}"
            return
        yield f"define {self.signature(function)}{metadata} {{"
        for block in function.blocks:
            yield f"{self.names[block][1:]}:"
            yield from map(self.instruction, block.phis)
            yield from map(self.instruction, block.body)
        yield "}"

    def signature(self, function: Function) -> str:
        arguments = [self.argument(argument, function) for argument in function.arguments]
        if function.variadic:
            arguments.append("...")
        clauses = self.clauses(function)
        return _words(
            function.linkage,
            *function.qualifiers,
            function.convention,
            function.result_attributes,
            f"{function.result} {self.value(function)}({', '.join(arguments)})",
            function.unnamed,
            _space(function.type),
            self.group(function.attributes),
            *(clause for clause in clauses if not clause.startswith("gc ")),
            f"align {function.align}" if function.align else "",
            *(clause for clause in clauses if clause.startswith("gc ")),
            *(f"{key} {self.typed(value)}" for key, value in function.extras),
        )

    def argument(self, argument: Argument, function: Function) -> str:
        return _words(
            argument.type.text,
            *argument.attributes,
            f"byref({argument.byref})" if argument.byref else "",
            f"byval({argument.byval})" if argument.byval else "",
            f"align {argument.align}" if argument.align else "",
            self.names[argument] if function.blocks else "",
        )

    def group(self, attributes: str) -> str:
        return attributes and self.groups.setdefault(attributes, f"#{len(self.groups)}")

    def attribute_groups(self) -> Iterator[str]:
        for attributes, group in self.groups.items():
            yield f"attributes {group} = {{ {attributes} }}"

    def attachments(self, metadata: Attachments, separator: str = ", ") -> str:
        return "".join(f"{separator}!{kind} {self.value(node)}" for kind, node in metadata)

    def node(self, node: Node) -> str:
        if node.kind in _INLINE_NODES:
            return self.node_body(node)
        if node not in self.node_names:
            self.node_names[node] = f"!{len(self.nodes)}"
            self.nodes.append(node)
        return self.node_names[node]

    def node_body(self, node: Node) -> str:
        parts = [self.node_part(operand) for operand in node.operands]
        parts += [f"{key}: {self.node_part(part)}" for key, part in node.fields.items()]
        inside = ", ".join(parts)
        text = f"!{node.kind}({inside})" if node.kind else f"!{{{inside}}}"
        return f"distinct {text}" if node.distinct else text

    def node_part(self, part: Value | str) -> str:
        if isinstance(part, str):
            return part
        return self.node(part) if isinstance(part, Node) else self.typed(part)

    def value(self, value: Value) -> str:
        return self.names.get(value) or self.constant(value)

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def typed(self, value: Value) -> str:
        return f"{value.type.text} {self.names.get(value) or self.constant(value)}"

    def typed_list(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.typed, values))

    def labels(self, blocks: Iterable[Block]) -> str:
        return ", ".join(f"label {self.names[block]}" for block in blocks)

    def constant(self, value: Value) -> str:
        match value:
            case Constant():
                return number(value)
            case Global():
                return f"@{identifier(value.name)}"
            case Literal():
                return value.text
            case Bytes():
                return f"c{quote_bytes(value.data)}"
            case Aggregate():
                return self.aggregate(value)
            case Node():
                return self.node(value)
            case BlockAddress():
                label = _local_names(value.function)[value.block]
                return f"blockaddress({self.value(value.function)}, {label})"
            case Instruction():
                return self.expression(value)
        raise ValueError(f"{value} is used outside its function")

    def aggregate(self, value: Aggregate) -> str:
        inside = self.typed_list(value.elements)
        match value.type:
            case VectorType():
                return f"<{inside}>"
            case ArrayType():
                return f"[{inside}]"
            case StructType(packed=True):
                return f"<{{ {inside} }}>"
        return f"{{ {inside} }}"

    def expression(self, value: Instruction) -> str:
        inside = self.typed_list(value.operands)
        if value.op in CASTS:
            inside += f" to {value.type}"
        elif value.element:
            inside = f"{value.element}, {inside}"
        return f"{_words(value.op, *value.flags)} ({inside})"

    def instruction(self, instruction: Instruction) -> str:
        op = instruction.op
        text = _FORMS.get(op, _Printer.plain)(self, instruction)
        if instruction.flags:
            op = " ".join((op, *instruction.flags))
        if instruction.ordering and instruction.op in ("load", "store"):
            op = op.replace(instruction.op, f"{instruction.op} atomic", 1)
        if instruction.site and instruction.site.tail:
            op = f"{instruction.site.tail} {op}"
        if instruction.type is not VOID:
            op = f"{self.names[instruction]} = {op}"
        if instruction.metadata:
            text += self.attachments(instruction.metadata)
        if instruction.location:
            text += _comment(instruction.location)
        return f"  {op}{text}"

    # Each method below gives the text that follows the opcode and its flags.

    def plain(self, instruction: Instruction) -> str:
        parts = [*map(self.typed, instruction.operands), *map(str, instruction.indices)]
        return f" {', '.join(parts)}" if parts else ""

    def binary(self, instruction: Instruction) -> str:
        left, right = instruction.operands
        return f" {self.typed(left)}, {self.value(right)}"

    def compare(self, instruction: Instruction) -> str:
        return f" {instruction.variant}{self.binary(instruction)}"

    def cast(self, instruction: Instruction) -> str:
        return f" {self.typed(instruction.operands[0])} to {instruction.type}"

    def phi(self, instruction: Instruction) -> str:
        pairs = zip(instruction.operands, instruction.blocks, strict=True)
        inside = ", ".join(f"[ {self.value(x)}, {self.names[block]} ]" for x, block in pairs)
        return f" {instruction.type} {inside}"

    def alloca(self, instruction: Instruction) -> str:
        text = ", ".join([f" {instruction.element}", *map(self.typed, instruction.operands)])
        space = _space(instruction.type)
        return text + _align(instruction.align) + (f", {space}" if space else "")

    def getelementptr(self, instruction: Instruction) -> str:
        return f" {instruction.element},{self.plain(instruction)}"

    def access(self, instruction: Instruction) -> str:
        text = self.plain(instruction)
        if instruction.ordering:
            scope = f" syncscope({quote(instruction.scope)})" if instruction.scope else ""
            text += f"{scope} {instruction.ordering}"
        return text + _align(instruction.align)

    def load(self, instruction: Instruction) -> str:
        return f" {instruction.type},{self.access(instruction)}"

    def atomicrmw(self, instruction: Instruction) -> str:
        return f" {instruction.variant}{self.access(instruction)}"

    def call(self, instruction: Instruction) -> str:
        callee, *operands = instruction.operands
        site = instruction.site
        if site is None:
            site = CallSite(convention=callee.convention if isinstance(callee, Function) else "")
        split = len(operands) - sum(size for _, size in site.bundles)
        arguments = ", ".join(
            _words(value.type.text, attributes, self.value(value))
            for value, attributes in zip_longest(operands[:split], site.parameters[:split])
        )
        bundled = iter(operands[split:])
        bundles = [f"{tag}({self.typed_list(islice(bundled, n))})" for tag, n in site.bundles]
        return " " + _words(
            site.convention,
            site.result_attributes,
            _space(callee.type),
            instruction.type.text,
            site.signature,
            f"{self.value(callee)}({arguments})",
            self.group(site.attributes),
            f"[ {', '.join(bundles)} ]" if bundles else "",
        )

    def invoke(self, instruction: Instruction) -> str:
        normal, unwind = (self.names[block] for block in instruction.blocks)
        return f"{self.call(instruction)} to label {normal} unwind label {unwind}"

    def callbr(self, instruction: Instruction) -> str:
        normal, *others = instruction.blocks
        return f"{self.call(instruction)} to label {self.names[normal]} [{self.labels(others)}]"

    def landingpad(self, instruction: Instruction) -> str:
        clauses = [
            f"{'filter' if isinstance(value.type, ArrayType) else 'catch'} {self.typed(value)}"
            for value in instruction.operands
        ]
        return " " + _words(instruction.type.text, instruction.variant, *clauses)

    def va_arg(self, instruction: Instruction) -> str:
        return f"{self.plain(instruction)}, {instruction.type}"

    def ret(self, instruction: Instruction) -> str:
        return self.plain(instruction) or " void"

    def br(self, instruction: Instruction) -> str:
        condition = f"{self.plain(instruction)}," if instruction.operands else ""
        return f"{condition} {self.labels(instruction.blocks)}"

    def indirectbr(self, instruction: Instruction) -> str:
        return f"{self.plain(instruction)}, [{self.labels(instruction.blocks)}]"

    def switch(self, instruction: Instruction) -> str:
        tested, *values = instruction.operands
        default, *targets = instruction.blocks
        cases = "".join(
            f"    {self.typed(value)}, label {self.names[target]}\n"
            for value, target in zip(values, targets, strict=True)
        )
        return f" {self.typed(tested)}, label {self.names[default]} [\n{cases}  ]"

    def debug_record(self, instruction: Instruction) -> str:
        """With an index N, the first N operands form a DIArgList."""
        parts = [self.node_part(operand) for operand in instruction.operands]
        for size in instruction.indices:
            parts[:size] = [f"!DIArgList({', '.join(parts[:size])})"]
        return f"({', '.join(parts)})"


_FORMS: dict[str, Callable[[_Printer, Instruction], str]] = {
    **dict.fromkeys(BINARY, _Printer.binary),
    **dict.fromkeys(CASTS, _Printer.cast),
    **dict.fromkeys(("icmp", "fcmp"), _Printer.compare),
    **dict.fromkeys(("store", "cmpxchg", "fence"), _Printer.access),
    **dict.fromkeys(DEBUG_RECORDS, _Printer.debug_record),
    "phi": _Printer.phi,
    "alloca": _Printer.alloca,
    "getelementptr": _Printer.getelementptr,
    "load": _Printer.load,
    "atomicrmw": _Printer.atomicrmw,
    "call": _Printer.call,
    "invoke": _Printer.invoke,
    "callbr": _Printer.callbr,
    "landingpad": _Printer.landingpad,
    "va_arg": _Printer.va_arg,
    "ret": _Printer.ret,
    "br": _Printer.br,
    "indirectbr": _Printer.indirectbr,
    "switch": _Printer.switch,
}
