"""Runs a program of `programs` one thread at a time. A thread is a generator of its waits."""

import operator
from collections import defaultdict

from cpu.programs import CLAMP, LOCAL_WORDS, TABLE_SIZE


def signed(value, bits=32):
    value %= 1 << bits
    return value - (value >> bits - 1 << bits)


OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "sar": lambda a, b: signed(a) >> b,
    "min": lambda a, b: min(signed(a), signed(b)),
}
UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def compare(name, a, b):
    if name in UNSIGNED:
        return getattr(operator, UNSIGNED[name])(a, b)
    return getattr(operator, name)(signed(a), signed(b))


def table_index(value, type):
    if type == "clamped":
        return TABLE_SIZE // 2 + max(-CLAMP, min(signed(value), CLAMP))
    bits = int(type[1:])
    value = signed(value, bits) if type[0] == "s" else value % (1 << bits)
    return TABLE_SIZE // 2 + (value >> 17 if bits == 32 else value)


def run_thread(steps, inputs, table, tile, records):
    labels = {step[1]: index for index, step in enumerate(steps) if step[0] == "label"}
    registers, scratch, me = defaultdict(int, inputs), [0] * LOCAL_WORDS, inputs["thread"]
    position = 0
    while position < len(steps):
        name, *operands = steps[position]
        values = [registers[x] if isinstance(x, str) else x for x in operands]
        position, result = position + 1, None
        if name in OPERATORS:
            result = OPERATORS[name](*values[1:])
        elif name == "branch" and compare(operands[0], *values[1:3]):
            position = labels[operands[3]]
        elif name == "load":
            result = int(table[table_index(values[1], operands[2])])
        elif name == "record":
            records[me] = (records[me] * 31 + values[0]) % 2**32
        elif name == "put":
            scratch[values[0] % LOCAL_WORDS] = values[1]
        elif name == "get":
            result = scratch[values[1] % LOCAL_WORDS]
        elif name == "shuffle":
            result = yield "shuffle", values[1], values[2] % 32
        elif name == "count":
            result = yield "barrier", values[1] & 1
            yield "barrier", 0
        elif name == "exchange":
            tile[me] = values[1]
            yield "barrier", 0
            result = tile[values[2] % len(tile)]
            yield "barrier", 0
        if result is not None:
            registers[operands[0]] = result % 2**32


def run_block(steps, shape, inputs, table):
    """What each thread recorded. A shuffle from a lane that has exited gives zero."""
    count = shape[0] * shape[1]
    tile, records, threads = [0] * count, [0] * count, {}
    for number in range(count):
        y, x = divmod(number, shape[0])
        place = {"x": x, "y": y, "thread": number, "lane": number % 32, "warp": number // 32}
        threads[number] = run_thread(steps, inputs | place, table, tile, records)
    waits, answers = {}, dict.fromkeys(threads)
    while answers:
        for number, answer in answers.items():
            try:
                waits[number] = threads[number].send(answer)
            except StopIteration:
                waits.pop(number, None)
        shuffling = {number: wait for number, wait in waits.items() if wait[0] == "shuffle"}
        answers = {
            number: shuffling.get(number // 32 * 32 + lane, (0, 0))[1]
            for number, (_, _, lane) in shuffling.items()
        } or dict.fromkeys(waits, sum(wait[1] for wait in waits.values()))
    return records
