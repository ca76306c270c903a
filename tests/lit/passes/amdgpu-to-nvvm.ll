; RUN: %softwarp opt --pass convert-to-nvvm %s | FileCheck %s --implicit-check-not=amdg
target triple = "amdgcn-amd-amdhsa"
source_filename = "input"

; CHECK: target triple = "nvptx64-nvidia-cuda"
; CHECK: define ptx_kernel void @kernel(ptr byval([2 x i32]) align 4 %pair, ptr %table)
define amdgpu_kernel void @kernel(ptr addrspace(4) byref([2 x i32]) align 4 %pair, ptr addrspace(4) %table) #0 {
; CHECK: call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %y = call i32 @llvm.amdgcn.workitem.id.y()
; A pointer to shared memory takes four bytes, as it did.
; CHECK: getelementptr { i32, i32 }, ptr %table
; CHECK: [[BITS:%[0-9]+]] = load i32, ptr %slot, align 4
; CHECK: inttoptr i32 [[BITS]] to ptr addrspace(3)
  %slot = getelementptr { i32, ptr addrspace(3) }, ptr addrspace(4) %table, i32 %y, i32 1
  %shared = load ptr addrspace(3), ptr addrspace(4) %slot
; CHECK: atomicrmw add {{.*}} syncscope("block") monotonic
  %old = atomicrmw add ptr addrspace(3) %shared, i32 1 syncscope("workgroup-one-as") monotonic
; CHECK: fence syncscope("device") release
  fence syncscope("agent") release
; CHECK: call void @llvm.nvvm.barrier.cta.sync.all(i32 0)
  call void @llvm.amdgcn.s.barrier()
  ret void
}

; CHECK: "nvvm.maxntid"="64"
attributes #0 = { "amdgpu-flat-work-group-size"="1,64" }
