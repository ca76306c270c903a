// A matrix product in 64x64 tiles, with 4x4 sums in each thread's registers.
#include "dialect.h"

KERNEL blocked(int n, GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *out) {
  __shared__ float left[64][16], right[16][64];
  int x = THREAD(0) % 16, y = THREAD(0) / 16, top = 64 * BLOCK(1), side = 64 * BLOCK(0);
  float sums[4][4] = {{0}};
  for (int start = 0; start < n; start += 16) {
    for (int i = 0; i < 4; i++) {
      left[y + 16 * i][x] = a[(top + y + 16 * i) * n + start + x];
      right[y][x + 16 * i] = b[(start + y) * n + side + x + 16 * i];
    }
    __syncthreads();
    for (int k = 0; k < 16; k++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += left[y + 16 * i][k] * right[k][x + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++) out[(top + y + 16 * i) * n + side + x + 16 * j] = sums[i][j];
}
