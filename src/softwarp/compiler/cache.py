"""The disk cache. It is only ever an optimization: when the disk fails, the work is redone.

An entry is a file named by the hash of its inputs and of softwarp's own source. It is renamed
into place when complete, and opens with a checksum, so that a damaged one counts as absent.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from softwarp.errors import Error

DEFAULT_MEGABYTES = 1024
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SUFFIX = ".entry"


def digest(parts: Iterable[str | bytes]) -> str:
    """A hash that differs whenever the sequence of parts does."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


def cached(inputs: Iterable[str | bytes], make: Callable[[], bytes]) -> bytes:
    """The result of `make`, which must depend on nothing but `inputs`."""
    if os.environ.get("SOFTWARP_CACHE") == "0":
        return make()
    key = digest([_own_source(), *inputs])
    path = directory() / key[0] / (key + _SUFFIX)
    data = _read(path)
    if data is None:
        data = make()
        with suppress(OSError):
            _write(path, data)
            _trim(path.parent, _capacity() // 16)
    return data


def directory() -> Path:
    if chosen := os.environ.get("SOFTWARP_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "softwarp")


def _capacity() -> int:
    megabytes = os.environ.get("SOFTWARP_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"SOFTWARP_CACHE_MB must be a whole number, not {megabytes!r}")
    return int(megabytes) << 20


@cache
def _own_source() -> str:
    import llvmlite

    package = Path(__file__).parents[1]
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".h"))
    return digest([llvmlite.__version__, *(path.read_bytes() for path in files)])


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, data = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
    if hashlib.sha256(data).digest() != checksum:
        return None
    with suppress(OSError):
        path.touch()
    return data


def _write(path: Path, data: bytes) -> None:
    path.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_stem(f"{path.stem}-{os.getpid()}-{threading.get_ident()}")
    draft.write_bytes(hashlib.sha256(data).digest() + data)
    draft.replace(path)


def _trim(shard: Path, capacity: int) -> None:
    """Delete the least recently used entries of one of the 16 folders, until it fits."""
    with os.scandir(shard) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > capacity:
            os.unlink(path)
