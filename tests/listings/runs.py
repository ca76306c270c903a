"""What each input must compute. A run has the name of its file and of its kernel.

`launch` takes what `Kernel.launch` does.
"""

import numpy as np
from numpy.testing import assert_array_equal

THREADS = np.arange(64)


def saxpy(launch):
    x, y = np.arange(100, dtype=np.float32), np.ones(128, np.float32)
    launch(np.int32(100), np.float32(2.5), x, y, grid=2, block=64)
    assert_array_equal(y, [*(2.5 * x + 1), *[1] * 28])


def _collatz_steps(n):
    return 0 if n == 1 else 1 + _collatz_steps(3 * n + 1 if n % 2 else n // 2)


def _two_entry_cycle(thread):
    total = 0 if thread % 2 else 6
    while total < thread:
        total = 2 * (total + 3)
    return total


def branches(launch):
    out = np.zeros((64, 3), np.uint32)
    launch(out, grid=1, block=64)
    assert_array_equal(out[:, 0], [_collatz_steps(t + 1) for t in range(64)])
    assert_array_equal(out[:, 1], [100, 22, 4, 100] * 16)
    assert_array_equal(out[:, 2], [_two_entry_cycle(t) for t in range(60)] + [0] * 4)


def calls(launch):
    out = np.zeros(64, "i4, u4, f8, u4, f4, u8")
    launch(out.view(np.uint8), grid=1, block=64)
    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]
    wanted = [(t - 2, 0x0102, t, fibonacci[t % 10], t % 3 + 0.5, t % 3 != 0) for t in range(64)]
    assert out.tolist() == wanted


def indirect(launch):
    out = np.zeros((64, 3), np.int32)
    launch(out, grid=1, block=64)
    assert out.tolist() == [[t * t, t * t, 42] if t % 2 else [2 * t, -t, 42] for t in range(64)]


def variables(launch):
    out = np.ones(10, np.int32)
    launch(out, grid=1, block=1)
    eighth = np.float32(-0.125).view(np.int32)
    assert out.tolist() == [-2, 0, 0, eighth, 16 << 16 | 7, 3, 0x40490FDB, -2, 0x12, 99]


def parameters(launch):
    out = np.zeros((4, 8), np.int64)
    words = [11, 22, 0x04030201, 44]
    record = np.array(tuple(words), "u4, u4, u4, u4")[()]
    scalars = (np.uint8(200), np.int32(-5), np.float64(1), record, np.uint32(77))
    launch(out, *scalars, grid=1, block=4)
    common = [200, -5, 0x3FF00000, 11 << 32 | 22, 0x0004_0003_0002_0001]
    assert out.tolist() == [[*common, word, 77, 0] for word in words]


def barriers(launch):
    out = np.zeros((128, 6), np.uint32)
    launch(out, grid=1, block=128, shared=512)
    handed = [96 + t % 32 for t in range(128)]
    wanted = [
        [127 - t, 37_000 + 91, 1 + 4, handed[t] * (t < 32), handed[t] * (t // 32 != 2), 0]
        for t in range(128)
    ]
    assert out.tolist() == wanted


def contention(launch):
    out = np.zeros(1, "u4, u4, f4, f2, f2, u4, u4")
    launch(out.view(np.uint8), grid=7, block=64)
    count = 7 * 64
    assert out.item() == (7 * THREADS.sum(), count % 100, count / 2, count, 2 * count, 0, 3 * count)


def stack(launch):
    out = np.zeros((64, 3), np.uint32)
    launch(out, grid=1, block=64)
    assert out.tolist() == [[20 if t % 2 else 10, sum(range(5000)), t] for t in range(64)]


def pipeline(launch):
    data = np.random.default_rng(1).integers(1000, size=(3, 64), dtype=np.uint32)
    out = np.zeros(64, np.uint32)
    launch(data, out, grid=1, block=64)
    assert_array_equal(out, data.sum(axis=0)[::-1])


def positions(launch):
    grid, block = (2, 3, 2), (5, 4, 3)
    out = np.zeros((*grid[::-1], *block[::-1], 8), np.uint32)
    launch(out, grid=grid, block=block)
    block_z, block_y, block_x, z, y, x = np.indices(out.shape[:-1])
    lane = (x + 5 * y + 20 * z) % 32
    wanted = (x, y, z, lane, block_x, block_y, block_z, np.full_like(x, 2))
    assert_array_equal(out, np.stack(wanted, axis=-1))


def old_target(launch):
    out = np.zeros((64, 4), np.uint32)
    launch(out, grid=1, block=64)
    ballots = [2**32 - 2**20, 2**32 - 1]
    wanted = [[t - (t % 32 > 0), ballots[t // 32], t // 32, t] for t in range(64)]
    assert out.tolist() == wanted
