// The test should be `i < n`. A GPU would hide the mistake in the allocation's padding.
extern "C" __global__ void clear(int n, float *data) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) data[i] = 0;
}
