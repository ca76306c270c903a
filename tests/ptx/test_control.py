"""The instructions that end a launch."""

import numpy as np
import pytest

import softwarp
from ptx.snippets import HEADER, kernel

pytestmark = pytest.mark.software_only


@pytest.mark.parametrize(
    "ending",
    ["@p trap;", "@p brkpt;", "selp.u32 r1, 1, 0, p; t: .branchtargets fine; brx.idx r1, t; fine:"],
)
def test_only_the_thread_that_reaches_a_trap_is_reported(ending, tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(HEADER + kernel(f"mov.u32 r0, %tid.x; setp.eq.u32 p, r0, 37;\n{ending}"))
    trapping, unused = softwarp.load(path).kernel("k"), np.zeros(1)
    trapping.launch(unused, grid=1, block=37)
    with pytest.raises(softwarp.KernelError, match=r"k\.ptx:6 .* thread \(37,0,0\)") as caught:
        trapping.launch(unused, grid=1, block=64)
    assert caught.value.kind == "trap"
