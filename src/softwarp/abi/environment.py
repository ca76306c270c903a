"""The environment in which a program finds our libraries, and they find Python."""

import os
import sys
import sysconfig
from pathlib import Path

from softwarp.errors import Error

LIBRARY_FOLDER = Path(__file__).with_name("lib")


def variables() -> dict[str, str]:
    """What to add to `os.environ`."""
    if not LIBRARY_FOLDER.is_dir():
        raise Error("the C libraries have not been built; install softwarp with pip")
    package_home = str(Path(__file__).parents[2])
    return {
        "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", str(LIBRARY_FOLDER)),
        "SOFTWARP_PYTHON": sys.executable,
        "SOFTWARP_LIBPYTHON": _libpython(),
        "SOFTWARP_PATH": os.pathsep.join([package_home, sysconfig.get_path("platlib")]),
    }


def _prepended(name: str, folder: str) -> str:
    return os.pathsep.join(filter(None, [folder, os.environ.get(name)]))


def _libpython() -> str:
    """A Python that was linked statically often has the shared library beside it."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if (path := Path(folder, name)).exists():
            return str(path)
    return name
