"""Times a 7x7 SYCL convolution with its coefficients folded in, and with them emulated."""

import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

import softwarp

SIDE, TAPS, RUNS = 2048, 7, 30
GLOBAL, GENERIC = "ptr addrspace(1)", "ptr addrspace(4)"
READER = "@_Z40__sycl_getComposite2020SpecConstantValueI7WeightsE"
WEIGHTS = f"[{TAPS} x [{TAPS} x float]]"


def kernel_ir() -> str:
    """The loops are unrolled, as the SYCL compiler leaves them."""
    taps = "".join(
        f"""
        %w{n}.at = getelementptr float, ptr %weights, i64 {n}
        %w{n} = load float, ptr %w{n}.at
        %p{n}.at = getelementptr float, {GLOBAL} %corner, i64 {row * (SIDE + TAPS - 1) + column}
        %p{n} = load float, {GLOBAL} %p{n}.at
        %sum{n + 1} = call float @llvm.fmuladd.f32(float %w{n}, float %p{n}, float %sum{n})"""
        for n, (row, column) in enumerate(product(range(TAPS), repeat=2))
    )
    return f"""
    target triple = "spir64_x86_64-unknown-unknown"
    @id = private addrspace(4) constant [12 x i8] c"_ZL7weights\\00"
    @_ZL7weights = internal addrspace(4) constant {{ {WEIGHTS} }} zeroinitializer
    @__spirv_BuiltInGlobalInvocationId = external addrspace(1) constant <3 x i64>
    declare void {READER}(ptr sret({WEIGHTS}), {GENERIC}, {GENERIC}, {GLOBAL})

    define spir_kernel void @convolve({GLOBAL} %in, {GLOBAL} %out, {GLOBAL} %buffer) {{
        %weights = alloca {WEIGHTS}
        call void {READER}(ptr sret({WEIGHTS}) %weights, {GENERIC} @id, {GENERIC} @_ZL7weights,
                           {GLOBAL} %buffer)
        %ids = load <3 x i64>, {GLOBAL} @__spirv_BuiltInGlobalInvocationId
        %x = extractelement <3 x i64> %ids, i32 0
        %y = extractelement <3 x i64> %ids, i32 1
        %corner = getelementptr [{SIDE + TAPS - 1} x float], {GLOBAL} %in, i64 %y, i64 %x
        %sum0 = bitcast i32 0 to float {taps}
        %at = getelementptr [{SIDE} x float], {GLOBAL} %out, i64 %y, i64 %x
        store float %sum{TAPS * TAPS}, {GLOBAL} %at
        ret void
    }}"""


def main() -> None:
    rng = np.random.default_rng(0)
    image = rng.random((SIDE + TAPS - 1,) * 2, np.float32)
    weights = rng.random((TAPS, TAPS), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        source, lowered = Path(folder, "convolve.ll"), Path(folder, "emulated.bc")
        source.write_text(kernel_ir())
        flags = ["-spec-const=emulation", "-ir-output-only", "-o", lowered, source]
        subprocess.run([sys.executable, "-m", "softwarp", "post-link", *flags], check=True)
        variants = {
            "folded": (softwarp.load(source, constants={"weights": weights}), []),
            "emulated": (softwarp.load(lowered), [softwarp.to_device(weights)]),
        }
    expected = sum(w * image[y : y + SIDE, x : x + SIDE] for (y, x), w in np.ndenumerate(weights))
    pixels = softwarp.to_device(image)
    for name, (module, buffer) in variants.items():
        kernel, out = module.kernel("convolve"), softwarp.zeros((SIDE, SIDE), np.float32)
        clocks = []
        for _ in range(RUNS):
            wall, cpu = time.perf_counter(), time.process_time()
            kernel.launch(pixels, out, *buffer, grid=(SIDE // 32, SIDE // 8), block=(32, 8))
            clocks.append((time.perf_counter() - wall, time.process_time() - cpu))
        np.testing.assert_allclose(out.numpy(), expected, rtol=1e-5)
        wall, cpu = 1000 * np.median(clocks, axis=0)
        print(f"{name:9} {cpu:6.1f} ms of CPU time {wall:6.1f} ms elapsed")


if __name__ == "__main__":
    main()
