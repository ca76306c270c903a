"""Numba kernels that its own simulator can run too, with NumPy's answers to compare with."""

import numpy as np
from numba import cuda, float32

TILE = 16


@cuda.jit
def _saxpy(out, a, x, y):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


def saxpy(size):
    """A function that runs the kernel, and what it should return."""
    x, y = np.random.default_rng(1).random((2, size), np.float32)
    inputs, out = [cuda.to_device(x), cuda.to_device(y)], cuda.device_array_like(x)

    def run():
        _saxpy[-(-size // 256), 256](out, np.float32(2), *inputs)
        return out.copy_to_host()

    return run, 2 * x + y


@cuda.jit
def _matmul(out, a, b):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[row, column] = total


def matmul(size):
    """A function that runs the kernel, and what it should return."""
    a, b = np.random.default_rng(1).random((2, size, size), np.float32)
    inputs, out = [cuda.to_device(a), cuda.to_device(b)], cuda.device_array_like(a)

    def run():
        _matmul[(size // TILE, size // TILE), (TILE, TILE)](out, *inputs)
        return out.copy_to_host()

    return run, a @ b
