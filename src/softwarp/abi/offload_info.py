"""The answers to liboffload's queries about platforms and devices, in the order of its enums."""

import os
import struct
from dataclasses import dataclass

from softwarp import __version__
from softwarp.runtime.device import Device

_TYPE_GPU, _TYPE_HOST = 2, 4
_BACKEND_CUDA, _BACKEND_HOST = 1, 4
_ALL_HARDWARE_FLOAT_CAPABILITIES = 0x7F
_HALF_CAPABILITIES = 2 | 16 | 32 | 64  # round to nearest, infinities and NaN, denormals, fma
_NVIDIA_VENDOR_ID = 0x10DE  # programs choose their PTX images by it
_NOMINAL_MHZ = 1000  # a kernel's clock counts nanoseconds


@dataclass(frozen=True)
class OffloadDevice:
    runtime: Device  # the host device borrows the first software GPU's queues and allocator
    platform: int
    is_host: bool


def u32(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *(min(number, 2**32 - 1) for number in numbers))


def u64(number: int) -> bytes:
    return struct.pack("<Q", number)


def text(value: str) -> bytes:
    return value.encode() + b"\0"


def platform_info(is_host: bool) -> list[bytes]:
    return [
        text("host" if is_host else "softwarp"),
        text("softwarp"),
        text(f"v{__version__}"),
        u32(_BACKEND_HOST if is_host else _BACKEND_CUDA),
    ]


def device_info(device: OffloadDevice) -> list[bytes]:
    runtime, limits = device.runtime, device.runtime.limits
    product = f"{os.uname().machine} host" if device.is_host else runtime.description
    work_sizes = [blocks * size for blocks, size in zip(limits.grid, limits.block, strict=True)]
    answers = {
        "TYPE": u32(_TYPE_HOST if device.is_host else _TYPE_GPU),
        "PLATFORM": u64(device.platform),
        "NAME": text("host" if device.is_host else f"{product} {runtime.index}"),
        "PRODUCT_NAME": text(product),
        "UID": text("HOST" if device.is_host else f"softwarp-{runtime.name}"),
        "VENDOR": text("softwarp"),
        "DRIVER_VERSION": text(__version__),
        "MAX_WORK_GROUP_SIZE": u32(limits.threads_per_block),
        "MAX_WORK_GROUP_SIZE_PER_DIMENSION": u32(*limits.block),
        "MAX_WORK_SIZE": u32(max(work_sizes)),
        "MAX_WORK_SIZE_PER_DIMENSION": u32(*work_sizes),
        "VENDOR_ID": u32(0 if device.is_host else _NVIDIA_VENDOR_ID),
        "NUM_COMPUTE_UNITS": u32(limits.multiprocessors),
        "MAX_CLOCK_FREQUENCY": u32(_NOMINAL_MHZ),
        "MEMORY_CLOCK_RATE": u32(_NOMINAL_MHZ),
        "ADDRESS_BITS": u32(64),
        "MAX_MEM_ALLOC_SIZE": u64(limits.memory),
        "GLOBAL_MEM_SIZE": u64(limits.memory),
        "WORK_GROUP_LOCAL_MEM_SIZE": u64(limits.shared_per_block),
        "SINGLE_FP_CONFIG": u32(_ALL_HARDWARE_FLOAT_CAPABILITIES),
        "DOUBLE_FP_CONFIG": u32(_ALL_HARDWARE_FLOAT_CAPABILITIES),
        "HALF_FP_CONFIG": u32(_HALF_CAPABILITIES),
    }
    for element in ("CHAR", "SHORT", "INT", "LONG", "FLOAT", "DOUBLE", "HALF"):
        answers[f"NATIVE_VECTOR_WIDTH_{element}"] = u32(1)
    return list(answers.values())
