"""Gives IR that has no debug information the lines of its own text, so that faults name them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from softwarp.ir.model import Function, Instruction, Module, Node, constant
from softwarp.ir.spelling import name_of, quote
from softwarp.ir.types import I32
from softwarp.passes.rewriting import definitions

_NAME = r'(?:"[^"]*"|[-\w$.]+)'
_DEFINITION = re.compile(rf"\s*define\b[^@]*@({_NAME})")
_INSTRUCTION = re.compile(
    rf"\s*(?:{_NAME}:\s*)?(?:%{_NAME}\s*=\s*)?(?:\w*tail\s+)?(\w+)(?![-\w$.:])"
)


def add_source_lines(module: Module, text: str, name: str) -> None:
    """`module` was read from `text`, the contents of the file `name`."""
    if "llvm.dbg.cu" in module.metadata:
        return
    file = Node(kind="DIFile", fields={"filename": quote(name), "directory": '""'})
    unit = Node(kind="DICompileUnit", distinct=True)
    unit.fields = {"language": "DW_LANG_C", "file": file, "emissionKind": "DebugDirectivesOnly"}
    module.metadata["llvm.dbg.cu"] = [unit]
    flags = module.metadata.setdefault("llvm.module.flags", [])
    if not any('!"Debug Info Version"' in flag.operands for flag in flags):
        flags.append(Node(operands=[constant(I32, 2), '!"Debug Info Version"', constant(I32, 3)]))
    signature = Node(kind="DISubroutineType", fields={"types": Node()})
    outlines = _outline(text)
    for function in definitions(module):
        scope = Node(kind="DISubprogram", distinct=True)
        scope.fields = {"name": quote(function.name), "file": file, "type": signature}
        scope.fields |= {"spFlags": "DISPFlagDefinition", "unit": unit}
        function.metadata += (("dbg", scope),)
        for instruction, line in _match(function, outlines.get(function.name, [])):
            location = Node(kind="DILocation", fields={"line": str(line), "scope": scope})
            instruction.metadata += (("dbg", location),)


def _outline(text: str) -> dict[str, list[tuple[int, str]]]:
    """For each function, the number and the opcode of each line that may start an instruction."""
    outlines: dict[str, list[tuple[int, str]]] = {}
    outline: list[tuple[int, str]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if match := _DEFINITION.match(line):
            outline = outlines[name_of(match[1])] = []
        elif match := _INSTRUCTION.match(line):
            outline.append((number, match[1]))
    return outlines


def _match(function: Function, outline: list[tuple[int, str]]) -> Iterator[tuple[Instruction, int]]:
    """Each instruction with its line, or with 0 where that is not certain.

    The nth load in the function is the nth load in its text, if both have as many. They differ
    where LLVM upgraded an old intrinsic, or where instructions share a line.
    """
    lines: defaultdict[str, list[int]] = defaultdict(list)
    for number, op in reversed(outline):
        lines[op].append(number)
    counts = Counter(instruction.op for instruction in function.instructions())
    certain = {op for op, count in counts.items() if len(lines[op]) == count}
    for instruction in function.instructions():
        yield instruction, lines[instruction.op].pop() if instruction.op in certain else 0
