"""Times an fp16 matrix product in Triton beside NumPy's in fp32, in turns on the same cores.

softwarp run python benchmarks/tensor_cores.py
"""

import time

import numpy as np
import triton_kernels

SIZE, RUNS = 1024, 20
SETTLE = 0.2  # seconds, for the threads of NumPy's BLAS to stop spinning


def main():
    run, expected = triton_kernels.product(SIZE)
    np.testing.assert_array_equal(run().numpy(), expected.numpy())
    a, b, out = np.random.default_rng(0).random((3, SIZE, SIZE), np.float32)
    actions = {"Triton on softwarp": run, "NumPy": lambda: np.matmul(a, b, out=out)}
    best = dict.fromkeys(actions, float("inf"))
    for _ in range(RUNS):
        for name, action in actions.items():
            time.sleep(SETTLE)
            start = time.perf_counter()
            action()
            best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        speed = f"{2e-9 * SIZE**3 / seconds:.0f} GFLOP/s, {best['NumPy'] / seconds:.2f} of NumPy's"
        print(f"{name}: {1e3 * seconds:.1f} ms, {speed}")


if __name__ == "__main__":
    main()
