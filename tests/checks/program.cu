// A program with the fault that its argument names. It ignores CUDA's errors, and returns 0.
#include <cstdio>
#include <cstring>

__global__ void shift(const int *in, int *out) { out[threadIdx.x] = in[threadIdx.x] + 1; }

struct Late {
  int *memory = nullptr;
  ~Late() { cudaFree(memory); }
} late;

int main(int count, char **words) {
  auto has = [&](const char *fault) { return count > 1 && !strcmp(words[1], fault); };
  int *in, *copy, *out;
  cudaMalloc(&late.memory, 4);
  cudaMalloc(&in, 256), cudaMalloc(&copy, 256), cudaMalloc(&out, has("overrun") ? 252 : 256);
  cudaMemset(in, 0, has("unwritten") ? 252 : 256);
  cudaMemcpy(copy, in, 256, cudaMemcpyDeviceToDevice);
  if (has("freed")) cudaFree(copy);
  for (int round = 0; round < 2; round++) shift<<<1, 64>>>(copy, out);
  if (has("race")) shift<<<2, 64>>>(out, out);
  printf("status %d\n", cudaDeviceSynchronize());
  cudaFree(copy), cudaFree(out);
  if (!has("leak")) cudaFree(in);
}
