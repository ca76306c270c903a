"""Setting and listing constants, from Python and from the command line."""

import numpy as np
import pytest
from click.testing import CliRunner

import softwarp
from softwarp.cli import main
from sycl.programs import GENERIC, GLOBAL, Constant, program, reading_kernel, saved, scalar

PAIR = "{ i8, [7 x i8], double }"
CONSTANTS = [
    scalar("gain", "float", 1.5, symbol="_ZN5audioL4gainE"),
    scalar("gain", "i32", -1, symbol="_ZN5videoL4gainE", tag="j"),
    scalar("flag", "i1", 1),
    Constant("grid", "{ [2 x { [3 x half] }] }", ("[6 x half]", "zeroinitializer")),
    Constant("pair", PAIR, (PAIR, "{ i8 4, [7 x i8] undef, double 2.0 }")),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    text = program(CONSTANTS, reading_kernel("_ZTS4Read", CONSTANTS, stride=16))
    return saved(tmp_path_factory.mktemp("constants"), text)


def test_listing(path):
    listed = softwarp.load(path).constants
    assert {name: constant.default.tolist() for name, constant in listed.items()} == {
        "audio::gain": 1.5,
        "video::gain": 2**32 - 1,
        "flag": True,
        "grid": [[0] * 3] * 2,
        "pair": (4, 2.0),
    }
    assert listed["grid"].dtype == np.dtype(("f2", (2, 3)))
    assert listed["flag"].id == "uid1____ZL4flag"


@pytest.mark.parametrize("gain", [2, np.float32(-0.25)])
def test_values(path, gain):
    """Two values in turn, so that the second must not find the first in the cache."""
    values = {"audio::gain": gain, "uid1____ZN5videoL4gainE": 7, "flag": False, "pair": (-3, 0.5)}
    module = softwarp.load(path, constants={**values, "grid": [[1, 2, 3], np.float16([4, 5, 6])]})
    out = np.ones((5, 16), "u1")
    module.kernel("Read").launch(out, grid=1, block=1)
    assert (out[0].view("f4")[0], out[1].view("u4")[0], out[2, 0]) == (gain, 7, 0)
    assert out[3].view("f2")[:6].tolist() == [1, 2, 3, 4, 5, 6]
    assert (out[4].view("i1")[0], out[4].view("f8")[1]) == (-3, 0.5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gain": 1}, "ambiguous; choose 'audio::gain' .*'video::gain'"),
        ({"gird": 1}, "no constant 'gird'; the module has .*'grid'"),
        ({"flag": 1, "uid1____ZL4flag": 0}, "given twice"),
        ({"grid": np.zeros((2, 3))}, r"float16\[2\]\[3\], of 12 bytes, .* of 48 bytes"),
        ({"grid": np.zeros(5, "f2")}, "the value has 10 bytes"),
        ({"grid": [1, 2, 3]}, "has 2 members"),
        ({"audio::gain": np.int32(1)}, "is float32, .* the value is int32"),
        ({"video::gain": 1.5}, "not a Python float"),
        ({"video::gain": 2**32}, "cannot hold"),
        ({"flag": 2}, "cannot hold"),
        ({"pair": "text"}, "not a str"),
    ],
)
def test_refused_values(path, values, message):
    with pytest.raises(softwarp.UsageError, match=message):
        softwarp.load(path, constants=values)


def test_flags(path, tmp_path):
    flags = ["--constant=audio::gain=2.5", "--constant=grid=1,2,3,4,5,6", "--constant=flag=false"]
    save = f"--save=1={tmp_path / 'out.npy'}"
    result = CliRunner().invoke(main, ["launch", str(path), "Read", "uint8[5,16]", save, *flags])
    assert result.exit_code == 0, result.output
    out = np.load(tmp_path / "out.npy")
    assert (out[0].view("f4")[0], out[2, 0], out[3].view("f2")[5]) == (2.5, 0, 6)
    ptx = CliRunner().invoke(main, ["compile", str(path), "--target=sm_80", *flags]).output
    assert str(np.float32(2.5).view("i4")) in ptx


def test_the_hidden_argument_is_told_from_the_last_of_the_users(tmp_path):
    count = scalar("count", "i32", 6)
    call = f"""%base = addrspacecast {GLOBAL} %out to {GENERIC}
        %handler = alloca {GENERIC}
        store {GENERIC} null, ptr %handler
        call void @helper({GENERIC} %base, ptr %handler)
        ret void"""
    text = f"""
    define void @helper({GENERIC} %out, ptr %handler) noinline optnone {{
        %buffer = load {GENERIC}, ptr %handler
        {count.read_into("%out")}
        ret void
    }}
    define spir_kernel void @kept({GLOBAL} %out, {GLOBAL} %hidden) {{ {call} }}
    define spir_kernel void @omitted({GLOBAL} %out) !sycl_kernel_omit_args !0 {{ {call} }}
    define spir_kernel void @null({GLOBAL} %out) {{
        %base = addrspacecast {GLOBAL} %out to {GENERIC}
        {count.read_into("%base", buffer="null")}
        ret void
    }}
    !0 = !{{i1 false, i1 true}}
    """
    module = softwarp.load(saved(tmp_path, program([count], text)))
    for name in ("kept", "omitted", "null"):
        out = np.zeros(1, "i4")
        module.kernel(name).launch(out, grid=1, block=1)
        assert out[0] == 6
