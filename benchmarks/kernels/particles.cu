// One time step of an array of structures, in a grid-stride loop.
#include "dialect.h"

KERNEL particles(int n, float step, GLOBAL const float4 *places, GLOBAL const float4 *speeds,
                 GLOBAL float4 *out) {
  for (int i = INDEX(0); i < n; i += BLOCKS(0) * THREADS(0)) {
    float4 place = places[i], speed = speeds[i];
    place.x += step * speed.x, place.y += step * speed.y, place.z += step * speed.z;
    out[i] = place;
  }
}
