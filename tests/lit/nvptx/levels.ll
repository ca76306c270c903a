; RUN: %softwarp compile %s --target sm_75 -O0 -o %t.0.ptx
; RUN: %softwarp compile %s --target sm_75 -O1 -o %t.1.ptx
; RUN: FileCheck %s --check-prefixes CHECK,PLAIN < %t.0.ptx
; RUN: FileCheck %s --check-prefixes CHECK,OPTIMIZED < %t.1.ptx
; RUN: %if ptxas %{ %ptxas -arch=sm_75 %t.0.ptx -o %t.cubin && %ptxas -arch=sm_75 %t.1.ptx -o %t.cubin %}

define internal i64 @size() {
  ret i64 4096
}

; With no triple and no layout, this is NVVM IR, where an i64 is aligned to eight bytes.
; CHECK-LABEL:   .visible .entry move(
; PLAIN:         call.uni
; OPTIMIZED-NOT: call.uni
; CHECK:         // %memmove_bwd
; CHECK:         ld.global.{{v4.b32|v2.b64}}
; CHECK:         st.global.b64
define ptx_kernel void @move(ptr addrspace(1) %to, ptr addrspace(1) %from, ptr addrspace(1) %moved) {
  %size = call i64 @size()
  call void @llvm.memmove(ptr addrspace(1) align 16 %to, ptr addrspace(1) align 16 %from, i64 %size, i1 false)
  store i64 %size, ptr addrspace(1) %moved
  ret void
}
