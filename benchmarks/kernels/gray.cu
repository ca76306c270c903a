// Packed RGB bytes to brightness.
#include "dialect.h"

KERNEL gray(int n, GLOBAL const unsigned char *rgb, GLOBAL unsigned char *out) {
  int i = INDEX(0);
  if (i < n) out[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}
