import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def output(*words, folder):
    return subprocess.check_output([sys.executable, *words], cwd=folder, text=True)


def test_readme_example(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert output("-c", code, folder=tmp_path) == "[1. 3. 5. 7.]\n"


def test_saxpy(tmp_path):
    assert output(ROOT / "examples/saxpy.py", folder=tmp_path) == "[1. 3. 5. 7.]\n"


def test_mandelbrot(tmp_path):
    assert "drew" in output(ROOT / "examples/mandelbrot.py", folder=tmp_path)
    assert (tmp_path / "mandelbrot.png").stat().st_size > 100_000  # a flat picture is far smaller


@pytest.mark.software_only
def test_fault(tmp_path):
    text = output(ROOT / "examples/fault.py", folder=tmp_path)
    assert "fault.cu:4" in text
    assert text.endswith("a sum of 0.0\n")
