"""Copies and fills."""

from softwarp.abi.bridge import Pointer, Size, UInt
from softwarp.abi.cuda import contexts
from softwarp.abi.cuda.arrays import ARRAYS
from softwarp.abi.cuda.memory import MemoryType
from softwarp.abi.cuda.pointers import struct_at, words_at
from softwarp.abi.cuda.status import require
from softwarp.abi.cuda.transfers import Copy, Fill, Place
from softwarp.abi.driver.entries import entry, named, register
from softwarp.abi.driver.structs import Copy2D, Copy3D, Place2D, Place3D

_HOST, _DEVICE, _UNIFIED = MemoryType.HOST, MemoryType.DEVICE, MemoryType.UNIFIED


def _define_copy(name: str, suffix: str, to_type: MemoryType, source_type: MemoryType) -> None:
    def copy(to: Pointer, source: Pointer, size: Size) -> None:
        Copy(Place(to, to_type), Place(source, source_type), size).run(contexts.stream(0))

    def copy_later(to: Pointer, source: Pointer, size: Size, stream: Pointer) -> None:
        Copy(Place(to, to_type), Place(source, source_type), size).enqueue(contexts.stream(stream))

    register(copy, name + suffix)
    register(copy_later, f"{name}Async{suffix}")


def _define_fills(size: int) -> None:
    def fill(to: Pointer, value: UInt, count: Size) -> None:
        Fill(to, value, size, count).run(contexts.stream(0))

    def fill_later(to: Pointer, value: UInt, count: Size, stream: Pointer) -> None:
        Fill(to, value, size, count).enqueue(contexts.stream(stream))

    def fill_rows(to: Pointer, pitch: Size, value: UInt, width: Size, rows: Size) -> None:
        Fill(to, value, size, width, rows, pitch).run(contexts.stream(0))

    def fill_rows_later(
        to: Pointer, pitch: Size, value: UInt, width: Size, rows: Size, stream: Pointer
    ) -> None:
        Fill(to, value, size, width, rows, pitch).enqueue(contexts.stream(stream))

    register(fill, f"cuMemsetD{8 * size}_v2")
    register(fill_later, f"cuMemsetD{8 * size}Async")
    register(fill_rows, f"cuMemsetD2D{8 * size}_v2")
    register(fill_rows_later, f"cuMemsetD2D{8 * size}Async")


_define_copy("cuMemcpy", "", _UNIFIED, _UNIFIED)
_define_copy("cuMemcpyHtoD", "_v2", _DEVICE, _HOST)
_define_copy("cuMemcpyDtoH", "_v2", _HOST, _DEVICE)
_define_copy("cuMemcpyDtoD", "_v2", _DEVICE, _DEVICE)
for _size in (1, 2, 4):
    _define_fills(_size)


@entry
def cuMemcpyPeer(
    to: Pointer, to_context: Pointer, source: Pointer, source_context: Pointer, size: Size
) -> None:
    for handle in (to_context, source_context):
        contexts.CONTEXTS[handle].legacy.synchronize()
    Copy(Place(to, _DEVICE), Place(source, _DEVICE), size).run(contexts.stream(0))


@entry
def cuMemcpyPeerAsync(
    to: Pointer,
    to_context: Pointer,
    source: Pointer,
    source_context: Pointer,
    size: Size,
    stream: Pointer,
) -> None:
    Copy(Place(to, _DEVICE), Place(source, _DEVICE), size).enqueue(contexts.stream(stream))


@entry
def cuMemcpyBatchAsync_v2(
    tos: Pointer,
    sources: Pointer,
    sizes: Pointer,
    count: Size,
    hints: Pointer,
    hint_starts: Pointer,
    hint_count: Size,
    stream: Pointer,
) -> None:
    columns = [words_at(array, count) for array in (tos, sources, sizes)]
    for to, source, size in zip(*columns, strict=True):
        Copy(Place(to), Place(source), size).enqueue(contexts.stream(stream))


def _place(given: Place2D | Place3D) -> Place:
    require(given.type in tuple(MemoryType), f"{given.type} is not a type of memory")
    kind = MemoryType(given.type)
    if kind == MemoryType.ARRAY:
        return ARRAYS[given.array].place(given.x, given.y, getattr(given, "z", 0))
    address = given.host if kind == _HOST else given.device
    rows, z = (given.rows, given.z) if isinstance(given, Place3D) else (0, 0)
    return Place(address, kind, given.pitch, rows, given.x, given.y, z)


def _copy_2d(address: int) -> Copy:
    given = struct_at(Copy2D, address)
    return Copy(_place(given.to), _place(given.source), given.width, given.height)


def copy_3d(address: int) -> Copy:
    given = struct_at(Copy3D, address)
    return Copy(_place(given.to), _place(given.source), given.width, given.height, given.depth)


def describe_copy(copy: Copy) -> Copy3D:
    def side(place: Place) -> Place3D:
        host = place.address if place.type == _HOST else 0
        device = place.address if place.type in (_DEVICE, _UNIFIED) else 0
        location = place.type, host, device, place.array, 0
        return Place3D(place.x, place.y, place.z, 0, *location, place.pitch, place.rows)

    return Copy3D(side(copy.source), side(copy.to), copy.width, copy.height, copy.depth)


@named("cuMemcpy2DUnaligned_v2")
def cuMemcpy2D_v2(address: Pointer) -> None:
    _copy_2d(address).run(contexts.stream(0))


@entry
def cuMemcpy2DAsync_v2(address: Pointer, stream: Pointer) -> None:
    _copy_2d(address).enqueue(contexts.stream(stream))


@named("cuMemcpy3DPeer")
def cuMemcpy3D_v2(address: Pointer) -> None:
    copy_3d(address).run(contexts.stream(0))


@named("cuMemcpy3DPeerAsync")
def cuMemcpy3DAsync_v2(address: Pointer, stream: Pointer) -> None:
    copy_3d(address).enqueue(contexts.stream(stream))
