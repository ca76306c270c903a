/* libcudart.so.12 also has the functions that CUDA 13 dropped or renamed. */
#define MODULE "softwarp.abi.cudart.version12"
#include "cudart.h"

E(cudaEventElapsedTime_v2) E(cudaGetDeviceProperties_v2) E(cudaGraphAddDependencies_v2)
E(cudaGraphAddNode_v2) E(cudaGraphGetEdges_v2) E(cudaGraphNodeGetDependencies_v2)
E(cudaGraphNodeGetDependentNodes_v2) E(cudaGraphRemoveDependencies_v2)
E(cudaLaunchCooperativeKernelMultiDevice) E(cudaMemAdvise_v2) S(cudaMemPrefetchAsync_v2)
E(cudaSetDoubleForDevice) E(cudaSetDoubleForHost) S(cudaSignalExternalSemaphoresAsync_v2)
S(cudaStreamGetCaptureInfo_v2) S(cudaStreamGetCaptureInfo_v3)
S(cudaStreamUpdateCaptureDependencies_v2) E(cudaThreadExit) E(cudaThreadGetCacheConfig)
E(cudaThreadGetLimit) E(cudaThreadSetCacheConfig) E(cudaThreadSetLimit) E(cudaThreadSynchronize)
S(cudaWaitExternalSemaphoresAsync_v2)
