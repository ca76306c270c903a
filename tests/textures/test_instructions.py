"""Texture and surface instructions, on objects that the driver API makes."""

import subprocess

import pytest
from driver.calls import context  # noqa: F401
from outside import need

from textures import model, runner
from textures.cases import CASES


def test_the_cases_are_legal_ptx(tmp_path):
    texts = dict.fromkeys(map(runner.ptx, CASES.values()))
    head, kernel = next(iter(texts)).partition(".visible")[:2]
    kernels = [
        text.partition(kernel)[2].replace(" run(", f" run{n}(") for n, text in enumerate(texts)
    ]
    (tmp_path / "all.ptx").write_text(head + "".join(kernels))
    subprocess.run([need("ptxas"), "-O0", "-arch=sm_80", "all.ptx"], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("context")
@pytest.mark.parametrize("name", CASES)
def test_softwarp_agrees_with_the_model(name):
    model.check(CASES[name], runner.run(CASES[name]))
