; RUN: rm -f %t.ptx
; RUN: not %softwarp compile %s --target sm_70 -o %t.ptx 2>&1 | FileCheck %s
; RUN: not ls %t.ptx
target triple = "nvptx64-nvidia-cuda"

; CHECK: cannot-select.ll: error: Cannot select: intrinsic %llvm.nvvm.redux.sync.add
define ptx_kernel void @needs_sm_80(ptr %out, i32 %x) {
  %sum = call i32 @llvm.nvvm.redux.sync.add(i32 %x, i32 -1)
  store i32 %sum, ptr %out
  ret void
}
