; RUN: %softwarp opt --pass lower-aggregate-copies %s | FileCheck %s --implicit-check-not=@llvm.mem
target triple = "nvptx64-nvidia-cuda"

; Sixteen bytes a step, and then the rest a byte at a time.
; CHECK-LABEL: @wide_copy(
; CHECK:       [[WHOLE:%[0-9]+]] = and i64 %n, -16
; CHECK:       load <4 x i32>, ptr {{.*}}, align 16
; CHECK:       store <4 x i32> {{.*}}, align 16
; CHECK:       phi i64 [ [[WHOLE]],
; CHECK:       load i8
define void @wide_copy(ptr %to, ptr %from, i64 %n) {
  call void @llvm.memcpy(ptr align 32 %to, ptr align 16 %from, i64 %n, i1 false)
  ret void
}

; The less aligned end sets the step, and a known remainder needs no loop.
; CHECK-LABEL: @known_size(
; CHECK:       load i32
; CHECK:       icmp ult i64 {{.*}}, 200
; CHECK-NOT:   phi
; CHECK:       load i16
; CHECK:       load i8
define void @known_size(ptr %to, ptr %from) {
  call void @llvm.memcpy(ptr align 16 %to, ptr align 4 %from, i64 203, i1 false)
  ret void
}

; A small move reads everything first, and so needs no direction.
; CHECK-LABEL: @small_move(
; CHECK-NOT:   {{icmp|store}}
; CHECK:       load i64
; CHECK-NOT:   store
; CHECK:       load i64
; CHECK-COUNT-2: store i64
define void @small_move(ptr addrspace(1) %to, ptr %from) {
  call void @llvm.memmove(ptr addrspace(1) align 8 %to, ptr align 8 %from, i64 16, i1 false)
  ret void
}

; A size is unsigned, however narrow its type.
; CHECK-LABEL: @fill(
; CHECK:       zext i32 %n to i64
; CHECK:       store volatile i64 506381209866536711
; CHECK:       store volatile i8 7
define void @fill(ptr %to, i32 %n) {
  call void @llvm.memset(ptr align 8 %to, i8 7, i32 %n, i1 true)
  ret void
}

; CHECK-LABEL: @only_the_load_is_volatile(
; CHECK:       load volatile i8
; CHECK:       store i8
define void @only_the_load_is_volatile(ptr noalias %to, ptr %from) {
  %value = load volatile [128 x i8], ptr %from
  store [128 x i8] %value, ptr %to
  ret void
}

; CHECK-LABEL: @large_zero(
; CHECK:       store i64 0
; CHECK:       icmp ult i32 {{.*}}, 800000
define void @large_zero(ptr %to) {
  store [100000 x i64] zeroinitializer, ptr %to
  ret void
}

; The phi must name the block that the loop ends in.
; CHECK-LABEL: @before_a_phi(
; CHECK:       phi i32 [ 1, %dynamic-memset-post-expansion ], [ 0, %entry ]
define i32 @before_a_phi(ptr %to, i64 %n, i1 %go) {
entry:
  br i1 %go, label %fill, label %done
fill:
  call void @llvm.memset(ptr %to, i8 0, i64 %n, i1 false)
  br label %done
done:
  %filled = phi i32 [ 1, %fill ], [ 0, %entry ]
  ret i32 %filled
}
