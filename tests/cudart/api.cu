// Prints what the runtime API answers, one topic a run. api.txt holds the answers that
// NVIDIA's reference calls for. To compare them with a real GPU's:
//   nvcc -arch=sm_80 -cudart=shared api.cu -o api && for t in $(./api); do ./api $t; done
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <thread>

#define SHOW(...) printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(__VA_ARGS__))
#define VALUE(...) printf("%s = %g\n", #__VA_ARGS__, double(__VA_ARGS__))
#define DO(...) if (cudaError_t e = __VA_ARGS__) printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(e))

const auto ToDevice = cudaMemcpyHostToDevice, ToHost = cudaMemcpyDeviceToHost;
const auto Any = cudaMemcpyDefault;

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int factor = 5;
__managed__ int counter = 40;

struct Pair { char small; double large; };

extern "C" __global__ void add(int *data, int amount) { data[threadIdx.x] += amount; }
__global__ void scale() { table[threadIdx.x] *= factor; atomicAdd(&counter, 1); }
__global__ void unpack(char first, Pair pair, int *out) { *out = first + pair.small * pair.large; }
__global__ void __launch_bounds__(64) bounded(int *out) {
    __shared__ int fixed[100];
    extern __shared__ int extra[];
    fixed[threadIdx.x] = extra[threadIdx.x] = threadIdx.x;
    __syncthreads();
    *out = fixed[1] + extra[2];
}
__global__ void rotate(int *data) {
    int next = data[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    data[blockIdx.x] = next;
}
__global__ void fail(int *data, int how) {
    assert(how != 1);
    if (how == 2) __trap();
    *data = 1;
}
__global__ void sample(cudaTextureObject_t texture, float *out) { *out = tex2D<float>(texture, 1, 1.5f); }
__global__ void fetch(cudaTextureObject_t texture, int *out) { *out = tex1Dfetch<int>(texture, 2); }
__global__ void paint(cudaSurfaceObject_t surface) { surf2Dwrite(99.f, surface, 4, 1); }

int *numbers() {
    int *data, values[] = {10, 20, 30, 40};
    DO(cudaMalloc(&data, sizeof values));
    DO(cudaMemcpy(data, values, sizeof values, ToDevice));
    return data;
}

template <class T> void dump(const T *data, int count = 4) {
    T values[64];
    DO(cudaMemcpy(values, data, count * sizeof(T), Any));
    for (int i = 0; i < count; i++) printf("%g%c", double(values[i]), i + 1 < count ? ' ' : '\n');
}

void devices() {
    int value;
    size_t size;
    cudaDeviceProp properties;
    SHOW(cudaSetDevice(99));
    SHOW(cudaPeekAtLastError());
    std::thread([] { SHOW(cudaPeekAtLastError()); }).join();
    SHOW(cudaGetDevice(&value));
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaGetDeviceCount(nullptr));
    SHOW(cudaGetDeviceProperties(&properties, 99));
    DO(cudaGetDeviceProperties(&properties, 0));
    VALUE(properties.warpSize);
    VALUE(properties.maxGridSize[1]);
    VALUE(properties.sharedMemPerBlock);
    VALUE(properties.maxTexture2DLayered[2]);
    VALUE(properties.maxSurface3D[1]);
    VALUE(properties.reservedSharedMemPerBlock);
    VALUE(properties.memoryPoolsSupported);
    SHOW(cudaChooseDevice(&value, &properties));
    SHOW(cudaDeviceGetAttribute(&value, cudaDeviceAttr(999), 0));
    SHOW(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
    DO(cudaGetDeviceFlags((unsigned *)&value));
    VALUE(value);
    DO(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 16 << 20));
    DO(cudaDeviceGetLimit(&size, cudaLimitMallocHeapSize));
    VALUE(size);
    SHOW(cudaDeviceEnablePeerAccess(0, 0));
    for (int code : {0, 2, 9, 13, 98, 209, 700, 1234})
        printf("%s: %s\n", cudaGetErrorName(cudaError_t(code)), cudaGetErrorString(cudaError_t(code)));
}

