// Lets one source compile as CUDA C++ and as OpenCL C.
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define GLOBAL __global
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD(axis) ((int)get_local_id(axis))
#define BLOCK(axis) ((int)get_group_id(axis))
#define THREADS(axis) ((int)get_local_size(axis))
#define BLOCKS(axis) ((int)get_num_groups(axis))
#define atomicAdd atomic_add
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define THREAD(axis) ((int)(axis ? threadIdx.y : threadIdx.x))
#define BLOCK(axis) ((int)(axis ? blockIdx.y : blockIdx.x))
#define THREADS(axis) ((int)(axis ? blockDim.y : blockDim.x))
#define BLOCKS(axis) ((int)(axis ? gridDim.y : gridDim.x))
#endif
#define INDEX(axis) (BLOCK(axis) * THREADS(axis) + THREAD(axis))
