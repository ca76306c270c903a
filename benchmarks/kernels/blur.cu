// A 5x5 weighted mean, with coordinates clamped to the image.
#include "dialect.h"

KERNEL blur(int width, int height, GLOBAL const float *weights, GLOBAL const float *image,
            GLOBAL float *out) {
  int x = INDEX(0), y = INDEX(1);
  if (x >= width || y >= height) return;
  float sum = 0;
  for (int j = -2; j <= 2; j++)
    for (int i = -2; i <= 2; i++) {
      int row = min(max(y + j, 0), height - 1), column = min(max(x + i, 0), width - 1);
      sum += weights[5 * j + i + 12] * image[row * width + column];
    }
  out[y * width + x] = sum;
}
