"""Neighbouring scattered accesses move together, and still act as if they came one by one."""

import random

import numpy as np
import pytest

import softwarp
from cpu.cpus import RUNNABLE, load

THREADS, SLOTS, PITCH = 64, 1024, 13
TYPES = {"u1": "unsigned char", "u2": "unsigned short", "f4": "float", "u4": "unsigned"}
TYPES |= {"f8": "double", "u8": "unsigned long long"}
# Each gives every thread ten slots of its own, as an expression in both C and Python.
INDICES = ["t * pitch", "t * 11", "(t * 37 + pitch) % 64 * 10", "(t >> 4) * 200 + (t & 15) * 12"]
CONDITIONS = ["1", "t < pitch * 4", "t & 1", "t == 5"]


def random_steps(rng):
    """Runs of loads and of stores, in one array. A store writes the sum of two earlier loads."""
    steps, loads = [], 0
    for run in range(6):
        first = rng.randrange(6)
        offsets = [*range(first, first + rng.randint(1, 5))]
        offsets = rng.choices(offsets, k=4) if rng.random() < 0.3 else offsets
        rng.shuffle(offsets)
        index = rng.randrange(2)
        for offset in offsets:
            sources = rng.choices(range(loads), k=2) if run % 2 else None
            steps.append((index ^ (rng.random() < 0.1), offset, sources))
            loads += not sources
    return steps


@pytest.mark.parametrize("seed", range(48))
def test_agrees_with_numpy(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SOFTWARP_CPU", RUNNABLE[seed // 6 % len(RUNNABLE)])
    rng, dtype = random.Random(seed), [*TYPES][seed % len(TYPES)]
    index, condition, steps = rng.choice(INDICES), rng.choice(CONDITIONS), random_steps(rng)
    data = np.random.default_rng(seed).integers(0, 200, SLOTS).astype(dtype)

    names = {"t": np.arange(THREADS), "pitch": PITCH}
    slots = eval(index, names)[np.broadcast_to(eval(condition, names), THREADS).astype(bool)]
    wanted, values, lines, type = data.copy(), [], [], TYPES[dtype]
    for pointer, offset, sources in steps:
        place = f"{'pq'[pointer]}[{offset}]"
        if sources:
            lines.append(f"{place} = v{sources[0]} + v{sources[1]};")
            wanted[slots + offset] = values[sources[0]] + values[sources[1]]
        else:
            lines.append(f"{type} v{len(values)} = {place};")
            values.append(wanted[slots + offset])

    shared = rng.random() < 0.4
    each = f"for (int i = t; i < {SLOTS} * {int(shared)}; i += {THREADS})"
    source = f"""KERNEL k({type} *data, int pitch, int zero) {{
        __shared__ {type} tile[{SLOTS}];
        int t = threadIdx.x;
        {each} tile[i] = data[i];
        __syncthreads();
        {type} *p = {"tile" if shared else "data"} + {index}, *q = p + zero;
        if ({condition}) {{ {" ".join(lines)} }}
        __syncthreads();
        {each} data[i] = tile[i];
    }}"""
    # Several blocks would race. The second warp finds the sites' caches filled.
    load(tmp_path, source).kernel("k").launch(data, PITCH, 0, grid=1, block=THREADS)
    np.testing.assert_array_equal(data, wanted)


FIELDS = """KERNEL k(const int *at, int *in, int *out) {
    __shared__ int tile[100];
    int t = threadIdx.x, *from = %s + at[t], *to = %s + at[64 + t];
    int a = from[0];
    int b = from[1];
    int c = from[2];
    to[0] = b;
    to[1] = c;
    to[2] = a;
    __syncthreads();
    if (at[128]) out[t] = tile[t]++;
}"""


@pytest.mark.software_only
@pytest.mark.parametrize("arrays", [("in", "out"), ("tile", "out"), ("in", "tile")])
@pytest.mark.parametrize(("entry", "slot", "line"), [(40, 98, 6), (40, -1, 4), (104, 99, 8)])
def test_a_fault_names_the_access_that_left_the_array(tmp_path, arrays, entry, slot, line):
    kernel, at = load(tmp_path, FIELDS % arrays).kernel("k"), np.full(129, 97, np.int32)
    memory = np.zeros(300, np.int32)
    kernel.launch(at, memory[:100], memory[150:250], grid=1, block=64)  # the last three fit
    at[entry] = slot
    with pytest.raises(softwarp.KernelError, match=rf"(?s)source.cu:{line}\b") as caught:
        kernel.launch(at, memory[:100], memory[150:250], grid=1, block=64)
    assert caught.value.kind == "illegal-address"
    assert "thread (40,0,0)" in str(caught.value)
