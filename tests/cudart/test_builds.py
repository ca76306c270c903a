"""The ways to build a program, and what one is told that cannot run."""

import shutil
import struct

import pytest
from outside import need

from softwarp.compiler.images import FATBIN_MAGIC

from .programs import HERE, nvcc, run

MAKEFILE = """\
test: program
\t@./program
program: main.cu twice.cu
\t@$(NVCC) -w -rdc=true -gencode arch=compute_80,code=sm_80 main.cu twice.cu -o program
"""


def build(folder, *flags):
    nvcc(*flags, HERE / "main.cu", "-o", folder / "program")
    return folder / "program"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its PTX is compressed, as by default."""
    return build(tmp_path_factory.mktemp("with spaces"), "-arch=compute_80", "-cudart=shared")


def test_a_makefile_that_asks_for_neither_ptx_nor_a_shared_runtime(tmp_path):
    for name in ("main.cu", "twice.cu"):
        shutil.copy(HERE / name, tmp_path)
    (tmp_path / "Makefile").write_text(MAKEFILE)
    result = run(need("make"), "-s", "test", f"NVCC={need('nvcc')}", folder=tmp_path)
    assert (result.stdout, result.stderr) == ("42\n", "")


def test_devices_share_a_managed_variable(program):
    assert run(program, SOFTWARP_DEVICES="3").stdout == "42\n86\n174\n"


def test_a_static_runtime_is_told_the_flag(tmp_path):
    result = run(build(tmp_path, "-arch=compute_80"))
    assert result.returncode == 1
    assert result.stderr.count("nvcc -cudart=shared") == 1


def test_a_program_without_ptx_is_told_the_flag(tmp_path):
    result = run(build(tmp_path, "-gencode=arch=compute_80,code=sm_80", "-cudart=shared"))
    assert result.stdout == "cudaErrorNoKernelImageForDevice\n"
    assert f"{tmp_path}/program" in result.stderr
    assert "nvcc -arch=compute_80" in result.stderr


@pytest.mark.parametrize(
    ("offset", "damage"),
    [
        (8, struct.pack("<Q", 1 << 40)),  # the size of the fatbin
        (8, struct.pack("<Q", 1 << 29)),
        (24, struct.pack("<Q", 1 << 20)),  # the size of its first entry
        (16 + 56, struct.pack("<Q", 1 << 40)),  # the size that it unpacks to
        (96, bytes(range(40))),  # the compressed text
    ],
)
def test_a_damaged_fatbin_is_an_error_code(program, tmp_path, offset, damage):
    data = bytearray(program.read_bytes())
    start = data.rindex(FATBIN_MAGIC) + offset
    data[start : start + len(damage)] = damage
    damaged = shutil.copy(program, tmp_path / "damaged")
    damaged.write_bytes(data)
    result = run(damaged)
    assert (result.returncode, result.stdout) == (1, "cudaErrorInvalidKernelImage\n")
    assert "Traceback" not in result.stderr
