"""CUDA C++ to PTX, through NVIDIA's NVRTC."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from softwarp.compiler.cache import cached
from softwarp.errors import CompileError

# NVRTC has no C library. These stand in for the headers that kernels commonly include.
_C_HEADERS = {
    "assert": "",
    "float": "#include <cuda/std/cfloat>",
    "limits": """
        #define CHAR_BIT 8
        #define SCHAR_MAX 127
        #define SCHAR_MIN (-128)
        #define UCHAR_MAX 255
        #define SHRT_MAX 32767
        #define SHRT_MIN (-32768)
        #define USHRT_MAX 65535
        #define INT_MAX 2147483647
        #define INT_MIN (-INT_MAX - 1)
        #define UINT_MAX 4294967295U
        #define LONG_MAX 9223372036854775807L
        #define LONG_MIN (-LONG_MAX - 1)
        #define ULONG_MAX 18446744073709551615UL
        #define LLONG_MAX 9223372036854775807LL
        #define LLONG_MIN (-LLONG_MAX - 1)
        #define ULLONG_MAX 18446744073709551615ULL
    """,
    "math": """
        #define INFINITY __builtin_bit_cast(float, 0x7f800000)
        #define NAN __builtin_bit_cast(float, 0x7fc00000)
        #define M_E 2.718281828459045
        #define M_LN2 0.6931471805599453
        #define M_LOG2E 1.4426950408889634
        #define M_PI 3.141592653589793
        #define M_SQRT2 1.4142135623730951
        #define M_SQRT1_2 0.7071067811865476
        namespace std {
        using ::abs, ::fabs, ::fmin, ::fmax, ::fmod, ::fma, ::copysign, ::isnan, ::isinf;
        using ::isfinite, ::floor, ::ceil, ::round, ::trunc, ::sqrt, ::cbrt, ::hypot, ::pow;
        using ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::erf, ::erfc;
        using ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh, ::tanh;
        }
    """,
    "stddef": "#include <cuda/std/cstddef>\nnamespace std { using namespace cuda::std; }",
    "stdint": "#include <cuda/std/cstdint>\nnamespace std { using namespace cuda::std; }",
    "stdio": "",
    "stdlib": "",
    "string": "",
}
_HEADERS = {
    name.encode(): f"#pragma once\n{text}\n".encode()
    for stem, text in _C_HEADERS.items()
    for name in (f"{stem}.h", f"c{stem}")
} | {b"cuda.h": b""}  # it declares only host functions
_ERRORS_SHOWN = 10
_HOST_CODE_ADVICE = re.compile(r"Consider using -default-device .*")

_INCLUDE = re.compile(
    rb"(?:#[ \t]*include(?:_next)?|__has_include[ \t]*\()[ \t]*(?:[<\"]([^>\"\n]+)[>\"]|[\w/\\])"
)


class _ComputedIncludeError(Exception):
    """A macro names a header, so only the preprocessor can tell which."""


def compile_cuda(
    source: bytes,
    name: str,
    *,
    arch: str,
    defines: Mapping[str, object],
    include_dirs: Sequence[str | os.PathLike[str]],
    relocatable: bool,
) -> str:
    """`name` is the source's path. A `relocatable` result can be linked with others."""
    folders = [Path(folder).absolute() for folder in (Path(name).parent, *include_dirs)]
    options = [
        f"--gpu-architecture={arch.replace('sm_', 'compute_')}",
        "--std=c++20",
        "--generate-line-info",
        "--disable-warnings",  # only a failure's log is shown
        "--pre-include=math.h",  # nvcc includes these two unasked
        "--pre-include=limits.h",
        f"--relocatable-device-code={str(relocatable).lower()}",
        *(f"--define-macro={macro}={value}" for macro, value in defines.items()),
        *(f"--include-path={folder}" for folder in folders),
    ]

    def run() -> bytes:
        return _run_nvrtc(source, name, options)

    try:
        headers = list(_own_headers(source, folders))
    except _ComputedIncludeError:
        return run().decode(errors="replace")
    inputs = ["nvrtc", toolkit_versions(), source, os.path.abspath(name), *options, *headers]
    return cached(inputs, run).decode(errors="replace")


def _own_headers(source: bytes, folders: Sequence[Path]) -> Iterator[str | bytes]:
    """The path and contents of every user's header that the source might include."""
    seen = set()
    pending = [(source, folders[0])]
    while pending:
        text, home = pending.pop()
        for match in _INCLUDE.finditer(text):
            if not match[1]:
                raise _ComputedIncludeError
            for folder in (home, *folders):
                path = folder / os.fsdecode(match[1])
                try:
                    contents = path.read_bytes()
                except (OSError, ValueError):
                    continue
                if (identity := (path.resolve(), path.parent.resolve())) not in seen:
                    seen.add(identity)
                    pending.append((contents, path.parent))
                    yield from (str(path), contents)


@cache
def toolkit_versions() -> str:
    """The names of NVIDIA's installed wheels, found without the cost of loading NVRTC."""
    spec = find_spec("nvidia")
    homes = (spec.submodule_search_locations if spec else None) or []
    wheels = (wheel for home in homes for wheel in Path(home).parent.glob("nvidia_*-info"))
    return " ".join(sorted(wheel.name for wheel in wheels))


@cache
def _toolkit_folders() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    return [folder for part in ("cudart", "cccl") if (folder := find_nvidia_header_directory(part))]


def _run_nvrtc(source: bytes, name: str, options: Sequence[str]) -> bytes:
    from cuda.bindings import nvrtc

    if b"\0" in source:
        raise CompileError(f"{name}: error: holds a NUL byte; save CUDA source as UTF-8")
    options = [*options, *(f"--include-path={folder}" for folder in _toolkit_folders())]
    _, program = nvrtc.nvrtcCreateProgram(
        source, os.fsencode(name), len(_HEADERS), list(_HEADERS.values()), list(_HEADERS)
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), list(map(os.fsencode, options))
        )
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise CompileError(_shortened(log.decode(errors="replace")) or f"{name}: {status.name}")
        return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _shortened(log: str) -> str:
    advice = "Remove host code, or build the program with nvcc and use `softwarp run`."
    *errors, summary = _HOST_CODE_ADVICE.sub(advice, log).strip().split("\n\n")
    return "\n\n".join([*errors[:_ERRORS_SHOWN], summary])


def _fetch(program: Any, get_size: Any, get_text: Any) -> bytes:
    text = bytearray(get_size(program)[1])
    get_text(program, text)
    return bytes(text).rstrip(b"\0")
