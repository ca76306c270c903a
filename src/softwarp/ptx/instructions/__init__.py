"""The meaning of each PTX instruction, a file per family. Importing a file adds its rows."""

from softwarp.ptx.instructions import bits, comparison, integer, logic  # noqa: F401
