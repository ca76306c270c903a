// REQUIRES: clang
// The same source as C, and as the AMDGPU bitcode that clang makes of it.
// RUN: %softwarp launch %s sums 'uint32[4]' -D FIRST=1 --grid 2 --block 64 --shared 256 | FileCheck %s
// RUN: %clang --target=amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib -ffreestanding -DFIRST=1 -O0 -g -emit-llvm -c %s -o %t.bc
// RUN: %softwarp launch %t.bc sums 'uint32[4]' --grid 2 --block 64 --shared 256 | FileCheck %s
#include <gpuintrin.h>

extern __gpu_local unsigned numbers[];

// Each warp adds 32 of the numbers from 1 to 128, which the other warp of its block stored.
// CHECK: [1552 528 3600 2576]
__gpu_kernel void sums(unsigned *out) {
  unsigned thread = __gpu_thread_id(0), size = __gpu_num_threads(0);
  unsigned position = __gpu_block_id(0) * size + thread;
  numbers[size - 1 - thread] = position + FIRST;
  __gpu_sync_threads();
  unsigned sum = __gpu_lane_sum_u32(__gpu_lane_mask(), numbers[thread]);
  if (__gpu_lane_id() == 0) out[position / __gpu_num_lanes()] = sum;
}
