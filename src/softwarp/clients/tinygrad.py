"""tinygrad sends PTX already. It gets a cache of its own, and NVRTC if it has found none."""

import os
from pathlib import Path
from typing import Any

from softwarp.abi.environment import client_cache


def adapt_cache(helpers: Any) -> None:
    helpers.CACHEDB = str(client_cache("tinygrad") / "cache.db")
    helpers._db_connection = None


def adapt_nvrtc(device: Any) -> None:
    from cuda import pathfinder
    from tinygrad.runtime.autogen import nvrtc
    from tinygrad.runtime.support import compiler_cuda

    if "nvrtc" not in nvrtc.dll._loaded_:
        path = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
        nvrtc.dll.__init__("nvrtc", path)
        headers = pathfinder.find_nvidia_header_directory("cudart")
        if headers and not os.environ.get("CUDA_PATH"):
            compiler_cuda.CUDA_PATH = str(Path(headers).parent)