void describe(const void *pointer) {
    cudaPointerAttributes found;
    DO(cudaPointerGetAttributes(&found, pointer));
    printf("type %d, device %d, %d %d\n", found.type, found.device, found.devicePointer == pointer,
           found.hostPointer == pointer);
}

void memory() {
    int *data = numbers(), *other, *pinned, *managed, host[64] = {1, 2, 3, 4, 5, 6, 7, 8};
    SHOW(cudaMalloc(&other, 0));
    VALUE(other == nullptr);
    SHOW(cudaMalloc(&other, size_t(1) << 50));
    SHOW(cudaMalloc((void **)nullptr, 4));
    SHOW(cudaMallocManaged(&managed, 0));
    SHOW(cudaFree(nullptr));
    SHOW(cudaFree(host));
    SHOW(cudaMemcpy(data, host, 4, cudaMemcpyKind(9)));
    SHOW(cudaMemcpy(data, host, 17, ToDevice));
    SHOW(cudaMemcpy(host, host + 1, 4, ToDevice));
    SHOW(cudaMemcpy(nullptr, nullptr, 0, ToDevice));
    SHOW(cudaMemcpy2D(data, 4, host, 8, 8, 2, ToDevice));
    SHOW(cudaMemset(host, 0, 4));
    DO(cudaMemset(data, 0x101, 4));
    DO(cudaMemcpy2D(data + 1, 8, host, 12, 4, 2, ToDevice));
    dump(data);
    DO(cudaMallocHost(&pinned, 16));
    DO(cudaMallocManaged(&managed, 16));
    for (int *pointer : {data + 1, pinned, managed, host}) describe(pointer);
    DO(cudaMemAdvise(managed, 16, cudaMemAdviseSetReadMostly, {cudaMemLocationTypeDevice, 0}));
    DO(cudaMemPrefetchAsync(managed, 16, {cudaMemLocationTypeDevice, 0}, 0));
    DO(cudaHostRegister(host, sizeof host, cudaHostRegisterMapped));
    DO(cudaHostGetDevicePointer(&other, host, 0));
    add<<<1, 2>>>(other, 100);
    DO(cudaDeviceSynchronize());
    DO(cudaHostUnregister(host));
    dump(host);
    cudaMemcpy3DParms copy = {};
    DO(cudaMalloc3D(&copy.srcPtr, make_cudaExtent(3, 2, 2)));
    DO(cudaMemset3D(copy.srcPtr, 1, make_cudaExtent(3, 2, 2)));
    DO(cudaMemset3D(copy.srcPtr, 7, make_cudaExtent(2, 1, 2)));
    char box[8];
    copy.dstPtr = make_cudaPitchedPtr(box, 2, 2, 2);
    copy.srcPos.x = 1, copy.extent = make_cudaExtent(2, 2, 2), copy.kind = ToHost;
    DO(cudaMemcpy3D(&copy));
    dump(box, 8);
    DO(cudaMallocAsync(&other, 16, 0));
    DO(cudaMemcpyAsync(other, data, 16, cudaMemcpyDeviceToDevice));
    dump(other);
    DO(cudaFreeAsync(other, 0));
    SHOW(cudaFreeHost(pinned));
    SHOW(cudaFree(data));
    SHOW(cudaFree(data));
}

void symbols() {
    int value = 3, *address;
    size_t size;
    VALUE(counter++);
    DO(cudaMemcpyToSymbol(factor, &value, 4));
    DO(cudaMemcpyToSymbolAsync(table, &value, 4, 12));
    scale<<<1, 4>>>();
    DO(cudaMemcpyFromSymbol(&value, table, 4, 4));
    VALUE(value);
    VALUE(counter);
    DO(cudaGetSymbolAddress((void **)&address, table));
    dump(address);
    DO(cudaGetSymbolSize(&size, table));
    VALUE(size);
    SHOW(cudaMemcpyFromSymbol(&value, counter, 4));
    VALUE(value);
    describe(&counter);
    SHOW(cudaMemcpyToSymbol(table, &value, 4, 16));
    SHOW(cudaMemcpyToSymbol(table, &value, 4, 0, ToHost));
    SHOW(cudaMemcpyToSymbol(value, &value, 4));
    SHOW(cudaFree(address));
    DO(cudaDeviceReset());
    DO(cudaMemcpyFromSymbol(&value, table, 4, 4));
    VALUE(value);
}

