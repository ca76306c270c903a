"""Runs a compilation in a child process, because LLVM aborts on what it cannot compile."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from softwarp.errors import CompileError, Error

Result = TypeVar("Result")

_LONGEST_COMPLAINT = 12  # lines


def isolated(function: Callable[..., Result], *arguments: object, name: str) -> Result:
    """``function(*arguments)``, all of which must pickle. `name` is the file, for messages."""
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
        input=pickle.dumps((function, arguments)),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if child.returncode:
        raise CompileError(f"{name}: error: {_complaint(child)}")
    result: Result | Error = pickle.loads(child.stdout)
    if isinstance(result, Error):
        raise result
    return result


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Add the file's name to the errors of passes and targets, which do not know it."""
    try:
        yield
    except CompileError as error:
        raise CompileError(f"{name}: error: {error}") from None


def serve() -> None:
    function, arguments = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # so that nothing LLVM prints can spoil the answer
        try:
            result = function(*arguments)
        except Error as error:
            result = error
        pickle.dump(result, answer)
    os._exit(0)  # freeing LLVM's objects would only take time


def _complaint(child: subprocess.CompletedProcess[bytes]) -> str:
    output = child.stderr.decode(errors="replace").strip()
    lines = output.splitlines()
    if output.startswith("Traceback"):
        lines = lines[-_LONGEST_COMPLAINT:]
    text = "\n".join(lines[:_LONGEST_COMPLAINT])
    if "error: " in output.lower():
        return text.replace("LLVM ERROR: ", "").removeprefix("error: ")
    status = child.returncode
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"LLVM crashed on this input ({cause})\n{text}".strip()
