"""Copies of random sizes, alignments, overlaps and address spaces agree with NumPy."""

import subprocess

import pytest
from copy_cases import make_cases, module_text
from numpy.testing import assert_array_equal
from outside import need

import softwarp
from softwarp.compiler.llvm_input import to_ptx


@pytest.fixture(scope="module", params=[0, 2], ids=["O0", "O2"])
def compiled(request, tmp_path_factory):
    cases = make_cases(seed=request.param, count=30)
    path = tmp_path_factory.mktemp("copies") / "copies.ptx"
    path.write_text(to_ptx(module_text(cases).encode(), "copies.ll", level=request.param))
    return cases, path


def test_against_numpy(compiled):
    cases, path = compiled
    module = softwarp.load(path)
    for case in cases:
        for before, arguments, expected in case.trials(20):
            rows = softwarp.to_device(before)
            module.kernel(case.name).launch(rows, *arguments, grid=1, block=1)
            assert_array_equal(rows.numpy(), expected, f"{case} with {arguments}")


def test_ptxas_accepts_them(compiled):
    path = compiled[1]
    command = [need("ptxas"), "-arch=sm_80", "-O0", path, "-o", path.with_suffix(".cubin")]
    assert subprocess.run(command).returncode == 0
