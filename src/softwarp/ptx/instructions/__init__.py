"""The meaning of each PTX instruction, a file per family. Importing a file adds its rows."""

from softwarp.ptx.instructions import (  # noqa: F401
    bits,
    comparison,
    conversions,
    float_comparisons,
    floats,
    halves,
    integer,
    logic,
    video,
)
