#include <assert.h>
#include <stdint.h>
#include <stdio.h>

struct Settings {
    char flag;
    double scale;
    short offsets[3];
};

__device__ int counter = 7;
__device__ int unset[4];
__constant__ float weights[3] = {0.5f, 1.5f, 2.5f};
__device__ const float *last_weight = weights + 2;

extern "C" {

__global__ void nothing() {}

__global__ void add(int n, int amount, int *data) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] += amount;
}

__global__ void copy(const unsigned char *from, unsigned char *to) {
    to[threadIdx.x] = from[threadIdx.x];
}

__global__ void scalars(double *out, signed char a, short b, int c, int64_t d, float e, double f) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = f;
}

__global__ void settings(Settings given, double *out) {
    out[threadIdx.x] = given.flag + given.scale * given.offsets[threadIdx.x];
}

__global__ void follow(int **table) { *table[0] = 42; }

__global__ void is_null(int *pointer, int *out) { *out = pointer == nullptr; }

__global__ void __launch_bounds__(64) bounded() {}

__global__ void tiles(int *out) {
    __shared__ int fixed[256];
    extern __shared__ int dynamic[];
    fixed[threadIdx.x] = 1, dynamic[threadIdx.x] = 2;
    __syncthreads();
    out[threadIdx.x] = fixed[31 - threadIdx.x] + dynamic[31 - threadIdx.x];
}

__global__ void variables(float *out) {
    out[0] = counter++, out[1] = unset[3], out[2] = weights[1], out[3] = *last_weight;
}

__global__ void wait_for(volatile int *flag) {
    while (!*flag) {}
}

__global__ void greet(int *count) {
    *count = printf("%s %5d|%-4u|%#x %.2f %lld %c %%\n", "hello", -42, 7u, 255, 2.5f, 1ll << 40, 'z');
}

__global__ void each_greets() { printf("%d\n", blockIdx.x * blockDim.x + threadIdx.x); }

__global__ void insist(int limit) { assert(threadIdx.x < limit); }

__global__ void allocate(int **blocks, size_t size) {
    int *block = blocks[threadIdx.x] = (int *)malloc(size);
    if (block) block[0] = threadIdx.x;
}

__global__ void release(int **blocks, int *out) {
    out[threadIdx.x] = blocks[threadIdx.x][0];
    free(blocks[threadIdx.x]);
}

}

namespace blas {
template <typename T> __global__ void twice(T *data) { data[threadIdx.x] *= 2; }
template __global__ void twice(int *);
template __global__ void twice(float *);
__global__ void negate(int *data) { data[threadIdx.x] *= -1; }
}
