// The nearest of 32 centres to each point in 8 dimensions.
#include "dialect.h"

KERNEL nearest(GLOBAL const float *points, GLOBAL const float *centres, GLOBAL int *out) {
  float point[8], least = INFINITY;
  int best = 0;
  for (int d = 0; d < 8; d++) point[d] = points[8 * INDEX(0) + d];
  for (int centre = 0; centre < 32; centre++) {
    float distance = 0;
    for (int d = 0; d < 8; d++) {
      float gap = point[d] - centres[8 * centre + d];
      distance += gap * gap;
    }
    if (distance < least) least = distance, best = centre;
  }
  out[INDEX(0)] = best;
}
