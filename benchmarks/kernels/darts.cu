// Random points in a square, counted when they hit its circle.
#include "dialect.h"

KERNEL darts(int throws, GLOBAL int *out) {
  unsigned state = INDEX(0) * 2654435761u + 1;
  int hits = 0;
  for (int i = 0; i < throws; i++) {
    state ^= state << 13, state ^= state >> 17, state ^= state << 5;
    unsigned x = state & 0x7fff, y = state >> 17;
    hits += x * x + y * y < 1u << 30;
  }
  out[INDEX(0)] = hits;
}
