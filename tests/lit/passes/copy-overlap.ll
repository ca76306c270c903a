; RUN: %softwarp opt --pass lower-aggregate-copies < %s | FileCheck %s
target triple = "nvptx64-nvidia-cuda"

@first = addrspace(1) global [256 x i8] zeroinitializer
@second = addrspace(1) global [256 x i8] zeroinitializer
@dynamic = external addrspace(3) global [0 x i8]
@also_dynamic = external addrspace(3) global [0 x i8]

; CHECK-LABEL: @generic_and_global(
; CHECK:       [[TO:%[0-9]+]] = addrspacecast ptr addrspace(1) %to to ptr
; CHECK:       icmp ult ptr %from, [[TO]]
define void @generic_and_global(ptr addrspace(1) %to, ptr %from, i64 %n) {
  call void @llvm.memmove(ptr addrspace(1) %to, ptr %from, i64 %n, i1 false)
  ret void
}

; CHECK-LABEL: @shared_and_cluster(
; CHECK:       %compare_src_dst =
define void @shared_and_cluster(ptr addrspace(3) %to, ptr addrspace(7) %from, i64 %n) {
  call void @llvm.memmove(ptr addrspace(3) %to, ptr addrspace(7) %from, i64 %n, i1 false)
  ret void
}

; Two names for the dynamic shared memory.
; CHECK-LABEL: @external_shared(
; CHECK:       %compare_src_dst =
define void @external_shared(i64 %n) {
  %to = getelementptr i8, ptr addrspace(3) @dynamic, i64 1
  call void @llvm.memmove(ptr addrspace(3) %to, ptr addrspace(3) @also_dynamic, i64 %n, i1 false)
  ret void
}

; A pointer that was loaded may be a copy of the noalias one.
; CHECK-LABEL: @noalias_and_unknown(
; CHECK:       %compare_src_dst =
define void @noalias_and_unknown(ptr noalias %to, ptr %slot, i64 %n) {
  %from = load ptr, ptr %slot
  call void @llvm.memmove(ptr %to, ptr %from, i64 %n, i1 false)
  ret void
}

; CHECK-LABEL: @spaces_behind_casts(
; CHECK-NOT:   compare_src_dst
; CHECK:       load i8, {{.*}} !alias.scope [[SCOPE:![0-9]+]]
; CHECK:       store i8 {{.*}} !noalias [[SCOPE]]
define void @spaces_behind_casts(ptr addrspace(3) %shared, ptr addrspace(1) %from, i64 %n) {
  %to = addrspacecast ptr addrspace(3) %shared to ptr
  call void @llvm.memmove(ptr %to, ptr addrspace(1) %from, i64 %n, i1 false)
  ret void
}

; CHECK-LABEL: @distinct_variables(
; CHECK-NOT:   compare_src_dst
; CHECK:       !alias.scope
define void @distinct_variables() {
  %value = load <64 x i32>, ptr addrspace(1) @first, align 1
  store <64 x i32> %value, ptr addrspace(1) @second, align 1
  ret void
}

; memcpy may be given the same place twice.
; CHECK-LABEL: @maybe_equal(
; CHECK-NOT:   {{compare_src_dst|!noalias}}
; CHECK:       ret void
define void @maybe_equal(ptr %to, ptr %from, i64 %n) {
  call void @llvm.memcpy(ptr %to, ptr %from, i64 %n, i1 false)
  ret void
}

; CHECK-LABEL: @source_may_change(
; CHECK:       [[BUFFER:%[0-9]+]] = alloca [128 x i8]
; CHECK:       getelementptr inbounds i8, ptr %from
; CHECK:       store i8 1, ptr %other
; CHECK:       getelementptr inbounds i8, ptr [[BUFFER]]
define void @source_may_change(ptr %to, ptr %from, ptr %other) {
  %value = load [128 x i8], ptr %from
  store i8 1, ptr %other
  store [128 x i8] %value, ptr %to
  ret void
}

; CHECK-LABEL: @source_cannot_change(
; CHECK-NOT:   alloca
; CHECK:       ret void
define void @source_cannot_change(ptr %to, ptr addrspace(1) %from, ptr addrspace(3) %other) {
  %value = load [128 x i8], ptr addrspace(1) %from
  store i8 1, ptr addrspace(3) %other
  store [128 x i8] %value, ptr %to
  ret void
}
