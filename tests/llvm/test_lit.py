"""Runs each file of the lit suite."""

import subprocess
import sys
from pathlib import Path

import pytest
from outside import missing

SUITE = Path(__file__).parents[1] / "lit"
FILES = sorted(path for path in SUITE.glob("*/*") if path.suffix in (".ll", ".c", ".ptx"))


@pytest.mark.software_only
@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(SUITE)))
def test_lit(file, tmp_path):
    lit = [sys.executable, "-c", "import lit.main; lit.main.main()"]
    options = ["--verbose", "--show-unsupported", "--workers=1", f"--param=output={tmp_path}"]
    result = subprocess.run([*lit, *options, file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    if "UNSUPPORTED" in result.stdout:
        missing("a tool that the file requires is not installed")
