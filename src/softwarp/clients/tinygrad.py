"""tinygrad sends PTX already. It gets a cache of its own, and NVRTC if it has found none."""

from pathlib import Path
from typing import Any

from softwarp.abi.environment import client_cache


def adapt_cache(helpers: Any) -> None:
    helpers.CACHEDB = str(client_cache("tinygrad") / "cache.db")
    helpers._db_connection = None


def adapt_nvrtc(compilers: Any) -> None:
    from cuda import pathfinder

    library = compilers.nvrtc.dll
    if "nvrtc" not in library._loaded_:
        library.__init__("nvrtc", pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        if not compilers.CUDA_PATH and (found := pathfinder.find_nvidia_header_directory("cudart")):
            compilers.CUDA_PATH = str(Path(found).parent)
