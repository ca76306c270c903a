// Counts the edges at each vertex, with atomics in global memory.
#include "dialect.h"

KERNEL degrees(GLOBAL const int *ends, GLOBAL int *out) { atomicAdd(&out[ends[INDEX(0)]], 1); }
