// The other half of main.cu when they are compiled separately. Its `step` is another variable.
static __device__ int step = 2;

__device__ int twice(int x) { return step * x; }

__global__ void unused() { step++; }
