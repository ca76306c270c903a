/* Memory accesses that generated code does not make itself, checked lane by lane. */
#include "engine.h"

#include <math.h>
#include <string.h>

enum { XCHG, ADD, SUB, AND, OR, XOR, MAX, MIN, UMAX, UMIN, INC, DEC, FADD, FMIN, FMAX, CMPXCHG };

static Cache *cache_of(Worker *worker, uint32_t site) { return (Cache *)worker - 1 - site; }

/* Find memory of the host that holds a range. Leaves its start and usable size in `found`. */
static bool find(const Worker *worker, uint64_t address, uint64_t size, bool writes, Cache *found) {
  const Job *job = worker->own->job;
  for (int map = 0; map < MAX_MAPS; map++) {
    const Extent *extents = job->maps[map].extents;
    size_t low = 0, high = job->maps[map].count;
    while (low < high) {
      size_t middle = (low + high) / 2;
      if (extents[middle].start <= address) low = middle + 1;
      else high = middle;
    }
    while (low-- && extents[low].reach > address) {
      found->start = extents[low].start;
      found->size = writes ? extents[low].writable : extents[low].readable;
      if (size <= found->size && address - found->start <= found->size - size) return true;
    }
  }
  found->start = worker->parameters;
  found->size = writes ? 0 : job->kernel->parameter_size;
  return size <= found->size && address - found->start <= found->size - size;
}

/* Let the site's inline check pass for the aligned accesses inside `found`. */
static void remember(Cache *cache, Cache found, const Site *site) {
  uint64_t skipped = -found.start & ((1u << site->shift) - 1);
  cache->start = found.start + skipped;
  cache->size = found.size - skipped;
  cache->limit = cache->size < site->span ? 0 : ((cache->size - site->span) >> site->shift) + 1;
}

static uint8_t *local_byte(const Private *own, uint32_t thread, uint32_t offset) {
  uint8_t *words = own->local + thread / LANES * own->kernel->local_stride + thread % LANES * 4;
  return words + offset / 4 * (4 * LANES) + offset % 4;
}

static void copy_local(const Private *own, uint32_t thread, uint32_t offset, uint8_t *bytes,
                       uint32_t size, bool writes) {
  for (uint32_t done = 0, step; done < size; done += step) {
    uint8_t *place = local_byte(own, thread, offset + done);
    step = (offset + done) % 4 == 0 && size - done >= 4 ? 4 : 1;
    if (step == 4) memcpy(writes ? place : bytes + done, writes ? bytes + done : place, 4);
    else if (writes) *place = bytes[done];
    else bytes[done] = *place;
  }
}

static uint32_t space_at(uint64_t address) {
  uint32_t window = (uint32_t)(address >> 32);
  return window == SHARED_WINDOW ? SHARED : window == LOCAL_WINDOW ? LOCAL : GLOBAL;
}

bool read_generic(Worker *worker, uint32_t thread, uint64_t address, uint64_t size, uint8_t *out) {
  Private *own = worker->own;
  uint32_t space = space_at(address), offset = (uint32_t)address;
  Cache found;
  if (space == GLOBAL ? !find(worker, address, size, false, &found)
                      : offset + size > (space == SHARED ? worker->shared_size : own->kernel->local_size))
    return false;
  if (space == LOCAL) copy_local(own, thread, offset, out, (uint32_t)size, false);
  else memcpy(out, space == SHARED ? own->shared + offset : (uint8_t *)address, size);
  return true;
}

/* Atomics */

static double as_float(uint64_t bits, uint32_t size) {
  union { uint64_t bits; float narrow; double wide; } value = {bits};
  return size == 4 ? value.narrow : value.wide;
}

static uint64_t float_bits(double number, uint32_t size) {
  union { uint64_t bits; float narrow; double wide; } value = {0};
  if (size == 4) value.narrow = (float)number;
  else value.wide = number;
  return value.bits;
}

