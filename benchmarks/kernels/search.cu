// A binary search for each query.
#include "dialect.h"

KERNEL search(int n, GLOBAL const int *sorted, GLOBAL const int *queries, GLOBAL int *out) {
  int query = queries[INDEX(0)], low = 0, high = n;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < query) low = middle + 1;
    else high = middle;
  }
  out[INDEX(0)] = low;
}
