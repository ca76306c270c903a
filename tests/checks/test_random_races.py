"""Random programs of accesses and barriers, against happens-before worked out in full."""

import numpy as np
import pytest

import softwarp

pytestmark = pytest.mark.software_only

BLOCKS, THREADS, WORDS = 2, 64, 256
NOTHING, READ, WRITE, ATOMIC, BLOCK_BARRIER, WARP_BARRIER = range(6)

# Every store writes a value of its own, so that none is excused as a repeat.
SOURCE = """
extern "C" __global__ void run(const int2 *program, int steps, int *global, int *out) {
  __shared__ int shared[WORDS];
  int *memory = IN_SHARED ? shared : global, sum = 0;
  int me = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  #pragma unroll 1
  for (int at = me; at < steps * threads; at += threads) {
    int2 step = program[at];
    if (step.x == 1) sum += memory[step.y];
    if (step.x == 2) memory[step.y] = at * 4096 + 1;
    if (step.x == 3) atomicAdd(&memory[step.y], 2);
    if (step.x == 4) __syncthreads();
    if (step.x == 5) __syncwarp(step.y);
  }
  out[me] = sum;
}
"""


def random_program(rng, in_shared):
    """By step, block and thread: an operation, and its word or its member mask."""
    program = np.zeros((rng.integers(2, 7), BLOCKS, THREADS, 2), np.int64)
    thread, block = np.arange(THREADS), np.arange(BLOCKS)[:, None]
    for step in program:
        step[..., 0] = operation = rng.choice(6, p=[0, 0.3, 0.25, 0.1, 0.15, 0.2])
        if operation == WARP_BARRIER:
            width = rng.choice([32, 32, 16, 2])
            step[..., 1] = (1 << width) - 1 << thread % 32 // width * width
        elif operation != BLOCK_BARRIER:
            word = thread ^ rng.choice([0, 0, 1, 16, 32])
            word = word // rng.choice([1, 1, 1, 2, 64] if operation != WRITE else [1])
            apart = rng.choice([THREADS] * 7 + [0]) * (not in_shared)
            step[..., 1] = word + block * apart
            step[..., 0] *= rng.random((BLOCKS, THREADS)) < rng.choice([1, 1, 0.5, 0.03])
    return program


def has_race(program, in_shared):
    """`known[a, b]` is the step before which the accesses of b are ordered for a."""
    count = BLOCKS * THREADS
    threads = np.arange(count)
    known, history = np.zeros((count, count), int), []
    same_block = threads[:, None] // THREADS == threads // THREADS
    for time, step in enumerate(program.reshape(-1, count, 2)):
        operation, operand = step.T
        np.fill_diagonal(known, time + 1)
        if operation[0] >= BLOCK_BARRIER:
            together = same_block
            if operation[0] == WARP_BARRIER:
                together = (threads[:, None] // 32 == threads // 32) & (operand[:, None] == operand)
            known = np.array([known[row].max(axis=0) for row in together])
            continue
        history.append((time, operation, operand))
        for then, other, word in history:
            mine = operation[:, None]
            meet = (operand[:, None] == word) & (mine > 0) & (other > 0) & (known <= then)
            conflict = (mine != other) | (mine == WRITE)
            if (meet & conflict & (same_block | (not in_shared))).any():
                return True
    return False


@pytest.mark.parametrize("in_shared", [False, True])
def test_reports_exactly_the_racy_programs(tmp_path, in_shared):
    (path := tmp_path / "run.cu").write_text(SOURCE)
    defines = {"WORDS": WORDS, "IN_SHARED": int(in_shared)}
    kernel = softwarp.load(path, checks="race", defines=defines).kernel("run")
    rng, verdicts = np.random.default_rng(8), []
    for _ in range(300):
        program = random_program(rng, in_shared)
        memory, out = np.zeros(WORDS, np.int32), np.zeros(BLOCKS * THREADS, np.int32)
        arguments = program.astype(np.int32), len(program), memory, out
        try:
            kernel.launch(*arguments, grid=BLOCKS, block=THREADS)
            verdicts.append(False)
        except softwarp.KernelError as error:
            verdicts.append(error.kind == "race")
        assert verdicts[-1] == has_race(program, in_shared), program[:, :, :3].tolist()
    assert 0.2 < np.mean(verdicts) < 0.8