#define LAUNCH(...) __VA_ARGS__; printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(cudaGetLastError()))

void launches() {
    int *data = numbers(), amount = 1, blocks, threads;
    void *arguments[] = {&data, &amount};
    LAUNCH(add<<<0, 1>>>(data, 1));
    LAUNCH(add<<<1, 1025>>>(data, 1));
    LAUNCH(add<<<1, dim3(32, 32, 2)>>>(data, 1));
    LAUNCH(add<<<dim3(1, 65536), 1>>>(data, 1));
    LAUNCH(bounded<<<1, 65, 512>>>(data));
    LAUNCH(bounded<<<1, 64, 60000>>>(data));
    DO(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    LAUNCH(bounded<<<1, 64, 60000>>>(data));
    LAUNCH(unpack<<<1, 1>>>(1, {2, 3.5}, data + 1));
    SHOW(cudaLaunchKernel((void *)add, 1, 4, arguments));
    SHOW(cudaLaunchKernel((void *)numbers, 1, 4, arguments));
    SHOW(cudaLaunchKernel((void *)nullptr, 1, 4, arguments));
    cudaLaunchConfig_t configuration = {1, 3};
    SHOW(cudaLaunchKernelEx(&configuration, add, data, 100));
    SHOW(cudaLaunchCooperativeKernel((void *)rotate, 4, 1, arguments));
    SHOW(cudaLaunchCooperativeKernel((void *)rotate, 1 << 20, 1, arguments));
    cudaKernel_t kernel;
    DO(cudaGetKernel(&kernel, add));
    SHOW(cudaLaunchKernel((void *)kernel, 1, 1, arguments));
    dump(data);
    cudaFuncAttributes found;
    DO(cudaFuncGetAttributes(&found, bounded));
    VALUE(found.sharedSizeBytes);
    VALUE(found.maxThreadsPerBlock);
    VALUE(found.maxDynamicSharedSizeBytes);
    SHOW(cudaFuncGetAttributes(&found, numbers));
    DO(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 512, 0));
    VALUE(blocks);
    DO(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
    VALUE(threads);
    const char *name;
    DO(cudaFuncGetName(&name, add));
    puts(name);
}

void say(void *text) { puts((const char *)text); }

void streams() {
    int *data = numbers();
    float milliseconds;
    cudaStream_t first, second;
    cudaEvent_t start, end;
    DO(cudaStreamCreate(&first));
    DO(cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, -1));
    DO(cudaEventCreate(&start));
    DO(cudaEventCreateWithFlags(&end, cudaEventBlockingSync));
    SHOW(cudaEventElapsedTime(&milliseconds, start, end));
    cudaGetLastError();
    static volatile bool released;
    DO(cudaEventRecord(start, first));
    add<<<1, 4, 0, first>>>(data, 1);
    DO(cudaLaunchHostFunc(first, [](void *) { while (!released) {} }, nullptr));
    SHOW(cudaStreamQuery(first));
    SHOW(cudaGetLastError());
    released = true;
    DO(cudaEventRecord(end, first));
    DO(cudaStreamWaitEvent(second, end));
    add<<<1, 2, 0, second>>>(data, 1);
    DO(cudaLaunchHostFunc(second, say, (void *)"in a host function"));
    DO(cudaStreamAddCallback(second, [](cudaStream_t, cudaError_t e, void *) { SHOW(e); }, 0, 0));
    DO(cudaStreamSynchronize(second));
    SHOW(cudaEventElapsedTime(&milliseconds, start, end));
    std::thread([=] {
        add<<<1, 1, 0, cudaStreamPerThread>>>(data, 1);
        DO(cudaStreamSynchronize(cudaStreamPerThread));
    }).join();
    dump(data);
    SHOW(cudaStreamDestroy(first));
    SHOW(cudaEventDestroy(start));
}

