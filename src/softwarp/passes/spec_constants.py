"""Finds SYCL's specialization constants, and the calls that read them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from softwarp.errors import CompileError
from softwarp.ir import types
from softwarp.ir.flow import reachable
from softwarp.ir.layout import Layout
from softwarp.ir.model import (
    Aggregate,
    Argument,
    Constant,
    Function,
    Global,
    Instruction,
    Literal,
    Module,
    Node,
    Value,
    Variable,
)
from softwarp.ir.syntax import Line, Symbols, inside
from softwarp.ir.types import I1, I8, VOID, PointerType, StructType, Type
from softwarp.passes.constant_bytes import Image, image_of, is_plain_data
from softwarp.passes.rewriting import definitions, string_at, where
from softwarp.passes.sycl_split import used_by

MAX_SIZE = 1 << 20

_READERS = (
    "_Z37__sycl_getScalar2020SpecConstantValue",
    "_Z40__sycl_getComposite2020SpecConstantValue",
)
# Ways to read a constant that are not lowered here.
_OTHER_READERS = re.compile(
    r"_Z\d+__sycl_get(Scalar|Composite)?SpecConstantValue|llvm\.sycl\.alloca"
)
_UNSIGNED_READER = re.compile(r"SpecConstantValueI[hjmty]E")
_HANDLER_CONSTRUCTOR = re.compile(r"_ZN4sycl3_V114kernel_handlerC\dEv")
_HANDLER_SETTER = "__init_specialization_constants_buffer"
_BUFFER_NAME = "_arg__specialization_constants_buffer"


@dataclass(eq=False)
class SpecConstant:
    """`symbol` is the C++ variable. The type of `initializer` may differ from `type`."""

    id: str
    symbol: str
    type: Type
    initializer: Value
    default: Image
    is_unsigned: bool = False

    @property
    def stored_type(self) -> Type:
        return I8 if self.type is I1 else self.type


class Read(NamedTuple):
    """`destination` is where a composite goes that is not returned by value."""

    function: Function
    call: Instruction
    constant: SpecConstant
    destination: Value | None
    buffer: Value


def find_reads(module: Module, as_parsed: bool = False) -> list[Read]:
    """Every read, in the order in which Intel's tool numbers the constants.

    That is the order of LLVM's use lists: each reader's calls from last to first. In a module
    `as_parsed` from text, the calls above the reader's declaration come last, and forwards.
    """
    layout = Layout(module.layout)
    calls: dict[str, list[tuple[Function, Instruction]]] = {}
    for function in module.functions.values():
        if function.name.startswith(_READERS) and not function.blocks:
            calls[function.name] = []
    for function, call in _calls(module):
        if call.callee in calls:
            calls[call.callee].append((function, call))
        elif _OTHER_READERS.match(call.callee):
            raise CompileError(f"'{call.callee}' is not supported, {where(function, call)}")
    position = {name: index for index, name in enumerate(module.functions)}
    constants: dict[str, SpecConstant] = {}
    reads = []
    for reader, sites in calls.items():
        above = sum(position[f.name] < position[reader] for f, _ in sites) if as_parsed else 0
        for function, call in [*reversed(sites[above:]), *sites[:above]]:
            try:
                reads.append(_read(module, function, call, constants, layout))
            except CompileError as error:
                place = where(function, call)
                raise CompileError(
                    f"malformed read of a specialization constant {place}: {error}"
                ) from None
    return reads


def constants_of(reads: list[Read]) -> list[SpecConstant]:
    return list(dict.fromkeys(read.constant for read in reads))


def new_constant(id: str, symbol: str, type: Type, default: Value, layout: Layout) -> SpecConstant:
    for part in (type, default.type):
        if not is_plain_data(part):
            raise CompileError(f"the type {part} is not made of numbers")
        if layout.size(part) > MAX_SIZE:
            raise CompileError(f"'{id}' has {layout.size(part)} bytes, and the limit is {MAX_SIZE}")
    size, given = layout.store_size(type), layout.store_size(default.type)
    if layout.size(type) < given or (given < size and not isinstance(type, StructType)):
        raise CompileError(f"'{id}' is read as {size} bytes, but its default has {given}")
    # The id of a variable with internal linkage is its mangled name behind a unique prefix.
    mangled = re.fullmatch(r"(?:.*?___)??(_Z.+)", id)
    image = image_of(default, size, layout)
    return SpecConstant(id, mangled[1] if mangled else symbol, type, default, image)


def _calls(module: Module) -> Iterator[tuple[Function, Instruction]]:
    for function in definitions(module):
        yield from ((function, x) for x in function.instructions() if x.op == "call")


def _read(
    module: Module,
    function: Function,
    call: Instruction,
    constants: dict[str, SpecConstant],
    layout: Layout,
) -> Read:
    count = 4 if call.type is VOID else 3
    operands = call.arguments
    if len(operands) != count or not all(isinstance(x.type, PointerType) for x in operands):
        raise CompileError(f"it must have {count} operands, all of them pointers")
    destination = operands[0] if call.type is VOID else None
    type = _result_type(module, call) if destination else call.type
    name, holder, buffer = operands[-3:]
    text = _origin(function, name)
    if not isinstance(text, Variable) or not (spelled := string_at(text)):
        raise CompileError("its symbolic id is not a constant string")
    id = spelled.decode(errors="surrogateescape")
    if not id.isprintable() or "=" in id:
        raise CompileError(f"the symbolic id {id!r} has '=' or an unprintable character")
    if id not in constants:
        variable = _origin(function, holder)
        if not isinstance(variable, Variable) or not variable.initializer:
            raise CompileError(f"the specialization_id of '{id}' is not a defined variable")
        constants[id] = new_constant(id, variable.name, type, _default(variable), layout)
        constants[id].is_unsigned = bool(_UNSIGNED_READER.search(call.callee))
    if layout.store_size(type) != len(constants[id].default.data) or not is_plain_data(type):
        raise CompileError(f"'{id}' is read both as {constants[id].type} and as {type}")
    return Read(function, call, constants[id], destination, buffer)


def _result_type(module: Module, call: Instruction) -> Type:
    reader = call.operands[0]
    assert isinstance(reader, Function)
    for attribute in reader.arguments[0].attributes if reader.arguments else ():
        if attribute.startswith("sret("):
            return Line(inside(attribute), Symbols(module)).type()
    raise CompileError("it has neither a result nor an sret operand")


def _default(variable: Variable) -> Value:
    """The one field of a ``specialization_id``."""
    holder, type = variable.initializer, variable.element
    if not isinstance(type, StructType) or not type.fields:
        raise CompileError(f"'{variable.name}' is a {type}, not a specialization_id")
    if isinstance(holder, Literal):
        return Literal(type.fields[0], holder.text)
    if not isinstance(holder, Aggregate):
        raise CompileError("its default is not made of numbers")
    return holder.elements[0]


def _without_casts(pointer: Value) -> Value:
    def step(value: Value) -> list[Value]:
        if not isinstance(value, Instruction):
            return []
        is_idle_offset = value.op == "getelementptr" and all(
            isinstance(index, Constant) and not index.bits for index in value.operands[1:]
        )
        is_cast = value.op in ("addrspacecast", "bitcast")
        return value.operands[:1] if is_cast or is_idle_offset else []

    return reachable([pointer], step)[-1]


def _origin(function: Function, pointer: Value) -> Value:
    """What `pointer` is, also when unoptimized code passed it through a local variable."""

    def step(value: Value) -> list[Value]:
        if not (isinstance(value, Instruction) and value.op == "load"):
            return []
        slot = _without_casts(value.operands[0])
        stored = {
            _without_casts(store.operands[0])
            for store in function.instructions()
            if store.op == "store" and _without_casts(store.operands[1]) is slot
        }
        return list(stored) if len(stored) == 1 else []

    return reachable([_without_casts(pointer)], step)[-1]


# The buffer that holds the values when they are emulated.


def has_null_buffer(read: Read) -> bool:
    return not isinstance(_origin(read.function, read.buffer), Instruction | Argument | Global)


def has_unset_handler(module: Module) -> bool:
    """Whether unoptimized code makes a ``kernel_handler``, and never gives it a buffer."""
    names = module.functions
    return any(map(_HANDLER_CONSTRUCTOR.fullmatch, names)) and not any(
        _HANDLER_SETTER in name for name in names
    )


def buffer_argument(kernel: Function, reads: list[Read]) -> Argument | None:
    """The argument that the compiler added to `kernel` for the buffer, if it is still there."""
    for argument in kernel.arguments:
        if argument.name == _BUFFER_NAME:
            return argument
    used = set(used_by(kernel))
    buffers = [_origin(read.function, read.buffer) for read in reads if read.function in used]
    for argument in kernel.arguments:
        if argument in buffers:
            return argument
    last = kernel.arguments[-1] if kernel.arguments else None
    if not last or last.type is not types.pointer(1) or _last_is_omitted(kernel):
        return None
    is_passed_on = any(isinstance(buffer, Instruction | Argument) for buffer in buffers)
    has_handler = any(isinstance(x, Function) and _HANDLER_CONSTRUCTOR.match(x.name) for x in used)
    is_idle = last.align == 1 and not any(last in x.operands for x in kernel.instructions())
    return last if is_passed_on or has_handler or (buffers and is_idle) else None


def _last_is_omitted(kernel: Function) -> bool:
    flags = dict(kernel.metadata).get("sycl_kernel_omit_args", Node()).operands
    return bool(flags) and isinstance(flags[-1], Constant) and bool(flags[-1].bits)
