// Each block sorts 256 keys in shared memory.
#include "dialect.h"

KERNEL bitonic(GLOBAL const int *keys, GLOBAL int *out) {
  __shared__ int tile[256];
  int me = THREAD(0);
  tile[me] = keys[INDEX(0)];
  __syncthreads();
  for (int size = 2; size <= 256; size *= 2)
    for (int step = size / 2; step; step /= 2) {
      int partner = me ^ step;
      if (partner > me) {
        int mine = tile[me], theirs = tile[partner];
        if ((mine > theirs) == !(me & size)) tile[me] = theirs, tile[partner] = mine;
      }
      __syncthreads();
    }
  out[INDEX(0)] = tile[me];
}
