"""Random kernels give what a one-thread-at-a-time reference gives.

Set SOFTWARP_RANDOM_KERNELS to try more of them than the default.
"""

import os
import random

import numpy as np
import pytest

import softwarp
from cpu import programs, reference
from cpu.cpus import RUNNABLE

SHAPES = [(32, 1), (64, 1), (96, 1), (16, 4), (8, 8), (4, 16), (48, 1), (5, 7), (32, 3), (20, 1)]
TABLE = np.random.default_rng(0).integers(0, 2**32, programs.TABLE_SIZE, np.uint32)
BLOCKS = 2
COUNT = int(os.environ.get("SOFTWARP_RANDOM_KERNELS", "60"))


def case(seed):
    """A GPU leaves open what a shuffle reads from a lane that has exited."""
    shuffles = any(step[0] == "shuffle" for step in programs.generate(seed))
    return pytest.param(seed, marks=[pytest.mark.software_only] * shuffles)


@pytest.mark.parametrize("seed", [case(seed) for seed in range(COUNT)])
def test_agrees_with_reference(seed, tmp_path, monkeypatch):
    rng, steps = random.Random(seed), programs.generate(seed)
    shape, cpu = rng.choice(SHAPES), RUNNABLE[seed // len(programs.STYLES) % len(RUNNABLE)]
    inputs = {"seed": rng.getrandbits(32), "near_wrap": rng.choice([7, 8, 15, 16, 31, 32])}
    inputs["near_wrap"] = 2 ** inputs["near_wrap"] - rng.randrange(1, 40)
    monkeypatch.setenv("SOFTWARP_CPU", cpu)
    path = tmp_path / "random.ptx"
    path.write_text(programs.as_ptx(steps, shape[0] * shape[1]))
    out = np.zeros((BLOCKS, shape[0] * shape[1]), np.uint32)
    kernel = softwarp.load(path).kernel("random")
    kernel.launch(
        TABLE, out, *map(np.uint32, inputs.values()), grid=BLOCKS, block=shape, timeout=20
    )
    for block in range(BLOCKS):
        wanted = reference.run_block(steps, shape, inputs | {"block": block}, TABLE)
        assert out[block].tolist() == wanted