void graphs() {
    int *data = numbers(), amount = 1, host[4] = {};
    void *arguments[] = {&data, &amount};
    size_t count;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    DO(cudaStreamCreate(&stream));
    DO(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    DO(cudaMemsetAsync(data, 0, 4, stream));
    add<<<1, 4, 0, stream>>>(data, 5);
    DO(cudaStreamEndCapture(stream, &graph));
    cudaGraphNode_t from, captured, launch, copy, symbol, general, call;
    DO(cudaGraphGetEdges(graph, &from, &captured, nullptr, &(count = 1)));
    cudaKernelNodeParams kernel;
    DO(cudaGraphKernelNodeGetParams(captured, &kernel));
    VALUE(kernel.func == add);
    VALUE(*(int *)kernel.kernelParams[1]);
    kernel = {(void *)add, 1, 2, 0, arguments};
    DO(cudaGraphAddKernelNode(&launch, graph, &captured, 1, &kernel));
    cudaGraphNodeParams any = {cudaGraphNodeTypeKernel};
    any.kernel.func = (void *)add, any.kernel.kernelParams = arguments;
    any.kernel.gridDim = any.kernel.blockDim = dim3(1);
    DO(cudaGraphAddNode(&general, graph, &launch, nullptr, 1, &any));
    DO(cudaGraphAddMemcpyNodeToSymbol(&symbol, graph, &general, 1, table, data, 8, 4, Any));
    cudaMemcpy3DParms box = {};
    box.srcPtr = make_cudaPitchedPtr(data, 16, 4, 1), box.dstPtr = make_cudaPitchedPtr(host, 16, 4, 1);
    box.extent = make_cudaExtent(16, 1, 1), box.kind = ToHost;
    DO(cudaGraphAddMemcpyNode(&copy, graph, &symbol, 1, &box));
    DO(cudaGraphMemcpyNodeGetParams(copy, &(box = {})));
    VALUE(box.dstPtr.ptr == host && box.extent.width == 16);
    cudaHostNodeParams function = {say, (void *)"in a host node"};
    DO(cudaGraphAddHostNode(&call, graph, &copy, 1, &function));
    DO(cudaGraphGetNodes(graph, nullptr, &count));
    VALUE(count);
    DO(cudaGraphInstantiate(&instance, graph));
    DO(cudaGraphLaunch(instance, stream));
    DO(cudaStreamSynchronize(stream));
    dump(host);
    amount = 100;
    DO(cudaGraphExecKernelNodeSetParams(instance, launch, &kernel));
    DO(cudaGraphExecMemcpyNodeSetParamsToSymbol(instance, symbol, table, data, 8, 8, Any));
    DO(cudaGraphLaunch(instance, stream));
    DO(cudaMemcpyFromSymbol(host, table, 16));
    dump(host);
    cudaGraphExecUpdateResultInfo update;
    SHOW(cudaGraphExecUpdate(instance, graph, &update));
    SHOW(cudaGraphExecDestroy(instance));
    DO(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    DO(cudaMallocAsync(&data, 16, stream));
    DO(cudaStreamEndCapture(stream, &graph));
    DO(cudaGraphInstantiate(&instance, graph));
    DO(cudaGraphLaunch(instance, stream));
    DO(cudaFreeAsync(data, stream));
    DO(cudaGraphCreate(&graph, 0));
    SHOW(cudaGraphAddMemFreeNode(&call, graph, nullptr, 0, data));
    DO(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaMalloc(&data, 4));
    SHOW(cudaStreamEndCapture(stream, &graph));
}

void textures() {
    float texels[] = {1, 2, 3, 4, 5, 6}, *out = (float *)numbers();
    cudaArray_t array, other;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>(), odd = {8, 8, 8, 0}, found;
    SHOW(cudaMallocArray(&array, &odd, 3, 2));
    SHOW(cudaMallocArray(&array, &format, 0, 2));
    SHOW(cudaMallocArray(&array, &format, 1 << 20, 2));
    SHOW(cudaMalloc3DArray(&array, &format, make_cudaExtent(4, 4, 5), cudaArrayCubemap));
    DO(cudaMallocArray(&array, &format, 3, 2, cudaArraySurfaceLoadStore));
    DO(cudaMallocArray(&other, &format, 3, 2));
    cudaExtent extent;
    unsigned flags;
    DO(cudaArrayGetInfo(&found, &extent, &flags, array));
    printf("%d %d %d, %zu %zu %zu, %u\n", found.x, found.y, found.f, extent.width, extent.height,
           extent.depth, flags);
    SHOW(cudaMemcpy2DToArray(array, 4, 0, texels, 12, 12, 2, ToDevice));
    DO(cudaMemcpyToArray(array, 0, 0, texels, sizeof texels, ToDevice));
    cudaResourceDesc resource = {cudaResourceTypeArray}, again;
    resource.res.array.array = array;
    cudaTextureDesc sampler = {}, same;
    sampler.filterMode = cudaFilterModeLinear;
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    DO(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    DO(cudaCreateSurfaceObject(&surface, &resource));
    sample<<<1, 1>>>(texture, out);
    paint<<<1, 1>>>(surface);
    sample<<<1, 1>>>(texture, out + 1);
    dump(out, 2);
    DO(cudaGetTextureObjectResourceDesc(&again, texture));
    DO(cudaGetTextureObjectTextureDesc(&same, texture));
    VALUE(again.res.array.array == array && same.filterMode == cudaFilterModeLinear);
    cudaMemcpy3DParms copy = {};
    copy.srcArray = array, copy.dstArray = other, copy.kind = Any;
    copy.srcPos.x = 1, copy.extent = make_cudaExtent(2, 2, 1);
    DO(cudaMemcpy3D(&copy));
    DO(cudaMemcpy2DFromArray(texels, 8, other, 0, 0, 8, 2, ToHost));
    dump(texels);
    SHOW(cudaDestroyTextureObject(texture));
    SHOW(cudaDestroyTextureObject(0));
    SHOW(cudaDestroySurfaceObject(surface));
    sampler.readMode = cudaReadModeNormalizedFloat;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    resource.res.array.array = other;
    SHOW(cudaCreateSurfaceObject(&surface, &resource));
    SHOW(cudaFreeArray(array));
    SHOW(cudaFreeArray(nullptr));
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {numbers(), cudaCreateChannelDesc<int>(), 16};
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    sampler.readMode = cudaReadModeElementType;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
    DO(cudaCreateTextureObject(&texture, &resource, &(sampler = {}), nullptr));
    fetch<<<1, 1>>>(texture, (int *)out);
    dump((int *)out, 1);
    resource.res.linear.devPtr = numbers() + 1, resource.res.linear.sizeInBytes = 8;
    SHOW(cudaCreateTextureObject(&texture, &resource, &sampler, nullptr));
}

void fault(int *data, int how) {
    LAUNCH(fail<<<1, 1>>>(data, how));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaMalloc(&data, 4));
}

const struct { const char *name; void (*run)(); } topics[] = {
    {"devices", devices}, {"memory", memory}, {"symbols", symbols}, {"launches", launches},
    {"streams", streams}, {"graphs", graphs}, {"textures", textures},
    {"illegal-address", [] { fault(nullptr, 0); }},
    {"misaligned-address", [] { fault((int *)((char *)numbers() + 1), 0); }},
    {"assert", [] { fault(nullptr, 1); }},
    {"trap", [] { fault(nullptr, 2); }},
};

int main(int count, char **words) {
    for (auto &topic : topics) {
        if (count == 1) puts(topic.name);
        else if (!strcmp(words[1], topic.name)) printf("== %s\n", topic.name), topic.run();
    }
}
