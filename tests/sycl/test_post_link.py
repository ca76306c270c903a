"""softwarp post-link: the property file, the lowered code, the images and the flags."""

import struct
from pathlib import Path

import pytest
from click.testing import CliRunner

from softwarp import CompileError
from softwarp.cli import main
from softwarp.ir.reader import read_module
from sycl.programs import (
    GENERIC,
    Constant,
    defaults,
    descriptors,
    images,
    program,
    properties,
    reading_kernel,
    saved,
    scalar,
)

PADDING = 0xFFFFFFFF
FLAG, RATE = scalar("flag", "i1", 1), scalar("rate", "double", 0.5)
COUNT, LIMIT = scalar("count", "i32", -2), scalar("limit", "i32", 9)


def reading(*constants):
    return program(constants, reading_kernel("k", constants, suffix='"sycl-optlevel"="2"'))


def test_property_file():
    (image,) = images(reading(scalar("scale", "i32", 3)), "native")
    assert image.properties.decode().splitlines() == [  # as Intel's tool writes them
        "[SYCL/devicelib req mask]",
        "DeviceLibReqMask=1|0",
        "[SYCL/device requirements]",
        "aspects=2|AAAAAAAAAAA",
        "[SYCL/specialization constants]",
        "uid1____ZL5scale=2|gBAAAAAAAAAAAAAAAAAAAQAAAAA",
        "[SYCL/specialization constants default values]",
        "all=2|gAAAAAAAAAwAAAAA",
        "[SYCL/misc properties]",
        "optLevel=1|2",
    ]


def test_only_emulation_aligns_constants():
    (native,), (emulated,) = (images(reading(FLAG, RATE), mode) for mode in ("native", "emulation"))
    assert descriptors(native) == {FLAG.id: [(0, 0, 1)], RATE.id: [(1, 0, 8)]}
    assert defaults(native) == struct.pack("<?d", True, 0.5)
    assert descriptors(emulated) == {FLAG.id: [(0, 0, 1), (PADDING, 1, 7)], RATE.id: [(1, 0, 8)]}
    assert defaults(emulated) == struct.pack("<?7xd", True, 0.5)
    assert b"call spir_func i8 @_Z20__spirv_SpecConstantia(i32 0, i8 1)" in native.code
    assert b"__sycl_get" not in native.code + emulated.code


def test_padding_uses_up_a_number():
    type = "{ i16, [6 x i8], { i32, i8 }, [4 x i8] }"
    value = "{ i16 1, [6 x i8] undef, { i32, i8 } zeroinitializer, [4 x i8] undef }"
    padded = Constant("padded", type, (type, value))
    (image,) = images(reading(padded, COUNT), "native")
    assert descriptors(image) == {
        padded.id: [(0, 0, 2), (2, 8, 4), (3, 12, 1), (PADDING, 13, 3), (PADDING, 16, 4)],
        COUNT.id: [(5, 0, 4)],
    }
    assert image.code.count(b"= call spir_func") == 4 + 2


def test_default_of_another_type_is_found_by_offset():
    held = "<{ i32, [2 x i32], [3 x i32] }>"
    value = "<{ i32 8, [2 x i32] [i32 9, i32 7], [3 x i32] zeroinitializer }>"
    (image,) = images(reading(Constant("rows", "[3 x [2 x i32]]", (held, value))), "native")
    assert defaults(image) == struct.pack("<6i", 8, 9, 7, 0, 0, 0)
    assert b"@_Z20__spirv_SpecConstantii(i32 2, i32 7)" in image.code


@pytest.mark.parametrize(("split", "order"), [("auto", [LIMIT, COUNT]), (None, [COUNT, LIMIT])])
def test_order_follows_use_lists(split, order):
    (image,) = images(reading(COUNT, LIMIT), "native", split)
    assert list(descriptors(image)) == [constant.id for constant in order]


def test_id_passed_through_a_variable():
    kernel = f"""define spir_kernel void @k({GENERIC} %out, {GENERIC} %buffer) {{
        %slot = alloca {GENERIC}
        %cast = addrspacecast ptr %slot to {GENERIC}
        store {GENERIC} @{COUNT.symbol}.id, {GENERIC} %cast
        %id = load {GENERIC}, {GENERIC} %cast
        {COUNT.read_into("%out", id="%id")}
        ret void
    }}"""
    (image,) = images(program([COUNT], kernel), "emulation")
    assert defaults(image) == struct.pack("<i", -2)


