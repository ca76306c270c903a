extern "C" {

__global__ void sample(cudaTextureObject_t texture, const float2 *at, float *out) {
    out[threadIdx.x] = tex2D<float>(texture, at[threadIdx.x].x, at[threadIdx.x].y);
}

__global__ void sample_each(const cudaTextureObject_t *textures, float4 *out) {
    if (threadIdx.x % 3) out[threadIdx.x] = tex1DLayered<float4>(textures[threadIdx.x % 2], 1, 1);
}

__global__ void paint(cudaSurfaceObject_t surface, int x, int y) {
    surf2Dwrite(-1.f, surface, 4 * x, y);
}
}
