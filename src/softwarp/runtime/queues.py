"""In-order queues and their events. A thread works through each queue while it has work."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet

from softwarp.runtime.errors import UsageError

if TYPE_CHECKING:
    from softwarp.runtime.device import Device

Work = Callable[[], object]

MAX_DEPTH = 4096  # whoever submits more than this waits for room
EXIT_GRACE_SECONDS = 2.0
_IDLE_SECONDS = 0.5

_queues: WeakSet["Queue"] = WeakSet()


class Queue:
    """Work that runs in order, while the thread that submitted it goes on.

    The first failure is kept and raised by the next wait. Later work still runs.
    """

    def __init__(self, device: "Device") -> None:
        self.device = device
        self._submitted = 0
        self._reset()
        _queues.add(self)

    def _reset(self) -> None:
        lock = threading.RLock()
        self._arrival = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._pending: deque[Work] = deque()
        self._finished = self._submitted
        self._failure: tuple[int, BaseException] | None = None
        self._worker: threading.Thread | None = None

    @property
    def idle(self) -> bool:
        return self._finished == self._submitted

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Call a host function after the work before it, and before the work after it."""
        self.submit(partial(function, *arguments))

    def record(self) -> "Event":
        """An event that happens when the work submitted so far has finished."""
        event = self.mark()
        if not event.done:
            event.position = self.submit(event._happen)
        return event

    def mark(self) -> "Event":
        """Like `record`, but cheaper, since the event is not timed."""
        return Event(self, self._submitted)

    def wait(self, event: "Event") -> None:
        """Hold later work back until `event`, which may be of any queue, has happened."""
        if not event.done:
            self.submit(partial(event.queue.reach, event.position))

    def synchronize(self) -> None:
        """Wait for all the work submitted so far."""
        self.finish(self._submitted)

    def submit(self, work: Work) -> int:
        """Add `work`, and return its position."""
        with self._arrival:
            while len(self._pending) >= MAX_DEPTH and not self.is_current():
                self._progress.wait()
            if self._worker is None:
                worker = threading.Thread(target=self._serve, name="softwarp queue", daemon=True)
                worker.start()
                self._worker = worker
            self._pending.append(work)
            self._submitted += 1
            self._arrival.notify()
            return self._submitted

    def is_current(self) -> bool:
        """Whether the caller is a host function of this queue."""
        worker = self._worker
        return worker is not None and worker.ident == threading.get_ident()

    def reach(self, position: int, timeout: float | None = None) -> None:
        """Wait for the work up to `position`, whether or not it failed."""
        if self._finished >= position:
            return
        if self.is_current():
            raise UsageError("argument", "a host function cannot wait for its own queue")
        with self._progress:
            self._progress.wait_for(lambda: self._finished >= position, timeout)

    def finish(self, position: int) -> None:
        """Wait for the work up to `position`, and raise its failure if nobody has yet."""
        self.reach(position)
        with self._progress:
            if self._failure is None or self._failure[0] > position:
                return
            error, self._failure = self._failure[1], None
        raise error

    def _serve(self) -> None:
        while self._run_next():
            with self._progress:
                self._finished += 1
                self._progress.notify_all()

    def _run_next(self) -> bool:
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._pending, _IDLE_SECONDS):
                self._worker = None
                return False
            work = self._pending.popleft()
        try:
            work()
        except BaseException as error:
            with self._progress:
                self._failure = self._failure or (self._finished + 1, error)
        return True


class Event:
    """A point in a queue."""

    def __init__(self, queue: Queue, position: int) -> None:
        self.queue, self.position = queue, position
        self._time = time.perf_counter()

    def _happen(self) -> None:
        self._time = time.perf_counter()

    @property
    def done(self) -> bool:
        return self.queue._finished >= self.position

    def synchronize(self) -> None:
        self.queue.finish(self.position)

    def seconds_since(self, start: "Event") -> float:
        """The time from `start` to this event. It waits for both."""
        start.synchronize()
        self.synchronize()
        return self._time - start._time


def all_queues() -> list[Queue]:
    # Copying the underlying set is atomic. Iterating fails if another thread makes a queue.
    references = _queues.data.copy()  # type: ignore[attr-defined]
    return [queue for reference in references if (queue := reference())]


def _forget_work() -> None:
    """A forked child has none of the threads, and the parent will do the work."""
    for queue in all_queues():
        queue._reset()


def _wind_down() -> None:
    """Give work in flight a moment to finish. What is left ends with the process."""
    deadline = time.monotonic() + EXIT_GRACE_SECONDS
    for queue in all_queues():
        if not queue.is_current():
            queue.reach(queue._submitted, deadline - time.monotonic())


os.register_at_fork(after_in_child=_forget_work)
atexit.register(_wind_down)
