"""Runs a case through the CUDA driver API, on whichever library answers.

On a real GPU, `PYTHONPATH=tests python -m textures.runner` prints where it and the model differ.
"""

import numpy as np
from cuda.bindings import driver as cu

from textures import model
from textures.cases import CASES, GEOMETRIES, MODES, OPERANDS

_KERNEL = """
.version 8.1
.target sm_80
.address_size 64
.visible .entry run(.param .u64 object, .param .u64 rows, .param .u64 results)
{{
    .reg .b32 %a<12>, %d<4>, %row;
    .reg .b64 %h, %from, %to;
    ld.param.u64 %h, [object];
    ld.param.u64 %from, [rows];
    ld.param.u64 %to, [results];
    mov.u32 %row, %ctaid.x;
    mov.u32 %d0, %ntid.x;
    mov.u32 %d1, %tid.x;
    mad.lo.u32 %row, %row, %d0, %d1;
    mad.wide.u32 %from, %row, 48, %from;
    mad.wide.u32 %to, %row, 16, %to;
    ld.global.v4.b32 {{%a0, %a1, %a2, %a3}}, [%from];
    ld.global.v4.b32 {{%a4, %a5, %a6, %a7}}, [%from+16];
    ld.global.v4.b32 {{%a8, %a9, %a10, %a11}}, [%from+32];
    mov.b32 %d0, 0; mov.b32 %d1, 0; mov.b32 %d2, 0; mov.b32 %d3, 0;
    {code}
    st.global.v4.b32 [%to], {{%d0, %d1, %d2, %d3}};
    ret;
}}
"""
_FORMATS = {"uint8": 1, "uint16": 2, "uint32": 3, "int8": 8, "int16": 9, "int32": 10}
_FORMATS |= {"float16": 16, "float32": 32}
_LAYERED, _SURFACE, _CUBEMAP, _GATHER = 1, 2, 4, 8
_AS_INTEGER, _NORMALIZED = 1, 2


def ptx(case):
    return _KERNEL.format(code=case.code)


def ok(result):
    status, *values = result
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if values else None


def _upload(values):
    address = ok(cu.cuMemAlloc(values.nbytes))
    ok(cu.cuMemcpyHtoD(address, values.ctypes.data, values.nbytes))
    return address


def _transfer(array, texels, to_host=False):
    copy = cu.CUDA_MEMCPY3D()
    host, device = ("dst", "src") if to_host else ("src", "dst")
    copy.Depth, copy.Height, copy.WidthInBytes = *texels.shape[:2], texels[0, 0].nbytes
    fields = {
        f"{host}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_HOST,
        f"{host}Host": texels.ctypes.data,
        f"{host}Pitch": copy.WidthInBytes,
        f"{host}Height": copy.Height,
        f"{device}MemoryType": cu.CUmemorytype.CU_MEMORYTYPE_ARRAY,
        f"{device}Array": array,
    }
    for name, value in fields.items():
        setattr(copy, name, value)
    ok(cu.cuMemcpy3D(copy))


def _array_description(case):
    depth, height, width, channels = case.levels[0].shape
    description = cu.CUDA_ARRAY3D_DESCRIPTOR()
    description.Width, description.NumChannels = width, channels
    description.Height = height if GEOMETRIES[case.geometry] > 1 else 0
    description.Depth = 0 if case.geometry in ("1d", "2d") else depth
    description.Format = cu.CUarray_format(_FORMATS[case.dtype])
    description.Flags = (
        _LAYERED * case.geometry.startswith("a")
        | _SURFACE * (case.storage == "surface")
        | _CUBEMAP * case.geometry.endswith("cube")
        | _GATHER * (case.code.startswith("tld4") and case.geometry == "2d")
    )
    return description


def _resource(case):
    resource, texels = cu.CUDA_RESOURCE_DESC(), case.levels[0]
    kinds = {"mipmap": 1, "linear": 2, "pitched": 3}
    resource.resType = cu.CUresourcetype(kinds.get(case.storage, 0))
    if case.storage in ("linear", "pitched"):
        view = resource.res.linear if case.storage == "linear" else resource.res.pitch2D
        view.devPtr, view.numChannels = _upload(texels), case.channels
        view.format = cu.CUarray_format(_FORMATS[case.dtype])
        if case.storage == "linear":
            view.sizeInBytes = texels.nbytes
        else:
            view.height, view.width, view.pitchInBytes = *texels.shape[1:3], texels[0, 0].nbytes
    elif case.storage == "mipmap":
        mipmap = ok(cu.cuMipmappedArrayCreate(_array_description(case), len(case.levels)))
        resource.res.mipmap.hMipmappedArray = mipmap
        for number, level in enumerate(case.levels):
            _transfer(ok(cu.cuMipmappedArrayGetLevel(mipmap, number)), level)
    else:
        resource.res.array.hArray = array = ok(cu.cuArray3DCreate(_array_description(case)))
        _transfer(array, texels)
    return resource


def _sampler(case):
    sampler = cu.CUDA_TEXTURE_DESC()
    sampler.addressMode = [cu.CUaddress_mode(MODES.index(case.address))] * 3
    sampler.filterMode = cu.CUfilter_mode(int(case.linear))
    sampler.mipmapFilterMode = cu.CUfilter_mode(int(case.linear_levels))
    sampler.mipmapLevelBias = case.bias
    sampler.minMipmapLevelClamp, sampler.maxMipmapLevelClamp = case.level_range
    sampler.borderColor = list(case.border)
    sampler.flags = _AS_INTEGER * (not case.as_float) | _NORMALIZED * case.normalized
    return sampler


def run(case):
    """Four words for each row or, if the case writes to its surface, the surface's texels."""
    resource, rows = _resource(case), case.arguments
    if case.storage == "surface":
        handle = ok(cu.cuSurfObjectCreate(resource))
    else:
        handle = ok(cu.cuTexObjectCreate(resource, _sampler(case), None))
    module = ok(cu.cuModuleLoadData(ptx(case).encode() + b"\0"))
    kernel = ok(cu.cuModuleGetFunction(module, b"run"))
    results = np.zeros((len(rows), 4), np.uint32)
    source, target = _upload(rows), _upload(results)
    # Stores go one at a time, so that the last row wins.
    step = 1 if case.code.startswith("sust") else len(rows)
    block = min(step, 48)
    for first in range(0, len(rows), step):
        values = np.array([int(handle), int(source) + 4 * OPERANDS * first, int(target)], np.uint64)
        pointers = values.ctypes.data + np.arange(0, 24, 8, np.uint64)
        shape = step // block, 1, 1, block, 1, 1
        ok(cu.cuLaunchKernel(kernel, *shape, 0, 0, pointers.ctypes.data, 0))
    ok(cu.cuMemcpyDtoH(results.ctypes.data, target, results.nbytes))
    if case.code.startswith(("sust", "sured")):
        results = np.empty_like(case.levels[0])
        _transfer(resource.res.array.hArray, results, to_host=True)
    return results


def compare():
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
    for case in CASES.values():
        try:
            model.check(case, run(case))
        except AssertionError as difference:
            print(case.name, difference)


if __name__ == "__main__":
    compare()
