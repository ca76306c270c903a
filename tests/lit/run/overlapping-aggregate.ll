; RUN: %softwarp launch %s shift 'int64[18]' | FileCheck %s
target triple = "nvptx64-nvidia-cuda"

; A forward loop would smear the 1 over the array, and a late load would see the 9.
; CHECK: [9 1 2 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0]
define ptx_kernel void @shift(ptr %words) {
  %second = getelementptr i64, ptr %words, i64 1
  store i64 1, ptr %words
  store i64 2, ptr %second
  %value = load [16 x i64], ptr %words
  store i64 9, ptr %words
  store [16 x i64] %value, ptr %second
  ret void
}
