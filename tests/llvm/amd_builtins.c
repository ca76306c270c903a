// AMD's builtins. Each thread writes its results to a row of `out`.
#define KERNEL __attribute__((amdgpu_kernel))
#define AMD(name) __builtin_amdgcn_##name
#define AXES(name) AMD(name##_x)(), AMD(name##_y)(), AMD(name##_z)()
#define STORE(type, row, ...) \
  type values[] = {__VA_ARGS__}; \
  __builtin_memcpy(out + (row) * (sizeof values / sizeof *values), values, sizeof values)

KERNEL void launch(unsigned *out) {
  if (AMD(workitem_id_x)() == 4 && AMD(workitem_id_y)() == 2 && AMD(workitem_id_z)() == 1 &&
      AMD(workgroup_id_x)() == 1 && AMD(workgroup_id_y)() == 2 && AMD(workgroup_id_z)() == 3) {
    STORE(unsigned, 0, AXES(workgroup_size), AXES(grid_size));
  }
}

// Only the lanes from 3 up take part.
KERNEL void wave(long *out) {
  unsigned lane = AMD(mbcnt_hi)(~0u, AMD(mbcnt_lo)(~0u, 0)), x = 100 + lane;
  if (lane < 3) return;
  STORE(long, lane,
        AMD(read_exec)(),
        AMD(ballot_w32)(lane % 5 == 0),
        AMD(uicmp)(lane, 30, 35),
        AMD(mbcnt_lo)(0xF0F0F0F0, 7),
        AMD(readfirstlane)(x),
        AMD(readlane)(x, 9),
        AMD(ds_bpermute)((lane + 1) * 4, x),
        AMD(ds_swizzle)(x, 0x041F),
        AMD(ds_swizzle)(x, 0x801B),
        AMD(wave_reduce_max_u32)(x, 0));
}

KERNEL void rows(int *out) {
  int lane = AMD(workitem_id_x)();
  STORE(int, lane,
        AMD(update_dpp)(-1, lane, 0x103, 0xF, 0xF, 0),
        AMD(update_dpp)(-1, lane, 0x112, 0xF, 0xF, 1),
        AMD(update_dpp)(-1, lane, 0x121, 0x2, 0x5, 0),
        AMD(mov_dpp)(lane, 0x141, 0xF, 0xF, 0),
        AMD(mov_dpp)(lane, 0x155, 0xF, 0xF, 0),
        AMD(permlanex16)(-1, lane, 0x76543210, 0xFEDCBA98, 0, 0),
        AMD(permlane16)(-1, lane, 0x89ABCDEF, 0x01234567, 0, 0));
}

KERNEL void math(float *out) {
  float x = 0.1f + AMD(workitem_id_x)();
  STORE(float, AMD(workitem_id_x)(),
        AMD(rcpf)(x), AMD(rsqf)(x), AMD(sqrtf)(x), AMD(logf)(x), AMD(exp2f)(x), AMD(sinf)(x / 8),
        AMD(fmed3f)(x, 5, 2), __builtin_expf(x), __builtin_logf(x));
}

typedef __attribute__((address_space(3))) int Shared;
typedef __attribute__((address_space(0))) int Flat;
struct Link { Shared *to; int add; };
[[clang::loader_uninitialized]] Shared cells[32];

// The struct has eight bytes, because the pointer has four.
KERNEL void pointers(volatile struct Link *links) {
  unsigned thread = AMD(workitem_id_x)();
  cells[thread] = thread;
  links[thread].to = &cells[31 - thread];
  AMD(s_barrier)();
  links[thread].add += *links[thread].to + 100 * AMD(is_shared)((Flat *)links[thread].to);
}
