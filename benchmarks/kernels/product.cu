// A matrix product straight from global memory, one thread to an element.
#include "dialect.h"

KERNEL product(int n, GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *out) {
  int column = INDEX(0), row = INDEX(1);
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  out[row * n + column] = sum;
}
