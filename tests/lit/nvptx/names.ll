; RUN: %softwarp compile %s --target sm_80 -o %t.ptx
; RUN: FileCheck %s < %t.ptx
; RUN: %if ptxas %{ %ptxas -arch=sm_80 %t.ptx -o %t.cubin %}
target triple = "nvptx64-nvidia-cuda"

; CHECK-DAG: .u32 a_$_b$ = 1;
; CHECK-DAG: .u32 a_$_b = 2;
; CHECK-DAG: .u32 _$_3_$_d = 3;
; CHECK-DAG: .u32 _$ = 4;
@a.b = addrspace(1) global i32 1
@a_$_b = addrspace(1) global i32 2
@"3 d" = addrspace(1) global i32 3
@_ = addrspace(1) global i32 4

; CHECK: .entry gr_$__$_e(
define ptx_kernel void @"gr\C3\B6\C3\9Fe"() {
  store i32 0, ptr addrspace(1) @a.b
  ret void
}
