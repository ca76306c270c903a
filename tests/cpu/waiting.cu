// Kernels whose threads wait for one another, and calls that cannot be inlined.
#define KERNEL extern "C" __global__ void

// Threads take turns in falling order, so each must let the later lanes and warps run.
KERNEL relay(int *order) {
  __shared__ volatile int turn;
  if (threadIdx.x == 0) turn = blockDim.x - 1;
  __syncthreads();
  while (turn != threadIdx.x) {}
  order[atomicAdd(order + blockDim.x, 1)] = threadIdx.x;
  __threadfence_block();
  turn = threadIdx.x - 1;
}

// A barrier of the whole grid, written by hand. It needs more blocks at once than there are cores.
KERNEL all_blocks_meet(int *arrived, int *seen) {
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < gridDim.x) {}
  }
  __syncthreads();
  seen[blockIdx.x * blockDim.x + threadIdx.x] = *(volatile int *)arrived;
}

KERNEL locked_sum(int *lock, volatile int *sum) {
  for (bool done = false; !done;)
    if (atomicExch(lock, 1) == 0) {
      __threadfence();
      *sum += threadIdx.x;
      __threadfence();
      atomicExch(lock, 0);
      done = true;
    }
}

// The first warp fills a buffer and the second drains it, through two named barriers.
KERNEL producer_and_consumer(int *out) {
  __shared__ int buffer[32];
  int lane = threadIdx.x % 32, sum = 0;
  for (int round = 1; round <= 5; round++)
    if (threadIdx.x < 32) {
      if (round > 1) asm volatile("bar.sync 2, 64;" ::: "memory");
      buffer[31 - lane] = round * lane;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      sum += buffer[lane];
      if (round < 5) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  out[threadIdx.x] = sum;
}

// Each quarter of a warp reduces on its own, a different number of times.
KERNEL quarters(int *out) {
  int quarter = threadIdx.x % 32 / 8, value = threadIdx.x;
  for (int i = 0; i <= quarter; i++) value = __reduce_add_sync(0xffu << 8 * quarter, value);
  __syncwarp();
  out[threadIdx.x] = value + __shfl_xor_sync(~0u, value, 8);
}

__device__ __noinline__ int tree_sum(volatile int *tile, int width) {
  if (width == 0) return tile[0];
  if (threadIdx.x < width) tile[threadIdx.x] += tile[threadIdx.x + width];
  __syncthreads();
  return tree_sum(tile, width / 2) * 2 - tile[0];
}

KERNEL barrier_in_recursion(int *out) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tree_sum(tile, blockDim.x / 2);
}

__device__ __noinline__ double pong(int n, double weight);
__device__ __noinline__ double ping(int n, double weight) {
  volatile char scratch[3] = {1, 2, 3};
  return n ? scratch[n % 3] + weight * pong(n - 1, weight / 2) + scratch[0] : 1;
}
__device__ __noinline__ double pong(int n, double weight) {
  return n ? ping(n - 1, weight) - ping(n / 2, 3) : weight;
}

KERNEL mutual_recursion(double *out) { out[threadIdx.x] = ping(threadIdx.x % 11, threadIdx.x); }

// All lanes contend for one word, and leave the loop one by one.
KERNEL retries(int *product, int *masks) {
  int seen = *product, expected;
  do {
    expected = seen;
    seen = atomicCAS(product, expected, 3 * expected + 1);
  } while (seen != expected);
  masks[threadIdx.x] = __activemask();
}
