"""Copies, fills, host functions, and waits for a value in memory."""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from softwarp.abi.cuda.graphs import HostFunction, NodeKind, Operation
from softwarp.abi.cuda.memory import MemoryType
from softwarp.abi.cuda.status import require
from softwarp.abi.cuda.streams import Stream
from softwarp.abi.program import host_span
from softwarp.runtime.checking import BOOKS
from softwarp.runtime.device import Device
from softwarp.runtime.memory import ADDRESS_SPACE, Allocation, host_memory

_POLL_SECONDS = 0.0002


class Place(NamedTuple):
    """One end of a copy. `x` and `pitch` are in bytes, and `rows` is the height of a layer."""

    address: int
    type: MemoryType = MemoryType.UNIFIED
    pitch: int = 0
    rows: int = 0
    x: int = 0
    y: int = 0
    z: int = 0
    array: int = 0  # the handle, if `address` is the storage of an array

    def row(self, y: int, z: int) -> int:
        return self.address + ((self.z + z) * self.rows + self.y + y) * self.pitch + self.x

    def holder(self, width: int, height: int, depth: int) -> Allocation | None:
        """Check a box that starts here, and return its allocation. Pageable memory has none."""
        if height > 1 or depth > 1 or self.array:
            require(self.x + width <= self.pitch, "a row is wider than the pitch")
        if depth > 1 or self.array:
            require(self.y + height <= self.rows, "the copy is higher than a layer")
        require(self.address, "the address is null")
        start = self.row(0, 0)
        size = self.row(height - 1, depth - 1) + width - start
        if self.type in (MemoryType.DEVICE, MemoryType.ARRAY):
            return ADDRESS_SPACE.span(start, size)
        return host_span(start, size)


class Transfer(Operation):
    """Work that cannot block, so an idle stream need not wake its thread for it."""

    def work(self, device: Device) -> Callable[[], None]:
        """Check the memory, and return a function that keeps it alive."""
        raise NotImplementedError

    def start(self, stream: Stream) -> None:
        work = self.work(stream.context.device)
        if stream.queue.idle:
            work()
        else:
            stream.queue.submit(work)

    def run(self, stream: Stream) -> None:
        """Do it now, after the stream's earlier work."""
        work = self.work(stream.context.device)
        stream.synchronize()
        work()

    def enqueue(self, stream: Stream) -> None:
        if stream.capture:
            self.work(stream.context.device)
        stream.add(self)


@dataclass(frozen=True)
class Copy(Transfer):
    kind = NodeKind.MEMCPY
    to: Place
    source: Place
    width: int  # in bytes
    height: int = 1
    depth: int = 1
    keep: object = None

    def _holders(self) -> list[Allocation | None]:
        box = self.width, self.height, self.depth
        return [self.to.holder(*box), self.source.holder(*box)] if all(box) else []

    def work(self, device: Device) -> Callable[[], None]:
        return partial(self._copy, device, self._holders())

    def _copy(self, device: Device, holders: list[Allocation | None]) -> None:
        for to, source, size in self._runs() if holders else ():
            device.copy(to, source, size)

    def _runs(self) -> Iterator[tuple[int, int, int]]:
        to, source = self.to, self.source
        for z in range(self.depth):
            if to.pitch == source.pitch == self.width:
                yield to.row(0, z), source.row(0, z), self.width * self.height
            else:
                yield from (
                    (to.row(y, z), source.row(y, z), self.width) for y in range(self.height)
                )

    def enqueue(self, stream: Stream) -> None:
        """As on a GPU, the program may reuse or read pageable memory once this returns."""
        if stream.capture:
            super().enqueue(stream)
            return
        stream.order()
        holders = [] if stream.queue.idle else self._holders()
        if holders and holders[0] is None:
            self.run(stream)
        elif holders and holders[1] is None:
            self._staged(stream.context.device).start(stream)
        else:
            self.start(stream)

    def _staged(self, device: Device) -> "Copy":
        address, owner = host_memory(self.width * self.height * self.depth)
        stage = Place(address, MemoryType.HOST, self.width, self.height)
        replace(self, to=stage).work(device)()
        return replace(self, source=stage, keep=owner)


@dataclass(frozen=True)
class Fill(Transfer):
    kind = NodeKind.MEMSET
    address: int
    value: int
    element_size: int
    width: int  # in elements
    height: int = 1
    pitch: int = 0

    def work(self, device: Device) -> Callable[[], None]:
        size = self.element_size
        require(size in (1, 2, 4), f"an element cannot have {size} bytes")
        aligned = not self.address % size and (self.height == 1 or not self.pitch % size)
        require(aligned, "the address or the pitch is not aligned")
        if not self.width * self.height:
            return lambda: None
        place = Place(self.address, MemoryType.DEVICE, self.pitch)
        return partial(self._fill, device, place.holder(self.width * size, self.height, 1))

    def _fill(self, device: Device, holder: object) -> None:
        pattern = self.value.to_bytes(8, "little", signed=self.value < 0)[: self.element_size]
        size, rows = self.width * self.element_size, self.height
        if size == self.pitch:
            size, rows = size * rows, 1
        for row in range(rows):
            device.fill(self.address + row * self.pitch, pattern, size)


@dataclass(frozen=True)
class CallHost(Operation):
    kind = NodeKind.HOST
    function: int
    data: int

    def __post_init__(self) -> None:
        require(self.function, "the host function is null")

    def start(self, stream: Stream) -> None:
        stream.queue.call(HostFunction(self.function), self.data)


_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


def add_callback(stream: Stream, handle: int, function: int, data: int) -> None:
    """Unlike a host function, a callback also runs after a fault, and is told of it."""
    require(function, "the callback is null")
    stream.forbid_capture()
    stream.order()
    callback = _Callback(function)
    stream.queue.submit(lambda: callback(handle, stream.context.fault or 0, data), True)


class WordOperation(NamedTuple):
    """A write, or a wait whose `condition` is a `CUstreamWaitValue_flags`."""

    address: int
    size: int
    value: int
    condition: int | None = None

    def holds(self, word: int) -> bool:
        bits = 8 * self.size
        reached = (word - self.value) % 2**bits < 2 ** (bits - 1)
        some_bit_clear = word | self.value != 2**bits - 1
        outcomes = reached, word == self.value, bool(word & self.value), some_bit_clear
        return outcomes[(self.condition or 0) & 3]


@dataclass(frozen=True)
class WordOperations(Operation):
    kind = NodeKind.BATCH_MEM_OP
    operations: Sequence[WordOperation]

    def start(self, stream: Stream) -> None:
        for operation in self.operations:
            require(not operation.address % operation.size, "the address is not aligned")
        holders = [ADDRESS_SPACE.span(each.address, each.size) for each in self.operations]
        stream.queue.call(self._perform, stream, holders)

    def _perform(self, stream: Stream, holders: object) -> None:
        for operation in self.operations:
            layout = ctypes.c_uint32 if operation.size == 4 else ctypes.c_uint64
            word = layout.from_address(operation.address)
            if operation.condition is None:
                word.value = operation.value
                BOOKS.mark(operation.address, operation.size)
                continue
            while not (operation.holds(word.value) or stream.context.fault):
                time.sleep(_POLL_SECONDS)
