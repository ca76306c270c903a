"""Both sides of the calling convention: arguments and results as pieces."""

from collections.abc import Iterator, Sequence
from itertools import islice

from softwarp.ir import builtins, types
from softwarp.ir.model import Argument, Constant, Value
from softwarp.ir.types import I8, I64
from softwarp.ptx.datatypes import IR_TYPES
from softwarp.ptx.frame import Frame
from softwarp.ptx.parameters import (
    Piece,
    Pieces,
    Stored,
    gather,
    is_unsized,
    piece_types,
    pieces_of,
    result_type,
    scatter,
)
from softwarp.ptx.source import counted
from softwarp.ptx.syntax import (
    Address,
    Declaration,
    Displaced,
    Function,
    Indexed,
    Operand,
    Statement,
)


def arguments_of(function: Function) -> list[Argument]:
    if not function.is_kernel:
        return [Argument(type) for type in piece_types(function.parameters)]
    addressed = _addressed(function)
    return [
        Argument(types.pointer(builtins.CONSTANT), p.name, types.array(I8, p.size), p.align)
        if p.elements is not None or p.lanes > 1 or p.name in addressed
        else Argument(types.integer(8 * p.size), p.name)
        for p in function.parameters
    ]


def _addressed(function: Function) -> set[str]:
    """The parameters that are used other than by ``ld.param`` or ``st.param`` at a fixed place."""
    names = {parameter.name for parameter in (*function.parameters, *function.results)}
    found = set()
    for statement in function.body or ():
        if isinstance(statement, Statement) and statement.spelling.startswith(_ADDRESS_USERS):
            for operand in statement.operands:
                if isinstance(operand, Address) and ".param" not in statement.spelling:
                    operand = operand.base
                if isinstance(operand, Displaced | Indexed):
                    operand = operand[0]
                if isinstance(operand, str) and operand in names:
                    found.add(operand)
    return found


_ADDRESS_USERS = ("mov", "cvta", "ld", "st")


def receive_arguments(frame: Frame, arguments: Sequence[Argument]) -> None:
    """Set up the parameters and results at the start of a function."""
    function = frame.function
    if function.is_kernel:
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            if argument.byref:
                frame.storage[parameter] = Stored(frame, argument, parameter.align)
            else:
                frame.storage[parameter] = held = Pieces(frame, [_whole(parameter)])
                held.fill([argument])
        return
    addressed, values = _addressed(function), iter(arguments)
    for formal in (*function.parameters, *function.results):
        if formal.space == "param" and formal.name in addressed and not is_unsized(formal):
            pointer = frame.allocate(formal.size, formal.align, formal.name)
            frame.storage[formal] = Stored(frame, pointer, formal.align)
        elif formal.space == "param":
            frame.storage[formal] = Pieces(frame, pieces_of(formal))
    for formal in function.parameters:
        if is_unsized(formal):
            pointer = frame.builder.cast("inttoptr", next(values), types.pointer(builtins.LOCAL))
            frame.storage[formal] = Stored(frame, pointer, formal.align)
        elif formal.space == "param":
            _receive(frame, frame.storage[formal], formal, values)
        else:
            registers = frame.registers(formal, formal.name)
            for register, value in zip(registers, _to_scalars(frame, formal, values), strict=True):
                frame.set(register, value)


def emit_return(frame: Frame) -> None:
    builder, values = frame.builder, []
    for formal in frame.function.results:
        if formal.space == "param":
            values += gather(frame, frame.storage[formal], pieces_of(formal))
        else:
            scalars = [frame.get(r, r.type) for r in frame.registers(formal, formal.name)]
            values += _from_scalars(frame, formal, scalars)
    if len(values) > 1:
        values = [builder.pack(builder.function.result, values)]
    builder.ret(*values)


def emit_call(
    frame: Frame,
    callee: Value,
    signature: Function,
    arguments: Sequence[Operand],
    results: Sequence[Operand],
) -> None:
    formals, values = signature.parameters, []
    omits_last = bool(formals) and is_unsized(formals[-1]) and len(arguments) == len(formals) - 1
    if len(arguments) + omits_last != len(formals):
        wanted = counted(len(formals), "argument")
        raise frame.error(f"'{signature.name}' takes {wanted}, found {len(arguments)}")
    if len(results) != len(signature.results):
        wanted = counted(len(signature.results), "result")
        raise frame.error(f"'{signature.name}' gives {wanted}, found {len(results)}")
    for formal, operand in zip(formals, arguments, strict=False):
        values += _pass(frame, formal, operand)
    if omits_last:
        values.append(Constant(I64, 0))
    result = frame.builder.emit(result_type(signature.results), "call", [callee, *values])
    pieces = iter(frame.builder.unpack(result))
    for formal, operand in zip(signature.results, results, strict=True):
        if variable := frame.parameter(operand):
            _receive(frame, variable[1], formal, pieces)
        else:
            elements = frame.elements(_scalar(frame, formal, operand), formal.lanes)
            for element, value in zip(elements, _to_scalars(frame, formal, pieces), strict=True):
                frame.write(element, value, signed=formal.type[0] == "s")


def _pass(frame: Frame, formal: Declaration, operand: Operand) -> list[Value]:
    variable = frame.parameter(operand)
    if not variable:
        elements = frame.elements(_scalar(frame, formal, operand), formal.lanes)
        return _from_scalars(frame, formal, [frame.read(e, formal.type, True) for e in elements])
    actual, storage = variable
    if not is_unsized(formal):
        return gather(frame, storage, pieces_of(formal))
    align = max(actual.align, formal.align)
    copy, pieces = Stored(frame, frame.allocate(actual.size, align), align), pieces_of(actual)
    scatter(frame, copy, pieces, gather(frame, storage, pieces))
    return [frame.builder.cast("ptrtoint", copy.pointer, I64)]


def _scalar(frame: Frame, formal: Declaration, operand: Operand) -> Operand:
    if formal.elements is not None:
        raise frame.error("an array is passed in a .param variable", operand)
    return operand


def _whole(parameter: Declaration) -> Piece:
    return Piece(0, parameter.size, types.integer(8 * parameter.size))


def _receive(
    frame: Frame, storage: Pieces | Stored, formal: Declaration, values: Iterator[Value]
) -> None:
    pieces = pieces_of(formal)
    scatter(frame, storage, pieces, list(islice(values, len(pieces))))


def _to_scalars(frame: Frame, formal: Declaration, values: Iterator[Value]) -> list[Value]:
    """The next pieces of `values`, as the elements of a register."""
    held, type = Pieces(frame, pieces_of(formal)), IR_TYPES[formal.type]
    _receive(frame, held, formal, values)
    size, builder = formal.size // formal.lanes, frame.builder
    parts = [held.read(offset, size) for offset in range(0, formal.size, size)]
    return [builder.bitcast(builder.resize(p, types.integer(type.bits)), type) for p in parts]


def _from_scalars(frame: Frame, formal: Declaration, scalars: Sequence[Value]) -> list[Value]:
    held, size = Pieces(frame, pieces_of(formal)), formal.size // formal.lanes
    held.clear()
    for index, scalar in enumerate(scalars):
        held.write(
            index * size, frame.builder.resize(frame.as_bits(scalar), types.integer(8 * size))
        )
    return gather(frame, held, pieces_of(formal))
