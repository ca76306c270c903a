"""Stream capture: operations become a graph's nodes instead of running."""

import threading
from enum import IntEnum
from itertools import count
from typing import TYPE_CHECKING

from softwarp.abi.cuda.graphs import Graph, Node, Operation
from softwarp.abi.cuda.status import CudaError, Status, require

if TYPE_CHECKING:
    from softwarp.abi.cuda.streams import Stream


class Mode(IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


class _Thread(threading.local):
    mode = Mode.GLOBAL


_thread = _Thread()
_under_way: list["Capture"] = []
_ids = count(1)


class Capture:
    """`streams` is empty once it has ended."""

    def __init__(self, origin: "Stream", mode: Mode, graph: Graph | None) -> None:
        self.origin, self.mode, self.graph = origin, mode, graph or Graph()
        self.id = next(_ids)
        self.streams = [origin]
        self.spoiled = False
        self.thread = threading.get_ident()
        self._owns_graph = graph is None
        _under_way.append(self)

    def check(self) -> None:
        require(not self.spoiled, "", Status.STREAM_CAPTURE_INVALIDATED)

    def add(self, operation: Operation, dependencies: list[Node]) -> Node:
        self.check()
        return self.graph.add(operation, dependencies)

    def spoil(self, status: Status) -> CudaError:
        """Invalidate the capture, and return the error to raise."""
        self.spoiled = True
        return CudaError(status, "this is not allowed while a stream is being captured")

    def end(self, stream: "Stream") -> Graph:
        if stream is not self.origin:
            raise self.spoil(Status.STREAM_CAPTURE_UNMATCHED)
        if self.mode != Mode.RELAXED and self.thread != threading.get_ident():
            raise self.spoil(Status.STREAM_CAPTURE_WRONG_THREAD)
        joined = self._is_joined()
        self.close()
        if self._owns_graph and (self.spoiled or not joined):
            self.graph.release()
        self.check()
        require(joined, "a stream has not rejoined the first", Status.STREAM_CAPTURE_UNJOINED)
        return self.graph

    def _is_joined(self) -> bool:
        behind, waiting = set(), list(self.origin.frontier)
        while waiting:
            if (node := waiting.pop()) not in behind:
                behind.add(node)
                waiting += node.dependencies
        return all(behind.issuperset(stream.frontier) for stream in self.streams)

    def close(self) -> None:
        for stream in self.streams:
            stream.capture, stream.frontier = None, []
        self.streams = []
        _under_way.remove(self)


def exchange_mode(mode: int) -> Mode:
    require(mode in tuple(Mode), f"{mode} is not a mode of capture")
    old, _thread.mode = _thread.mode, Mode(mode)
    return old


def forbid_unsafe_call() -> None:
    """Refuse a call, such as an allocation, that a replay of the graph would silently lack."""
    for capture in _under_way:
        if capture.thread == threading.get_ident():
            forbidden = Mode.RELAXED not in (capture.mode, _thread.mode)
        else:
            forbidden = capture.mode == _thread.mode == Mode.GLOBAL
        if forbidden:
            raise capture.spoil(Status.STREAM_CAPTURE_UNSUPPORTED)
