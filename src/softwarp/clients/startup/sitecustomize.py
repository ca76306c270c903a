"""`softwarp run` puts this folder on PYTHONPATH, so that every Python runs this at its start."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_HERE = os.path.dirname(os.path.abspath(__file__))


def _load(name: str, folders: "list[str]") -> object:
    spec = PathFinder.find_spec(name, folders)
    if not (spec and spec.loader):
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_load("imports", [os.path.dirname(_HERE)]).watch()  # type: ignore[attr-defined]

# This file hides any other of its name, such as the one that Debian or coverage.py provides.
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
_load("sitecustomize", sys.path)
