; RUN: not %softwarp launch %s past_the_end 'int32[4]' 2>&1 | FileCheck %s
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @past_the_end(ptr %out) {
  store i32 1, ptr %out
  %far = getelementptr i32, ptr %out, i64 1000
; CHECK: fault-line.ll:[[#@LINE+1]]
  store i32 2, ptr %far
  ret void
}
