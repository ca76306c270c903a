import numpy as np
import pytest
from click.testing import CliRunner
from kernels import SOURCE

from softwarp.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("my data.npy", np.arange(4, dtype=np.int32))


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_devices():
    output = run("devices").stdout
    assert output.startswith("cpu:0")
    assert "163 KiB" in output


def test_launch_prints_what_changed():
    result = run("launch", SOURCE, "add", 3, -2, "my data.npy", "--block", 32)
    assert result.stdout == "argument 3 (my data.npy):\n[-2 -1  0  3]\n"
    assert np.load("my data.npy").tolist() == [0, 1, 2, 3]


def test_launch_saves():
    numbers = "-1", "0x10", "int32:3", "4", "-2.5e1", "float64:6"
    result = run("launch", SOURCE, "scalars", "float64[2,3]", *numbers, "--save", "1=out.npy")
    assert (result.exit_code, result.output) == (0, "")
    assert np.load("out.npy").tolist() == [[-1, 16, 3], [4, -25, 6]]


@pytest.mark.software_only
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", 1, 2], "where N is an array argument"),
        (["add", 1, "two", "my data.npy"], "cannot use the argument 'two'"),
        (["add", 1, "int8:300", "my data.npy"], "cannot use the argument"),
        (["add", 1, 2, "absent.npy"], "absent.npy: No such file"),
        (["add", 1, 2.5, "my data.npy"], "argument 2 of kernel 'add'"),
        (["add", 1, 2, "my data.npy", "--grid", "1,0"], "positive numbers"),
        (["add", 9, 2, "my data.npy", "--block", 32], "kernels.cu:"),
        (["subtract", 1, 2, "my data.npy"], "no kernel 'subtract'"),
    ],
)
def test_launch_fails_with_a_message_and_no_file(tmp_path, words, message):
    result = run("launch", SOURCE, *words, "--save", "3=out.npy")
    assert result.exit_code != 0
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["my data.npy"]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--target sm_86", ".target sm_86"),
        ("--emit thread-ir", "define ptx_kernel void @add("),
        ("--emit vector-ir --block 64", "<32 x i32>"),
        ("--cpu avx2", "%ymm"),
        ("--cpu aarch64", ".4s"),
    ],
)
def test_compile(options, text):
    assert text in run("compile", SOURCE, "--kernel", "add", *options.split()).stdout


def test_compile_to_a_file(tmp_path):
    output = tmp_path / "add.o"
    output.write_text("earlier")
    assert "--kernel" in run("compile", SOURCE, "--emit", "object", "-o", output).stderr
    assert output.read_text() == "earlier"
    run("compile", SOURCE, "--emit", "object", "--kernel", "add", "-o", output)
    assert output.read_bytes().startswith(b"\x7fELF")
    result = run("compile", SOURCE, "--emit", "ptx", "-o", "absent/add.ptx")
    assert "absent/add.ptx: No such file" in result.stderr
