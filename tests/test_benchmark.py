"""The benchmark's kernels give their expected results, at a small size."""

import runpy
from pathlib import Path

import pytest

import softwarp

CASES = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/cases.py"))


@pytest.mark.parametrize("name", CASES["NAMES"])
def test_case(name):
    case = CASES["make"](name, scale=0.01)
    arguments = case.arguments()
    kernel = softwarp.load(CASES["KERNELS"] / f"{name}.cu").kernel(name)
    kernel.launch(*arguments, grid=case.grid, block=case.block)
    case.check(arguments[-1])
