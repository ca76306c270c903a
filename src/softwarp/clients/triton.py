"""Triton's NVIDIA compiler, with a driver that runs its PTX on CPU tensors in place."""

import time
from functools import cache
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import CudaDriver

from softwarp.abi.environment import client_cache

_TUNING_MILLISECONDS = 20


def adapt(triton: Any) -> None:
    _stop_at_ptx()
    knobs.cache.dir = str(client_cache("triton"))
    choice = triton.runtime.driver
    choice._default = choice._active = SoftwareDriver()


def _stop_at_ptx() -> None:
    """The "cubin" is the PTX, and the hash keeps it from any run on a GPU that shares the cache."""
    make_llir, backend_hash = CUDABackend.make_llir, CUDABackend.hash

    def note_casts(self: Any, module: Any, metadata: dict[str, Any], *rest: Any) -> Any:
        metadata["makes_pointers"] = "tt.int_to_ptr" in str(module)
        return make_llir(self, module, metadata, *rest)

    CUDABackend.make_llir = note_casts
    CUDABackend.make_cubin = lambda self, ptx, *rest: ptx.encode()
    CUDABackend.hash = lambda self: f"{backend_hash(self)}-softwarp"


class _Event:
    """Launches have ended when they return, so the host's clock times them."""

    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: "_Event") -> float:
        return 1000 * (end._time - self._time)


class _DeviceInterface:
    """The part of `torch.cuda` that Triton's benchmarks use."""

    Event = _Event

    def synchronize(self, device: object = None) -> None:
        pass


class SoftwareDriver(CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        """The base class would compile a C module and ask torch for a GPU."""

    @property
    def utils(self) -> Any:
        return _utilities()

    @property
    def launcher_cls(self) -> Any:
        from softwarp.clients.triton_launcher import Launcher

        return Launcher

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise ValueError("Triton has one software GPU, number 0")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return 8, 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 80, 32)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_interface(self) -> _DeviceInterface:
        return _DeviceInterface()

    def get_benchmarker(self) -> Any:
        return _benchmark

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: None) -> None:
        pass


def _benchmark(call: Any, quantiles: list[float] | None = None, **options: Any) -> Any:
    """For the autotuner: time the second call, and more while they are quick."""
    call()
    times: list[float] = []
    while sum(times) < _TUNING_MILLISECONDS:
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    times.sort()
    if quantiles is None:
        return sum(times) / len(times)
    return [times[round(quantile * (len(times) - 1))] for quantile in quantiles]


@cache
def _utilities() -> Any:
    from softwarp.clients.triton_launcher import Utilities

    return Utilities()