THREE_KERNELS = program(
    [COUNT, RATE],
    reading_kernel("a", [COUNT], suffix='"sycl-module-id"="x.cpp"'),
    reading_kernel("b", [RATE], suffix='"sycl-module-id"="y.cpp" !sycl_used_aspects !0'),
    reading_kernel("c", [], suffix='"sycl-module-id"="x.cpp"'),
    '!0 = !{!1}\n!1 = !{!"fp64", i32 6}\n',
)


@pytest.mark.parametrize(
    ("split", "groups"),
    [(None, ["abc"]), ("auto", ["b", "ac"]), ("source", ["b", "ac"]), ("kernel", ["c", "b", "a"])],
)
def test_split(split, groups):
    made = images(THREE_KERNELS, "native", split)
    assert [image.symbols.decode().replace("\n", "") for image in made] == groups
    for image, group in zip(made, groups, strict=True):
        functions = read_module(image.code, "image").functions.values()
        assert "".join(function.name for function in functions if function.blocks) == group
        sets = properties(image)
        assert sets["device requirements"]["aspects"] == (b"\6\0\0\0" if "b" in group else b"")
        assert (COUNT.id in sets.get("specialization constants", {})) == ("a" in group)


def test_default_images_follow_those_with_constants():
    made = images(THREE_KERNELS, "native", "kernel", default_images=True)
    assert [image.symbols for image in made] == [b"c\n", b"b\n", b"b\n", b"a\n", b"a\n"]
    assert properties(made[-1])["misc properties"] == {"specConstsReplacedWithDefault": 1}
    assert b"i32 -2" in made[-1].code and b"SpecConstant" not in made[-1].code


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (f"{GENERIC} %buffer)", f"{GENERIC} null)", "its buffer is null"),
        (f"{GENERIC} @_ZL5count.id,", f"{GENERIC} %buffer,", "id is not a constant string"),
        (f", {GENERIC} %buffer)", ")", "must have 3 operands"),
        ("{ i32 } { i32 -2 }", "i32 -2", "not a specialization_id"),
        ("{ i32 } { i32 -2 }", "{ i64 } { i64 2 }", "read as 4 bytes, but its default has 8"),
        ("{ i32 } { i32 -2 }", "{ ptr } zeroinitializer", "not made of numbers"),
        ("{ i32 } { i32 -2 }", "{ [9999999999 x i8] } zeroinitializer", "the limit is"),
    ],
)
def test_refused_reads(old, new, cause):
    with pytest.raises(CompileError, match=f"in 'k'.*{cause}"):
        images(reading(COUNT).replace(old, new), "emulation")


@pytest.fixture
def post_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "\ufeff" + THREE_KERNELS.replace("\n", "\r\n"), "in put.ll")
    return lambda flags: CliRunner().invoke(main, ["post-link", *flags.split(), "in put.ll"])


def test_file_table(post_link):
    Path("d").mkdir()
    assert post_link("--split source -spec-const=rt -symbols -properties -o=d/a.b.t").exit_code == 0
    rows = [f"d/a.b_{n}.bc|d/a.b_{n}.prop|d/a.b_{n}.sym" for n in range(2)]
    assert Path("d/a.b.t").read_text().splitlines() == ["[Code|Properties|Symbols]", *rows]
    module = read_module(Path("d/a.b_1.bc").read_bytes(), "image")
    assert list(module.functions) == ["a", "c", "_Z20__spirv_SpecConstantii"]


def test_ir_output_only(post_link):
    result = post_link("-ir-output-only -split=auto -spec-const=default -S -o -")
    assert result.output.count("define spir_kernel") == 3 and "load double" in result.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-symbols -split-esimd", "-split-esimd is not supported"),
        ("-symbols -O2", "-O2 is not supported"),
        ("-symbols --out-dir=x", "--out-dir is not supported"),
        ("-ir-output-only -split=kernel", "-split=kernel cannot be used"),
        ("-symbols -o intel_gpu_pvc,x.table", "intel_gpu_pvc,FILE is not supported"),
        ("-S", "nothing to do"),
    ],
)
def test_refused_flags(post_link, flags, message):
    result = post_link(flags)
    assert result.exit_code == 2 and message in result.output
    assert [path.name for path in Path().iterdir()] == ["in put.ll"]