INLINE uint64_t apply(uint32_t operation, uint32_t size, uint64_t old, uint64_t value, uint64_t new) {
  uint32_t spare = 64 - 8 * size;
  bool less = (int64_t)(old << spare) < (int64_t)(value << spare);
  switch (operation) {
  case XCHG: return value;
  case ADD: return old + value;
  case SUB: return old - value;
  case AND: return old & value;
  case OR: return old | value;
  case XOR: return old ^ value;
  case MAX: return less ? value : old;
  case MIN: return less ? old : value;
  case UMAX: return old < value ? value : old;
  case UMIN: return old < value ? old : value;
  case INC: return old >= value ? 0 : old + 1;
  case DEC: return old == 0 || old > value ? value : old - 1;
  case FADD: return float_bits(as_float(old, size) + as_float(value, size), size);
  case FMIN: return float_bits(fmin(as_float(old, size), as_float(value, size)), size);
  case FMAX: return float_bits(fmax(as_float(old, size), as_float(value, size)), size);
  default: return old == value ? new : old;
  }
}

/* Apply the operation for a run of lanes that share one place, with a single exchange. Only
 * one core can see a block's shared and local memory, so that needs no atomic instruction. */
#define DEFINE_UPDATE(name, T)                                                                  \
  static void name(Worker *worker, uint32_t operation, T *place, uint32_t lanes, bool alone) {  \
    T *operands = (T *)worker->data[0].bytes, *news = (T *)worker->data[1].bytes;               \
    T seen[LANES], old = __atomic_load_n(place, __ATOMIC_ACQUIRE), value;                       \
    do {                                                                                        \
      value = old;                                                                              \
      EACH_LANE(lane, lanes) {                                                                  \
        seen[lane] = value;                                                                     \
        value = (T)apply(operation, sizeof(T), value, operands[lane], news[lane]);              \
      }                                                                                         \
      if (alone) *place = value;                                                                \
    } while (!alone && !__atomic_compare_exchange_n(place, &old, value, true, __ATOMIC_SEQ_CST, \
                                                    __ATOMIC_SEQ_CST));                         \
    EACH_LANE(lane, lanes) operands[lane] = seen[lane];                                         \
    worker->own->progressed |= value != old;                                                    \
  }
DEFINE_UPDATE(update8, uint8_t)
DEFINE_UPDATE(update16, uint16_t)
DEFINE_UPDATE(update32, uint32_t)
DEFINE_UPDATE(update64, uint64_t)

static void update128(Worker *worker, uint32_t operation, uint8_t *place, uint32_t lanes) {
  static atomic_flag lock = ATOMIC_FLAG_INIT;
  while (atomic_flag_test_and_set(&lock)) continue;
  EACH_LANE(lane, lanes) {
    uint8_t old[16], *operand = worker->data[0].bytes + 16 * lane;
    memcpy(old, place, 16);
    if (operation == XCHG) memcpy(place, operand, 16);
    else if (!memcmp(old, operand, 16)) memcpy(place, worker->data[1].bytes + 16 * lane, 16);
    memcpy(operand, old, 16);
  }
  atomic_flag_clear(&lock);
}

static void update(Worker *worker, const Site *site, void *place, uint32_t lanes, bool alone) {
  switch (site->size) {
  case 1: update8(worker, site->operation, place, lanes, alone); break;
  case 2: update16(worker, site->operation, place, lanes, alone); break;
  case 4: update32(worker, site->operation, place, lanes, alone); break;
  case 8: update64(worker, site->operation, place, lanes, alone); break;
  default: update128(worker, site->operation, place, lanes);
  }
}

static void update_lanes(Worker *worker, const Site *site, uint32_t mask, uint8_t *const *places) {
  bool alone = site->space == SHARED;
  if (alone && site->size == 4 && site->operation == ADD) {
    uint32_t *operands = worker->data[0].u32;
    EACH_LANE(lane, mask) {
      uint32_t *place = (uint32_t *)places[lane], old = *place;
      *place = old + operands[lane];
      operands[lane] = old;
    }
    return;
  }
  while (mask) {
    uint8_t *place = places[first_lane(mask)];
    uint32_t run = 0;
    for (; mask && places[first_lane(mask)] == place; mask &= mask - 1) run |= mask & -mask;
    uint32_t *operand = &worker->data[0].u32[first_lane(run)];
    if (site->size != 4 || site->operation != ADD || run & (run - 1)) {
      update(worker, site, place, run, alone);
    } else { /* the commonest by far, and one instruction */
      worker->own->progressed |= *operand != 0;
      *operand = __atomic_fetch_add((uint32_t *)place, *operand, __ATOMIC_SEQ_CST);
    }
  }
}

