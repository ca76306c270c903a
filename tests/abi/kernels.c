// Portable kernels, written against <gpuintrin.h>.
#include <gpuintrin.h>

extern __gpu_local unsigned dynamic[];
[[clang::loader_uninitialized]] static __gpu_local unsigned fixed[64];

[[gnu::visibility("default")]] unsigned digits;

[[gnu::constructor(300)]] static void second(void) { digits = digits * 10 + 2; }
[[gnu::constructor(200)]] static void first(void) { *(volatile unsigned *)&digits = 1; }
[[gnu::constructor]] static void last(void) { digits = digits * 10 + 3; }

static unsigned *farewell;
[[gnu::destructor]] static void leave(void) {
    if (farewell) *farewell = 99;
}

static unsigned thread(void) { return __gpu_thread_id(0); }
static unsigned group(void) { return __gpu_block_id(0); }

__gpu_kernel void no_arguments(void) {}

__gpu_kernel void spin(volatile unsigned *flag) {
    while (!*flag) {}
}

__gpu_kernel void constructed(unsigned *out) { out[0] = digits; }

__gpu_kernel void remember(unsigned *out) { farewell = out; }

__gpu_kernel void own_slot(unsigned *out) {
    volatile __gpu_local unsigned *slot = &dynamic[thread()];
    *slot = 3 * thread();
    out[group() * 64 + thread()] = *slot + group();
}

static void reduce(__gpu_local unsigned *tile, unsigned *out) {
    tile[thread()] = thread() + group();
    for (unsigned half = 32; half; half /= 2) {
        __gpu_sync_threads();
        if (thread() < half) tile[thread()] += tile[thread() + half];
    }
    if (thread() == 0) out[group()] = tile[0];
}

__gpu_kernel void dynamic_sum(unsigned *out) { reduce(dynamic, out); }
__gpu_kernel void static_sum(unsigned *out) { reduce(fixed, out); }

__gpu_kernel void add(char amount, unsigned *data, short count) {
    if (thread() < count) data[thread()] += amount;
}
