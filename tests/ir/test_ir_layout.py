"""Sizes and offsets agree with LLVM's."""

import llvmlite.binding as llvm
from hypothesis import given, settings
from hypothesis import strategies as st

from softwarp.ir import types
from softwarp.ir.layout import Layout
from softwarp.passes.amdgpu_to_nvvm import AMDGPU_LAYOUT
from softwarp.targets import nvptx

scalars = st.one_of(
    st.sampled_from([1, 8, 16, 24, 32, 64, 72, 128, 300]).map(types.integer),
    st.sampled_from([types.F16, types.F32, types.F64]),
    st.sampled_from([0, 1, 3, 5]).map(types.pointer),
)
any_type = st.recursive(
    scalars | st.builds(types.vector, scalars, st.integers(1, 5)),
    lambda inner: st.one_of(
        st.builds(types.array, inner, st.integers(0, 3)),
        st.lists(inner, max_size=4).map(lambda fields: types.struct(*fields)),
        st.lists(inner, max_size=4).map(lambda fields: types.packed_struct(*fields)),
    ),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["", nvptx.LAYOUT, AMDGPU_LAYOUT]), st.lists(any_type, min_size=1, max_size=3)
)
def test_against_llvm(text, fields):
    type, layout, data = types.struct(*fields), Layout(text), llvm.create_target_data(text)
    module = llvm.parse_assembly(f"@x = external global {type}")
    theirs = module.get_global_variable("x").global_value_type
    assert layout.size(type) == data.get_abi_size(theirs)
    assert layout.align(type) == data.get_abi_alignment(theirs)
    assert layout.offsets(type) == [data.get_element_offset(theirs, i) for i in range(len(fields))]
