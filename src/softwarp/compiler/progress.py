"""Shows on a terminal that a long compile is under way."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 1.0  # seconds
_TICK = 0.25
_CLEAR = "\r\x1b[K"


@contextmanager
def showing(name: str) -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_count_seconds, args=(name, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _count_seconds(name: str, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(_PATIENCE):
        return
    while not done.is_set():
        line = f"softwarp: compiling {name[-45:]!r}, {time.monotonic() - start:.0f} s"
        print(_CLEAR + line, end="", file=sys.stderr, flush=True)
        done.wait(_TICK)
    print(_CLEAR, end="", file=sys.stderr, flush=True)
