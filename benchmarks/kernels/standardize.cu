// Each block scales a row to mean 0 and variance 1.
#include "dialect.h"

KERNEL standardize(int width, GLOBAL const float *data, GLOBAL float *out) {
  __shared__ float sums[128], squares[128];
  int me = THREAD(0), start = BLOCK(0) * width;
  float sum = 0, square = 0;
  for (int i = me; i < width; i += 128) sum += data[start + i], square += data[start + i] * data[start + i];
  sums[me] = sum, squares[me] = square;
  __syncthreads();
  for (int step = THREADS(0) / 2; step; step /= 2) {
    if (me < step) sums[me] += sums[me + step], squares[me] += squares[me + step];
    __syncthreads();
  }
  float mean = sums[0] / width, scale = 1 / sqrt(squares[0] / width - mean * mean);
  for (int i = me; i < width; i += 128) out[start + i] = (data[start + i] - mean) * scale;
}
