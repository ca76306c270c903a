"""Memory of a thread's own, for the cases that load and store."""

ROWS = 128
SLOT = 16

_SETUPS = {
    "global": f".global .align 16 .b8 memory[{ROWS * SLOT}]; mov.u64 a, memory;"
    f" mad.wide.u32 a, %row, {SLOT}, a;",
    "shared": f".shared .align 16 .b8 memory[{64 * SLOT}]; mov.u64 a, memory;"
    f" mad.wide.u32 a, %thread, {SLOT}, a;",
    "local": f".local .align 16 .b8 memory[{SLOT}]; mov.u64 a, memory;",
}


def scratch(space, generic=False):
    """Statements that point the register `a` at 16 bytes in a state space."""
    return f".reg .b64 a; {_SETUPS[space]}" + f" cvta.{space}.u64 a, a;" * generic


def space_of(spelling):
    """The state space that an instruction names, or None."""
    return next((space for space in _SETUPS if f".{space}" in spelling), None)


def registers(first, count):
    """An operand made of the case's registers from number `first` on."""
    names = ", ".join(f"%{first + index}" for index in range(count))
    return names if count == 1 else f"{{{names}}}"


def joined(values, bits):
    """The little-endian number that `values` make."""
    return sum(value % (1 << bits) << (index * bits) for index, value in enumerate(values))