/* Loads and stores. A lane's members move in one piece, so that another core sees no tear. */

INLINE void move_lanes(Row *restrict data, uint32_t mask, uint8_t *const *places, uint32_t size,
                       uint32_t count, bool writes) {
  uint8_t pieces[LANES * ROWS * 16];
  uint8_t *packed = count > 1 ? pieces : data->bytes;
  uint32_t total = size * count;
  if (!writes && mask == ~0u)
#pragma GCC unroll 8
    for (uint32_t lane = 0; lane < LANES; lane++) memcpy(packed + lane * total, places[lane], total);
  else if (!writes) EACH_LANE(lane, mask) memcpy(packed + lane * total, places[lane], total);
  if (count > 1)
    for (uint32_t lane = 0; lane < LANES; lane++)
#pragma GCC unroll 4
      for (uint32_t member = 0; member < count; member++) {
        uint8_t *cell = data[member].bytes + lane * size, *piece = pieces + lane * total + member * size;
        memcpy(writes ? piece : cell, writes ? cell : piece, size);
      }
  if (writes) EACH_LANE(lane, mask) memcpy(places[lane], packed + lane * total, total);
}

INLINE void move(Row *data, const Site *site, uint32_t mask, uint8_t *const *places) {
#define CASE(size, count)                                                       \
  case size * 16 + count:                                                       \
    if (site->kind == STORE) move_lanes(data, mask, places, size, count, true); \
    else move_lanes(data, mask, places, size, count, false);                    \
    break;
  switch (site->size * 16 + site->count) {
    CASE(1, 1) CASE(2, 1) CASE(4, 1) CASE(8, 1) CASE(16, 1)
    CASE(2, 2) CASE(4, 2) CASE(8, 2) CASE(2, 4) CASE(4, 4)
  default: move_lanes(data, mask, places, site->size, site->count, site->kind == STORE);
  }
}

/* Where the lanes of one access go. */
typedef struct {
  uint64_t addresses[LANES];
  uint8_t *places[LANES];
  uint32_t locals; /* the lanes whose place is a copy in `staged` */
  uint8_t staged[LANES][ROWS * 16];
} Targets;

INLINE void expand(const Kernel *kernel, const Site *site, const Addresses *restrict given,
                   uint64_t *restrict addresses) {
  bool narrow = site->space == SHARED || site->space == LOCAL;
  if (site->pattern < 0) {
    if (!narrow) memcpy(addresses, given->wide, sizeof given->wide);
    else for (int lane = 0; lane < LANES; lane++) addresses[lane] = given->narrow[lane];
    return;
  }
  const Pattern *pattern = &kernel->patterns[site->pattern];
  uint64_t width = narrow ? UINT32_MAX : UINT64_MAX;
  for (int lane = 0; lane < LANES; lane++)
    addresses[lane] = (given->wide[pattern->groups[lane]] + (uint64_t)pattern->offsets[lane]) & width;
  for (int wrap = 0; wrap < MAX_WRAPS; wrap++) {
    const uint64_t *rooms = given->wide + MAX_GROUPS * (wrap + 1);
    for (int lane = 0; pattern->steps[wrap] && lane < LANES; lane++)
      if (pattern->distances[wrap][lane] > (uint32_t)rooms[pattern->groups[lane]])
        addresses[lane] = (addresses[lane] + (uint64_t)pattern->steps[wrap]) & width;
  }
}

