// On each device in turn, adds 1 to a managed variable, doubles it, and prints it.
#include <cstdio>

#ifdef __CUDACC_RDC__
__device__ int twice(int);
#else
__device__ int twice(int x) { return 2 * x; }
#endif

__managed__ int answer = 20;
static __device__ int step = 1;
static __global__ void advance() { answer = twice(answer + step); }

int main() {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    for (int device = 0; device < count && !status; device++) {
        cudaSetDevice(device);
        advance<<<1, 1>>>();
        if ((status = cudaGetLastError()) || (status = cudaDeviceSynchronize())) break;
        printf("%d\n", answer);
    }
    if (status) puts(cudaGetErrorName(status));
    return status != cudaSuccess;
}
