// A matrix times a vector, one thread to a row.
#include "dialect.h"

KERNEL rows(int n, GLOBAL const float *matrix, GLOBAL const float *vector, GLOBAL float *out) {
  float sum = 0;
  for (int k = 0; k < n; k++) sum += matrix[INDEX(0) * n + k] * vector[k];
  out[INDEX(0)] = sum;
}
