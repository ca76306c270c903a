; RUN: %softwarp compile %s --target sm_90 -O3 -o %t.ptx
; RUN: FileCheck %s < %t.ptx
; RUN: %if ptxas %{ %ptxas -arch=sm_90 %t.ptx -o %t.cubin %}
; RUN: %softwarp launch %t.ptx squares 'int32[4]' --block 4 | FileCheck %s --check-prefix RESULT
target triple = "nvptx64-nvidia-cuda"

define void @fill(ptr %buffer) noinline {
  store <4 x i32> <i32 1, i32 4, i32 9, i32 16>, ptr %buffer
  ret void
}

; CHECK:       .target sm_90
; CHECK-LABEL: .visible .entry squares(
; CHECK:       .local .align 16 .b8 __local_depot1[16];
; CHECK:       cvta.local.u64 %SP, %SPL;
; CHECK:       call.uni fill,
; RESULT:      [ 1 4 9 16]
define ptx_kernel void @squares(ptr %out) {
  %buffer = alloca [4 x i32], align 16
  call void @fill(ptr %buffer)
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %from = getelementptr i32, ptr %buffer, i32 %thread
  %to = getelementptr i32, ptr %out, i32 %thread
  %square = load i32, ptr %from
  store i32 %square, ptr %to
  ret void
}
