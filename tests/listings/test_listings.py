"""Each NAME.ptx here lifts to NAME.ll, is legal PTX, and computes what `runs.NAME` expects."""

import subprocess
from pathlib import Path

import pytest
from outside import need

import softwarp
from listings import runs
from listings.stored import check_listing
from softwarp import ptx
from softwarp.ir.llvm import Unit
from softwarp.ir.printer import print_module

INPUTS = sorted(Path(__file__).parent.glob("*.ptx"))
each_input = pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)


def lifted(path):
    return print_module(ptx.read(path.read_text(), path.name).lift(path.stem))


@each_input
def test_listing(path):
    actual = lifted(path)
    Unit(actual)  # verifies it
    check_listing(path.with_suffix(".ll"), actual)


@each_input
def test_values(path):
    getattr(runs, path.stem)(softwarp.load(path).kernel(path.stem).launch)


@each_input
def test_ptxas_accepts(path, tmp_path):
    command = [need("ptxas"), "-O0", "-arch=sm_80", path, "-o", tmp_path / "cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_mismatch_shows_a_diff_and_can_be_saved_or_accepted(tmp_path, monkeypatch):
    stored = tmp_path / "k.ll"
    stored.write_text("same\nold\n")
    monkeypatch.delenv("SOFTWARP_REFRESH_LISTINGS", raising=False)
    monkeypatch.setenv("SOFTWARP_LISTINGS_DIR", str(tmp_path / "actual"))
    with pytest.raises(pytest.fail.Exception, match=r" same\n-old\n\+new"):
        check_listing(stored, "same\nnew\n")
    assert (tmp_path / "actual/k.ll").read_text() == "same\nnew\n"
    monkeypatch.setenv("SOFTWARP_REFRESH_LISTINGS", "1")
    check_listing(stored, "same\nnew\n")
    assert stored.read_text() == "same\nnew\n"
