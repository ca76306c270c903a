"""The meaning of each PTX instruction, a file per family. Importing a file adds its rows."""

from softwarp.ptx.instructions import (  # noqa: F401
    atomics,
    barriers,
    bits,
    comparison,
    control,
    conversions,
    float_comparisons,
    floats,
    halves,
    integer,
    logic,
    mbarrier,
    memory,
    mma,
    moves,
    surfaces,
    textures,
    video,
    warp,
    wmma,
)
