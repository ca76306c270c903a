"""A texture or surface object is the address of a `Descriptor`, which its `Level`s follow."""

from ctypes import Structure, c_float, c_uint32, c_uint64
from enum import IntEnum, IntFlag

TAG = 0x7E_C5_00_00  # the high bits of a descriptor's first word; its `Role`s are the low ones


class Role(IntFlag):
    TEXTURE = 1
    SURFACE = 2


class Numbers(IntEnum):
    """What a channel holds. The values are those of ``cudaChannelFormatKind``."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2


class AddressMode(IntEnum):
    """The values are those of ``CUaddress_mode``."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


class Descriptor(Structure):
    _fields_ = (
        ("tag", c_uint32),
        ("numbers", c_uint32),
        ("channels", c_uint32),
        ("channel_size", c_uint32),
        ("axes", c_uint32),  # 1, 2 or 3, not counting layers and faces
        ("layers", c_uint32),  # 0 unless it is layered
        ("is_pitched", c_uint32),  # whether its memory is not an array's
        ("as_float", c_uint32),  # whether integers are scaled to [0, 1] or [-1, 1]
        ("normalized", c_uint32),
        ("linear", c_uint32),
        ("modes", c_uint32 * 3),
        ("border", c_uint32 * 4),
        ("levels", c_uint32),  # 0 unless it is a mipmap
        ("linear_levels", c_uint32),
        ("bias", c_float),
        ("lowest_level", c_float),
        ("highest_level", c_float),
    )


class Level(Structure):
    """Sizes are at least 1. `depth` also counts layers and the faces of cubes."""

    _fields_ = (
        ("address", c_uint64),
        ("pitches", c_uint64 * 3),  # bytes from one texel, row and slice to the next
        ("sizes", c_uint32 * 3),
    )