/* Check each lane by itself, and fault at the first that is wrong. */
static void locate_singly(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask, Targets *to) {
  Private *own = worker->own;
  const Site *site = &own->kernel->sites[number];
  Cache *cache = cache_of(worker, number), found;
  uint32_t size = site->size * site->count, misaligned = (1u << site->shift) - 1;
  EACH_LANE(lane, mask) {
    uint64_t address = to->addresses[lane], offset = (uint32_t)address;
    uint32_t thread = warp * LANES + lane;
    uint32_t space = site->space == GENERIC ? space_at(address) : site->space;
    bool inside;
    if (space == GLOBAL) {
      to->places[lane] = (uint8_t *)address;
      inside = address - cache->start < cache->size && address - cache->start + size <= cache->size;
      if (!inside && (inside = find(worker, address, size, site->kind != LOAD, &found)) &&
          !(address & misaligned))
        remember(cache, found, site);
    } else if (space == SHARED) {
      to->places[lane] = own->shared + offset;
      /* Compilers widen the last few elements into one vector load. */
      bool widened = site->kind == LOAD && site->count > 1 && offset < worker->shared_size;
      inside = widened || offset + size <= worker->shared_size;
    } else {
      to->places[lane] = to->staged[lane];
      inside = offset + size <= own->kernel->local_size;
      if (inside) copy_local(own, thread, (uint32_t)offset, to->staged[lane], size, false);
      to->locals |= 1u << lane;
    }
    if (!inside || address & misaligned)
      fail(worker, inside ? MISALIGNED : ILLEGAL, number, thread, address);
  }
}

/* First try all lanes at once: in shared or local memory, or in the memory that the site last hit. */
INLINE void locate(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask,
                   const Addresses *given, Targets *restrict to) {
  const Site *site = &worker->own->kernel->sites[number];
  const Cache *cache = cache_of(worker, number);
  const Private *own = worker->own;
  bool shared = site->space == SHARED, local = site->space == LOCAL;
  uint64_t start = shared ? 0 : cache->start, size = shared ? worker->shared_size : cache->size;
  if (local && site->size * site->count <= 4 && site->size * site->count <= 1 << site->shift)
    size = own->kernel->local_size; /* within one word, so it needs no staging */
  uint64_t base = shared ? (uintptr_t)worker->own->shared : 0, last = size - site->size * site->count;
  uint64_t misaligned = (1u << site->shift) - 1, wrong = (uint64_t)((int64_t)last >> 63);
  expand(worker->own->kernel, site, given, to->addresses);
  for (uint64_t lane = 0; lane < LANES; lane++) {
    uint64_t address = to->addresses[lane], offset = address - start;
    uint64_t problems = (offset | (last - offset)) >> 63 | (address & misaligned);
    wrong |= problems & -((uint64_t)mask >> lane & 1);
    to->places[lane] = (uint8_t *)(base + address);
  }
  if (local)
    for (uint32_t lane = 0; lane < LANES; lane++)
      to->places[lane] = local_byte(own, warp * LANES, (uint32_t)to->addresses[lane]) + 4 * lane;
  to->locals = 0;
  if (wrong) locate_singly(worker, number, warp, mask, to);
}

FOR_EACH_CPU static void access_lanes(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask) {
  const Site *site = &worker->own->kernel->sites[number];
  Targets to;
  locate(worker, number, warp, mask, &worker->address, &to);
  if (site->kind == ATOMIC) update_lanes(worker, site, mask, to.places);
  else if (site->operation) return; /* only a check */
  else move(worker->data, site, mask, to.places);
  if (site->kind != LOAD)
    EACH_LANE(lane, to.locals)
      copy_local(worker->own, warp * LANES + lane, (uint32_t)to.addresses[lane], to.staged[lane],
                 site->size * site->count, true);
}

int64_t access_memory(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask) {
  access_lanes(worker, number, warp, mask);
  return 0;
}

/* The load is the site `number`, and the store the next, with its addresses in the first row. */
FOR_EACH_CPU static void copy_lanes(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask) {
  const Site *site = &worker->own->kernel->sites[number];
  uint32_t total = site->size * site->count;
  Targets from, to;
  locate(worker, number, warp, mask, &worker->address, &from);
  locate(worker, number + 1, warp, mask, (Addresses *)worker->data, &to);
  if (total == 16) { /* all are read before any is written, as they would be in registers */
    uint8_t pieces[LANES][16];
    EACH_LANE(lane, mask) memcpy(pieces[lane], from.places[lane], 16);
    EACH_LANE(lane, mask) memcpy(to.places[lane], pieces[lane], 16);
  } else {
    EACH_LANE(lane, mask) memcpy(from.staged[lane], from.places[lane], total);
    EACH_LANE(lane, mask) memcpy(to.places[lane], from.staged[lane], total);
  }
}

int64_t copy_memory(Worker *worker, uint32_t number, uint32_t warp, uint32_t mask) {
  copy_lanes(worker, number, warp, mask);
  return 0;
}
