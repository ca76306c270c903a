// Cases for the checks `memory`, `init` and `sync`, written as those in races.cu are.
#define CASE(name, blocks, threads, kind) extern "C" __global__ void name(int *data, int *flag)
#define T threadIdx.x

// memory

CASE(into_next_shared_variable, 1, 32, illegal-address) {
  __shared__ int first[32], second[32];
  second[T] = 0;
  __syncthreads();
  first[T + 1 + flag[0]] = T;  // here
  __syncthreads();
  data[T] = first[1] + second[T];
}

__device__ __noinline__ int pick(const int *values, int index) { return values[index]; }

CASE(either_shared_variable, 1, 32, silent) {
  __shared__ int first[32], second[32];
  first[T] = second[T] = T;
  data[T] = pick(T & 1 ? first : second, T);
}

CASE(before_dynamic_shared, 1, 32, illegal-address) {
  __shared__ int fixed[32];
  extern __shared__ int dynamic[];
  fixed[T] = T;
  __syncthreads();
  data[T] = fixed[0] + dynamic[flag[0] - 1];  // here
}

__constant__ int table[3] = {1, 2, 3};

CASE(past_constant, 1, 4, illegal-address) {
  data[T] = table[T];  // here
}

__device__ __noinline__ int in_own_frame(int index) {
  int values[4];
  for (int n = 0; n < 4; n++) values[(n + index) & 3] = n;
  return values[index];  // here
}

CASE(into_callers_frame, 1, 1, illegal-address) {
  int values[16];
  for (int n = 0; n < 16; n++) values[(n + flag[1]) & 15] = n;
  data[0] = in_own_frame(flag[0] - 6) + values[flag[1]];
}

CASE(heap_block, 1, 4, silent) {
  int *block = (int *)malloc(12);
  block[flag[0] + 2] = T;
  data[T] = block[flag[1] + 2];
  free(block);
}

CASE(past_heap_block, 1, 1, illegal-address) {
  volatile int *block = (int *)malloc(16);
  block[4] = 1;  // here
  free((void *)block);
}

CASE(freed_heap_block, 1, 1, illegal-address) {
  volatile int *block = (int *)malloc(16);
  free((void *)block);
  block[0] = 1;  // here
}

// init

CASE(unwritten_local, 1, 32, uninitialized) {
  int values[8];
  for (int n = 0; n < 7; n++) values[n + flag[0]] = n;
  data[T] = values[T % 8] + 1;  // here
}

CASE(unwritten_in_second_block, 2, 32, uninitialized) {
  __shared__ int tile[32];
  if (blockIdx.x == 0) tile[T] = T;
  __syncthreads();
  int value = tile[31 - T];  // here
  if (value > 3) data[32 * blockIdx.x + T] = 1;
}

CASE(unwritten_heap_block, 1, 1, uninitialized) {
  volatile int *block = (int *)malloc(8);
  block[0] = 1;
  data[0] = block[1];  // here
  free((void *)block);
}

CASE(unwritten_counter, 1, 32, uninitialized) {
  __shared__ int count;
  data[T] = atomicAdd(&count, 1);  // here
}

CASE(unwritten_through_shuffles, 1, 32, uninitialized) {
  __shared__ int sums[32];
  if (T < 8) sums[T] = T;
  __syncthreads();
  int sum = sums[T];  // here
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (T == 0) data[0] = sum;  // here
}

CASE(unwritten_but_dropped, 1, 32, silent) {
  __shared__ volatile int tile[32], moved[32];
  if (T < 8) tile[T] = T;
  moved[31 - T] = tile[T];
  __syncthreads();
  int value = moved[31 - T];
  for (int step = 4; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  data[T] = T == 0 ? value : 0;
}

struct __align__(16) Padded {
  int key;
  char tag;
};

CASE(struct_with_padding, 1, 32, silent) {
  __shared__ Padded items[32];
  items[T].key = T, items[T].tag = 1;
  __syncthreads();
  ((int4 *)data)[T] = ((int4 *)items)[31 - T];
}

// sync

CASE(two_barriers, 1, 64, divergent-barrier) {
  if (T < 32) {
    data[T] = 1;
    __syncthreads();  // here
    flag[T] = 2;
  } else {
    asm volatile("bar.sync 0; // apart" ::: "memory");  // here
  }
}

CASE(unequal_rounds, 1, 64, divergent-barrier) {
  for (int round = 0; round < 1 + T / 48 + flag[0]; round++) {
    __syncthreads();  // here
    data[T] += round;
  }
  __syncthreads();  // here
}

CASE(barrier_that_is_not_aligned, 1, 64, silent) {
  if (T & 1) asm volatile("barrier.sync 0; // odd" ::: "memory");
  else asm volatile("barrier.sync 0; // even" ::: "memory");
}

CASE(outside_own_mask, 1, 32, divergent-barrier) {
  data[T] = __ballot_sync(0xffff, T & 1);  // here
}

CASE(masks_differ, 1, 32, divergent-barrier) {
  data[T] = __any_sync(T < 16 ? 0xffff : ~0u, T & 1);  // here
}

CASE(member_never_comes, 1, 32, divergent-barrier) {
  if (T < 16) data[T] = __ballot_sync(~0u, T & 1);  // here
  __syncthreads();  // here
}

CASE(shuffles_from_absent_lane, 1, 32, divergent-barrier) {
  if (T < 16) data[T] = __shfl_down_sync(0xffff, T, 4);  // here
}

CASE(drops_absent_lane, 1, 20, silent) {
  int next = __shfl_down_sync(~0u, T, 4);
  data[T] = T + 4 < blockDim.x ? next : 0;
}
