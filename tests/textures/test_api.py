"""`softwarp.Texture`, and the instructions that are refused."""

from pathlib import Path

import numpy as np
import pytest

import softwarp
from softwarp import Texture, ptx

pytestmark = pytest.mark.software_only

IMAGE = np.array([[1, 2, 3], [10, 20, 30]], np.float32)


@pytest.fixture(scope="module")
def module():
    return softwarp.load(Path(__file__).with_name("kernels.cu"))


def sample(module, texture, *points):
    out = np.zeros(2, np.float32)
    module.kernel("sample").launch(texture, np.float32(points), out, grid=1, block=2)
    return out.tolist()


def test_options_reach_the_kernel(module):
    assert sample(module, Texture(IMAGE), (2.5, 0), (-4, 9)) == [3, 10]
    assert sample(module, Texture(IMAGE, linear=True), (1, 0.5), (1, 1)) == [1.5, 8.25]
    repeating = Texture(IMAGE, address=("wrap", "border"), normalized=True)
    assert sample(module, repeating, (1.5, 0.75), (0.5, 1.5)) == [20, 0]
    assert sample(module, Texture(np.uint8([[0, 255]]), as_float=True), (0, 0), (1, 0)) == [0, 1]


def test_an_object_is_a_texture_and_a_surface_but_no_sampler(tmp_path):
    questions = "".join(
        f"istypep.{kind} p, object; selp.u32 r, 1, 0, p; st.global.u32 [out + {4 * n}], r;"
        for n, kind in enumerate(("texref", "samplerref", "surfref"))
    )
    path, out = tmp_path / "ask.ptx", np.full(3, 9, np.int32)
    path.write_text(f""".version 8.0 .target sm_80 .address_size 64
        .entry ask(.param .u64 a, .param .u64 b) {{
            .reg .pred p; .reg .u32 r; .reg .u64 object, out;
            ld.param.u64 object, [a]; ld.param.u64 out, [b]; {questions} ret;
        }}""")
    softwarp.load(path).kernel("ask").launch(Texture(IMAGE), out, grid=1, block=1)
    assert out.tolist() == [1, 0, 1]


def test_threads_of_a_warp_use_different_textures(module):
    texels = np.arange(16).reshape(2, 2, 4)
    textures = [
        Texture(texels.astype(np.float32), channels=4, layered=True),
        Texture(texels.astype(np.float16), channels=4, layered=True, linear=True),
    ]
    out = np.zeros((6, 4), np.float32)
    handles = np.array([texture.handle for texture in textures], np.uint64)
    module.kernel("sample_each").launch(handles, out, grid=1, block=6)
    assert out[:, 1].tolist() == [0, 11, 13, 0, 13, 11]


def test_a_surface_writes_to_its_array_and_traps_outside(module):
    array = softwarp.to_device(IMAGE)
    module.kernel("paint").launch(Texture(array), 2, 1, grid=1, block=1)
    with pytest.raises(softwarp.KernelError, match=r"kernels\.cu:12") as caught:
        module.kernel("paint").launch(Texture(array), 3, 0, grid=1, block=1)
    assert caught.value.kind == "trap"
    assert array.numpy().tolist() == [[1, 2, 3], [10, 20, -1]]


def test_a_handle_that_has_outlived_its_texture_is_a_fault(module):
    with pytest.raises(softwarp.KernelError, match="illegal-address"):
        sample(module, np.uint64(Texture(IMAGE).handle), (0, 0), (0, 0))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros(3), {}, "not 1 of float64"),
        (IMAGE, {"channels": 3}, "1, 2 or 4 channels"),
        (IMAGE, {"channels": 2}, "must hold 2 channels"),
        (IMAGE[0], {"layered": True}, "layers of 1 or 2 axes"),
        (IMAGE[:0], {}, "each of 1 to"),
        (IMAGE, {"as_float": True}, "integers of 8 or 16 bits"),
        (np.uint8([1]), {"linear": True}, "as_float=True"),
        (IMAGE, {"address": "wrap"}, "normalized=True"),
        (IMAGE, {"address": ["clamp"]}, "each of 2 axes"),
    ],
)
def test_refusals(array, options, message):
    with pytest.raises(softwarp.UsageError, match=message):
        Texture(array, **options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tex.1d.v4.f32.f32 {r, r, r, r}, [h, {r}], r", "depth comparison"),
        ("tex.1d.v4.f32.f32 {r, r, r, r}, [h, h, {r}]", "separate sampler"),
        ("tex.2dms.v4.f32.s32 {r, r, r, r}, [h, {r, r, r, r}]", "2dms"),
        ("tex.2d.v4.f32.f32 {r, r, r, r}, [h, {r}]", "expected 2 elements, found 1"),
        ("suld.b.1d.v4.b64.zero {h, h, h, h}, [h, {r}]", "at most 16 bytes"),
    ],
)
def test_what_is_not_supported_is_named(line, message):
    head = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { .reg .b32 r; .reg .b64 h;\n"
    with pytest.raises(softwarp.CompileError, match=rf"k\.ptx:5:.*{message}"):
        ptx.read(f"{head}{line}; }}", "k.ptx").lift("k")
