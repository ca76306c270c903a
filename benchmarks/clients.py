"""Times Triton beside TRITON_INTERPRET=1, and Numba beside its simulator.

    python benchmarks/clients.py

Each way runs in a process of its own with empty caches, and every result is checked. The first
call includes compiling. The later time is the best of the calls that follow, for about a second.
"""

import json
import os
import subprocess
import sys
import time
from importlib import import_module

import numpy as np

CASES = {
    "triton": [("layer_norm", (4096, 1024)), ("attention", (8, 1024, 64))],
    "numba": [("saxpy", (65536,)), ("matmul", (128,))],
}
SIMULATORS = {"triton": "TRITON_INTERPRET", "numba": "NUMBA_ENABLE_CUDASIM"}


def measure(client, name, shape):
    run, expected = getattr(import_module(f"{client}_kernels"), name)(*shape)
    times = []
    while len(times) < 2 or sum(times[1:]) < 1:
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    np.testing.assert_allclose(np.asarray(result), np.asarray(expected), rtol=2e-3, atol=2e-3)
    return times[0], min(times[1:])


def in_child(client, prefix, variables):
    command = [*prefix, sys.executable, "-W", "ignore", __file__, client]
    return json.loads(subprocess.check_output(command, env={**os.environ, **variables}))


def main():
    print("| kernel | softwarp, first call | later calls | simulator | ratio |")
    print("| --- | --- | --- | --- | --- |")
    for client, cases in CASES.items():
        ours = in_child(client, [sys.executable, "-m", "softwarp", "run"], {"SOFTWARP_CACHE": "0"})
        theirs = in_child(client, [], {SIMULATORS[client]: "1"})
        for (name, shape), (first, best), (_, slow) in zip(cases, ours, theirs, strict=True):
            times = f"{first:.1f} s | {1000 * best:,.2f} ms | {1000 * slow:,.0f} ms"
            print(
                f"| {client} {name}, {' x '.join(map(str, shape))} | {times} | {slow / best:,.0f} |"
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps([measure(sys.argv[1], *case) for case in CASES[sys.argv[1]]]))
    else:
        main()
