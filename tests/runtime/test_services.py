import random
import struct

import numpy as np
import pytest
from kernels import kernel

import softwarp
from softwarp.runtime.printf import expand
from softwarp.runtime.services import Heap


def formatted(template, layout, *values):
    """Arguments lie at 256 with C's alignment, and the text "abcdef" at 8."""
    memory = bytes(8) + b"abcdef".ljust(248, b"\0") + struct.pack(layout, *values)
    return expand(template.encode(), lambda start, size: memory[start : start + size], 256)


@pytest.mark.parametrize(
    ("template", "layout", "values", "text"),
    [
        ("%d %u %i", "iii", (-1, -1, 5), "-1 4294967295 5"),
        ("%hd %hhu %ld", "iiq", (65535, 257, -(2**40)), "-1 1 -1099511627776"),
        ("%zu %llx %#o", "QQi", (2**64 - 1, 255, 8), "18446744073709551615 ff 010"),
        ("%c%f", "id", (65, 1.5), "A1.500000"),
        ("%+08.2e|%g|%a", "ddd", (1234.5, 1e-5, 1.0), "+1.23e+03|1e-05|0x1p+0"),
        ("%*d|%-*d|%.*f", "iiiiid", (4, 1, 3, 2, 1, 0.25), "   1|2  |0.2"),
        ("%s|%.2s|%8s|%s", "QQQQ", (8, 8, 8, 0), "abcdef|ab|  abcdef|(null)"),
        ("%p", "Q", (0x1234,), "0x1234"),
        ("%f %F", "dd", (float("inf"), float("nan")), "inf NAN"),
        ("100%% %n %y %", "", (), "100% %n %y %"),
    ],
)
def test_formats(template, layout, values, text):
    assert formatted(template, layout, *values) == (text.encode(), len(values))


def test_printf(capfd):
    count = np.zeros(1, np.int32)
    kernel("greet").launch(count, grid=1, block=1)
    assert capfd.readouterr().out == "hello   -42|7   |0xff 2.50 1099511627776 z %\n"
    assert count[0] == 7


@pytest.mark.software_only
def test_no_printed_line_is_lost(capfd):
    kernel("each_greets").launch(grid=150, block=32)
    assert sorted(map(int, capfd.readouterr().out.split())) == list(range(4800))


@pytest.mark.software_only
def test_assert():
    kernel("insist").launch(8, grid=1, block=8)
    with pytest.raises(softwarp.KernelError, match=r"`threadIdx.x < limit` failed") as caught:
        kernel("insist").launch(7, grid=1, block=8)
    assert caught.value.kind == "assert"


def test_heap_lasts_between_launches():
    blocks, out = softwarp.zeros(32, np.uint64), np.zeros(32, np.int32)
    kernel("allocate").launch(blocks, 100, grid=1, block=32)
    kernel("release").launch(blocks, out, grid=1, block=32)
    assert out.tolist() == list(range(32))
    kernel("allocate").launch(blocks, 1 << 40, grid=1, block=32)
    assert not blocks.numpy().any()


def test_heap_blocks_never_overlap_and_gaps_merge():
    heap, chance, live = Heap(softwarp.devices("cpu")[0]), random.Random(1), {}
    heap.size = 1 << 14
    heap.create()
    for _ in range(2000):
        if live and chance.random() < 0.45:
            start = chance.choice(list(live))
            heap.free(start)
            del live[start]
        elif start := heap.allocate(size := chance.randrange(1, 400)):
            assert start % 16 == 0
            assert heap.allocation.address <= start <= heap.allocation.end - size
            assert all(end <= start or start + size <= other for other, end in live.items())
            live[start] = start + size
    for start in live:
        heap.free(start)
    with pytest.raises(softwarp.KernelError, match="already free"):
        heap.free(start)
    assert heap.allocate(heap.size) == heap.allocation.address
