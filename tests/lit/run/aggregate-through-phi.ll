; RUN: %softwarp compile %s --target sm_80 -O0 -o %t.ptx
; RUN: %softwarp launch %t.ptx shift 'int64[18]' | FileCheck %s
target triple = "nvptx64-nvidia-cuda"

; The load meets its store only once LLVM's back end has removed the dead block.
; CHECK: [1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0]
define ptx_kernel void @shift(ptr %words) {
entry:
  store i64 1, ptr %words
  %loaded = load [16 x i64], ptr %words
  br label %join
dead:
  br label %join
join:
  %value = phi [16 x i64] [ %loaded, %entry ], [ zeroinitializer, %dead ]
  %second = getelementptr i64, ptr %words, i64 1
  store [16 x i64] %value, ptr %second
  ret void
}
