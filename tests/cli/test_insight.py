"""`compile --explain`, `run --profile`, and the progress of a long compile."""

import io
import subprocess
import sys
import threading

import kernels

from softwarp.compiler import progress

SOURCE = """extern "C" __global__ void plain(float *x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void slow(const int *index, float *x) {
  float value = x[index[threadIdx.x]];
  while (value > 1) value = sqrtf(value) - 0.5f;
  __syncthreads();
  x[threadIdx.x] = value;
}
"""


def softwarp(*words, **options):
    command = [sys.executable, "-m", "softwarp", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_explain_names_lines_and_causes(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    plain, slow = softwarp("compile", "--explain", tmp_path / "k.cu").stdout.split("kernel 'slow'")
    assert "nothing to note" in plain
    for note in ("k.cu:3: gather", "k.cu:4: divergent loop", "saved value"):
        assert note in slow


def test_profile_adds_up_all_processes():
    script = "import kernels\nfor _ in range(3): kernels.kernel('nothing').launch(grid=1, block=1)"
    twice = ["sh", "-c", '"$0" -c "$1" && "$0" -c "$1"', sys.executable, script]
    heading, row = softwarp(
        "run", "--profile", *twice, cwd=kernels.SOURCE.parent
    ).stderr.splitlines()
    launches, compiling, running, name = row.split()
    assert heading.split()[0] == "launches"
    assert (launches, "nothing" in name) == ("6", True)
    assert float(compiling) > 0 and float(running) > 0


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    shown = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            shown.set()

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.showing("big\x1b[2J"):
        assert shown.wait(60)
    assert "compiling 'big\\x1b[2J'" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")
