"""libcudart.so.13: the CUDA runtime API, on the objects and entry points of the driver API."""

from softwarp.abi.cudart import (  # noqa: F401  (each adds its entry points)
    devices,
    forwarded,
    graphs,
    kernels,
    memory,
    registry,
    textures,
    transfers,
)
from softwarp.abi.cudart.entries import library

__all__ = ["graphs", "library"]
