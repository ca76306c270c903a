"""Small CUDA kernels that the tests of the runtime and the command share."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import softwarp

SOURCE = Path(__file__).with_name("kernels.cu")


@cache
def module():
    return softwarp.load(SOURCE)


def kernel(name):
    return module().kernel(name)


def python(code, *arguments, **options):
    """Run `code` in a process of its own, which can import this module."""
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(
        command, cwd=SOURCE.parent, capture_output=True, text=True, timeout=120, **options
    )
