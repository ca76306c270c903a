"""Times the compilation of large kernels, from PTX to machine code, beside ptxas on the same PTX.

It needs nvcc, ptxas and Triton. Each time is the least of a few, with the cache off.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ["SOFTWARP_CACHE"] = "0"

from softwarp.compiler.linked import LinkedPtx
from softwarp.compiler.sources import Ptx
from softwarp.targets.cpu import Options

RUNS = 3
CPUS = ("avx512", "avx2")
RADIX_SORT = """
#include <cub/device/device_radix_sort.cuh>
cudaError_t sort(void *scratch, size_t &bytes, const unsigned *in, unsigned *out, int n) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, n);
}
"""
ATTENTION = """
import triton_kernels
triton_kernels.attention(1, 64, 64)[0]()
[(kernels, *_)] = triton_kernels._attention.device_caches.values()
[kernel] = kernels.values()
print(kernel.asm["ptx"])
"""


def attention():
    command = [sys.executable, "-m", "softwarp", "run", sys.executable, "-c", ATTENTION]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True)


def radix_sort():
    command = ["nvcc", "-arch=sm_80", "-ptx", "-x", "cu", "-", "-o", "-"]
    return subprocess.check_output(command, input=RADIX_SORT, text=True)


def with_softwarp(text, cpu):
    """Every kernel, for the block that it asks for."""
    linked = LinkedPtx([Ptx(text, "kernels.ptx")])
    for name, kernel in linked.program.kernels.items():
        block = kernel.required_threads or kernel.max_threads or (256, 1, 1)
        linked.compile_for_cpu(name, Options(block, cpu))


def with_ptxas(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(text)
        subprocess.run(["ptxas", "-arch=sm_80", "kernels.ptx"], cwd=folder, check=True)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main():
    print("| program | lines of PTX | ptxas |", " | ".join(CPUS), "|")
    print("| --- |", " ".join(["--: |"] * (len(CPUS) + 2)))
    for name, text in [("flash attention", attention()), ("radix sort", radix_sort())]:
        actions = [partial(with_ptxas, text), *(partial(with_softwarp, text, x) for x in CPUS)]
        rounds = [[seconds(action) for action in actions] for _ in range(RUNS)]
        theirs, *ours = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{x:.1f} s ({x / theirs:.1f}x)" for x in ours)
        print(f"| {name} | {len(text.splitlines()):,} | {theirs:.2f} s | {cells} |", flush=True)


if __name__ == "__main__":
    main()
