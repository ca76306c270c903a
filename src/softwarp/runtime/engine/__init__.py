"""Runs compiled kernels on all cores. The C files here are the extension `_native`."""

from softwarp.runtime.engine._native import MAX_RESIDENT as MAX_RESIDENT_BLOCKS
from softwarp.runtime.engine._native import core_count
from softwarp.runtime.engine.executable import Executable, Services
from softwarp.runtime.engine.extents import AddressMap, Extent

__all__ = ["MAX_RESIDENT_BLOCKS", "AddressMap", "Executable", "Extent", "Services", "core_count"]
