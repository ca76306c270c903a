import random
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from outside import need

import softwarp
from softwarp.compiler import images

STORE = "__global__ void store(int *out) { *out = VALUE; }\n"


def stored(path, **options):
    out = np.zeros(1, np.int32)
    softwarp.load(path, **options).kernel("store").launch(out, grid=1, block=1)
    return out[0]


def test_a_changed_header_is_noticed(tmp_path):
    (tmp_path / "more").mkdir()
    path, inner = tmp_path / "kernel.cu", tmp_path / "more" / "inner.h"
    path.write_text('#include "outer.h"\n' + STORE)
    (tmp_path / "outer.h").write_text("#include <inner.h>\n")
    for value in (1, 2):
        inner.write_text(f"#define VALUE {value}\n")
        assert stored(path, include_dirs=[inner.parent]) == value
    (tmp_path / "inner.h").write_text("#define VALUE 3\n")
    assert stored(path, include_dirs=[inner.parent]) == 3


def test_header_named_by_a_macro(tmp_path):
    path = tmp_path / "kernel.cu"
    path.write_text("#include HEADER\n" + STORE)
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        assert stored(path, defines={"HEADER": '"value.h"'}) == value


def test_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "mes noyaux é.cu"
    path.write_text("// größer\n" + STORE, encoding="utf-8-sig", newline="\r\n")
    assert [stored(path, defines={"VALUE": value}) for value in (4, 5)] == [4, 5]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("bad.cu", STORE.encode(), r'bad\.cu\(1\): error: identifier "VALUE"'),
        ("wide.cu", STORE.encode("utf-16"), "save .* as UTF-8"),
        ("notes.txt", b"hello", "unknown kind of file"),
        ("cut.fatbin", images.FATBIN_MAGIC + b"\1\0", "damaged"),
        ("cut.cubin", images.ELF_MAGIC + b"\2\1\1", "damaged"),
        ("missing.ptx", None, "missing.ptx: error: No such file"),
    ],
)
def test_refused_files(tmp_path, name, contents, message):
    if contents:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(softwarp.CompileError, match=message):
        softwarp.load(tmp_path / name)


@pytest.fixture
def build(tmp_path):
    source = tmp_path / "store.cu"
    source.write_text(STORE.replace("VALUE", "6"))

    def run(flags):
        subprocess.run([need("nvcc"), *flags.split(), source, "-o", tmp_path / "image"], check=True)
        return tmp_path / "image"

    return run


@pytest.mark.parametrize(
    "flags",
    [
        "-arch=sm_80 -fatbin",
        "-arch=sm_80 -fatbin -no-compress",
        "-arch=sm_80 -fatbin --compress-mode=speed -Xfatbin -compress-all",
        "-arch=sm_80 -cubin -lineinfo",
    ],
)
def test_images(build, flags):
    path = build(flags)
    assert stored(path) == 6
    original, chance = path.read_bytes(), random.Random(1)
    for _ in range(60):  # damage may go unnoticed, but raises nothing else
        damaged = bytearray(original)
        damaged[chance.choice([1, -1]) * chance.randrange(400)] = chance.randrange(256)
        with suppress(softwarp.CompileError):
            images.extract_ptx(bytes(damaged), "image")


@pytest.mark.parametrize("flags", ["-arch=sm_80 -cubin", "-arch=compute_80 -code=sm_80 -fatbin"])
def test_image_without_ptx(build, flags):
    with pytest.raises(softwarp.CompileError, match=r"holds no PTX.*nvcc -ptx"):
        softwarp.load(build(flags))
