"""cuda-core and cuda-bindings, through which both Numbas compile and link.

Whoever asks them for a cubin gets an ELF file that holds PTX, which our driver loads as one.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from softwarp.compiler.images import pack_ptx


def _text(ptx: bytes) -> str:
    return bytes(ptx).rstrip(b"\0").decode(errors="replace")


def _contents(code: Any) -> bytes:
    """An `ObjectCode` holds either its bytes or a path."""
    return Path(code.code).read_bytes() if isinstance(code.code, str | Path) else bytes(code.code)


def adapt_nvrtc(nvrtc: Any) -> None:
    original_size = nvrtc.nvrtcGetCUBINSize

    def cubin(program: Any) -> bytes:
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
        nvrtc.nvrtcGetPTX(program, ptx)
        return pack_ptx([_text(bytes(ptx))])

    def get_size(program: Any) -> tuple[Any, int]:
        status, size = original_size(program)
        return status, size and len(cubin(program))

    def get(program: Any, buffer: Any) -> tuple[Any]:
        status, size = get_size(program)
        if len(buffer) < size:
            return (nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_INPUT,)
        if isinstance(buffer, bytes):  # the bindings write into these too
            ctypes.memmove(ctypes.c_char_p(buffer), cubin(program), size)
        elif size:
            memoryview(buffer).cast("B")[:size] = cubin(program)
        return (status,)

    nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN = get_size, get


def adapt_core(core: Any) -> None:
    if not hasattr(core, "Program"):  # before version 0.5
        return
    real_program, real_linker = core.Program, core.Linker

    def as_cubin(texts: Sequence[str], like: Any) -> Any:
        mapping = getattr(like, "symbol_mapping", None) or {}
        return core.ObjectCode.from_cubin(pack_ptx(texts), name=like.name, symbol_mapping=mapping)

    class Program(real_program):  # type: ignore[misc,valid-type]
        def __init__(self, code: Any, code_type: Any, options: Any = None) -> None:
            super().__init__(code, code_type, options)
            self._ptx = code if str(code_type).lower() == "ptx" else None

        def compile(self, target_type: Any, *arguments: Any, **keywords: Any) -> Any:
            if target_type != "cubin":
                return super().compile(target_type, *arguments, **keywords)
            if self._ptx is None:
                result = super().compile("ptx", *arguments, **keywords)
                return as_cubin([_text(result.code)], result)
            keywords.pop("cache", None)
            result = super().compile(target_type, *arguments, **keywords)  # to report errors
            return as_cubin([self._ptx if isinstance(self._ptx, str) else _text(self._ptx)], result)

    class Linker(real_linker):  # type: ignore[misc,valid-type]
        def __init__(self, *inputs: Any, options: Any = None) -> None:
            super().__init__(*inputs, options=options)
            self._inputs, self._given = inputs, options

        def link(self, target_type: Any) -> Any:
            """The real link still runs, for its errors and its log."""
            result = super().link(target_type)
            if target_type != "cubin" or self.which_backend() != "nvJitLink":
                return result  # cuLink is ours
            return as_cubin([*self._optimized(), *self._plain()], result)

        def _optimized(self) -> list[str]:
            inputs = [code for code in self._inputs if code.code_type == "ltoir"]
            if not inputs:
                return []
            linker = real_linker(*inputs, options=replace(self._given, ptx=True))
            return [_text(linker.link("ptx").code)]

        def _plain(self) -> list[str]:
            from softwarp.abi.cuda.images import linked_input

            inputs = [code for code in self._inputs if code.code_type != "ltoir"]
            return [
                unit.text for code in inputs for unit in linked_input(_contents(code), code.name)
            ]

    core.Program, core.Linker = Program, Linker
