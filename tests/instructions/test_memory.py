"""Loads, stores and copies in every state space, with the hints and fences around them."""

import re

from instructions.cases import Case
from instructions.harness import suite
from instructions.operands import KINDS, one_of
from instructions.scratch import ROWS, joined, registers, scratch, space_of

FILL = 0x0123456789ABCDEF_F0E1D2C3B4A59687
STORE_FILL = f"st.v2.u64 [g], {{{FILL % 2**64}, {FILL >> 64}}};"


def case(code, outputs, inputs, model, **options):
    return Case(code, outputs, inputs, model, rows=ROWS, **options)


def filled(space, generic=False):
    """`a` points at 16 known bytes, and `g` is their generic address."""
    code = f"{scratch(space)} .reg .b64 g; cvta.{space}.u64 g, a; {STORE_FILL}"
    return code + " mov.b64 a, g;" * generic


def store_and_load(store, load=None, space="global"):
    """Store at the end of the 16 bytes, read them all back, and load what was stored."""
    load = load or store
    count = int(match[1]) if (match := re.search(r"v(\d)", store)) else 1
    type = store.rpartition(".")[2]
    bits = int(type[1:])
    offset = 16 - count * bits // 8
    register = "b32" if bits == 8 else f"b{bits}"  # bytes also test the wider registers
    named = space_of("." + store)
    code = (
        f"{filled(named or space, generic=not named)}"
        f" st.{store} [a+{offset}], {registers(2 + count, count)}; ld.v2.u64 {{%0, %1}}, [g];"
        f" ld.{load} {registers(2, count)}, [a+{offset}];"
    )

    def model(*values):
        memory = FILL % (1 << 8 * offset) | joined(values, bits) << 8 * offset
        return memory, memory >> 64, *map(KINDS[type].wrap, values)

    return case(code, "b64 b64" + f" {register}" * count, f"{register} " * count, model)


FORMS = {
    "global": "u8 s8 u16 b16 u32 s32 u64 f32 f64 v2.u16 v2.b16 v2.u32 v2.b32 v2.f32"
    " v4.s8 v4.u16 v4.b16 v4.b32 v4.f32",
    "shared": "u16 u32 b32 f32 v2.b32 v2.u32 v4.b32 v4.u32 v4.f32",
    "shared::cta": "b32",
    "local": "u32 u64 b64 f64 v2.b32",
    "volatile.global": "u32 f32",
    "volatile.shared": "u32",
}
ACCESSES = [store_and_load(f"{s}.{form}") for s, forms in FORMS.items() for form in forms.split()]
ACCESSES += [
    store_and_load("u8", space="shared"),
    store_and_load("u16", space="local"),
    store_and_load("u32"),
    store_and_load("u64", space="shared"),
    store_and_load("f32", space="local"),
    store_and_load("relaxed.gpu.v2.u32"),
    store_and_load("release.gpu.u32", "acquire.gpu.u32"),
    store_and_load("release.cta.shared.f64", "acquire.cluster.shared.f64"),
    store_and_load("relaxed.sys.global.s8"),
    store_and_load("mmio.relaxed.sys.global.u32"),
    store_and_load("weak.global.wt.u32", "global.cv.u32"),
    store_and_load("global.L1::no_allocate.u32", "global.L1::evict_last.L2::128B.u32"),
]

# The bytes 1, 2, 3... with the high bit set, which no thread writes.
DATA = bytes(range(0x81, 0xA1))
TABLE = f"table[32] = {{{', '.join(map(str, DATA))}}};"
HALF = one_of("half", 64, (0, 16))


def data(offset, size):
    return int.from_bytes(DATA[offset : offset + size], "little")


def read_only(spelling, outputs, space="global"):
    count, size = len(outputs.split()), KINDS[outputs.split()[0]].bits // 8
    code = (
        f".{space} .align 16 .b8 {TABLE} .reg .b64 a; mov.u64 a, table; add.u64 a, a, %{count};"
        f" {spelling} {registers(0, count)}, [a];"
    )

    def model(offset):
        values = [data(offset + index * size, size) for index in range(count)]
        return values if count > 1 else values[0]

    return case(code, outputs, [HALF], model)


def wide(modifiers_of_store, modifiers_of_load):
    code = (
        f"{filled('global')} .reg .b128 q; mov.b128 q, {{%3, %4}};"
        f" st.{modifiers_of_store}.b128 [a], q; ld.global.u64 %2, [a+8];"
        f" ld.{modifiers_of_load}.b128 q, [a]; mov.b128 {{%0, %1}}, q;"
    )
    return case(code, "b64 b64 b64", "b64 b64", lambda low, high: (low, high, high))


ACCESSES += [
    read_only("ld.global.nc.u32", "u32"),
    read_only("ld.global.nc.u64", "u64"),
    read_only("ld.global.nc.v2.u64", "u64 u64"),
    read_only("ld.global.nc.v2.f64", "b64 b64"),
    read_only("ld.global.cs.nc.L2::64B.u16", "u16"),
    read_only("ld.const.f32", "b32", "const"),
    read_only("ld.const.v2.u16", "u16 u16", "const"),
    case(
        f".global .align 4 .b8 {TABLE} ldu.global.u32 %0, [table+4];",
        "u32",
        "pred",
        lambda _: data(4, 4),
    ),
    wide("global", "global"),
    wide("release.gpu.global", "acquire.gpu.global"),
    case(
        f"{filled('local')} ld.local.s16 %0, [a]; ld.local.u16 %1, [a]; ld.local.s32 %2, [a];",
        "b64 b32 b64",
        "pred",
        lambda _: (0x9687 - 2**16, 0x9687, 0xB4A59687 - 2**32),
    ),
    case(
        f"{filled('global')} mov.b32 %0, 1; @%2 st.global.u32 [a], %3; @!%2 ld.global.u32 %0, [a];"
        " ld.global.u32 %1, [a];",
        "b32 b32",
        "pred b32",
        lambda p, value: (1, value) if p else (FILL, FILL),
    ),
    case(  # a guard that is false keeps a wild address from being used
        ".reg .pred never; setp.eq.u32 never, %row, -1; mov.b32 %0, 3; @never ld.u32 %0, [%1];",
        "b32",
        "b64",
        lambda _: 3,
    ),
]


def copy(modifiers, size, limit=None, wait="cp.async.wait_all;", extra=""):
    """`limit` is the kind of the operand that cuts the copy short."""
    inputs = [HALF, limit] if limit else [HALF]
    code = (
        f"{filled('shared')} .global .align 16 .b8 {TABLE} .reg .b64 s, policy;"
        " createpolicy.fractional.L2::evict_last.b64 policy, 0.5;"
        f" mov.u64 s, table; add.u64 s, s, %2; cp.async.{modifiers} [a], [s], {size}"
        f"{', %3' if limit else ''}{extra}; {wait} ld.shared.v2.u64 {{%0, %1}}, [a];"
    )

    def model(offset, cut=size):
        copied = (0 if cut else size) if limit == "pred" else cut
        memory = FILL >> 8 * size << 8 * size | data(offset, copied)
        return memory, memory >> 64

    return case(code, "b64 b64", inputs, model)


COPIES = [
    copy("ca.shared.global", 4),
    copy("ca.shared::cta.global.L2::128B", 8, wait="cp.async.commit_group; cp.async.wait_group 0;"),
    copy("cg.shared.global", 16),
    copy("cg.shared.global", 16, one_of("up to 16", 32, range(17))),
    copy("ca.shared.global", 4, one_of("up to 4", 32, range(5))),
    copy("ca.shared.global", 8, "pred"),
    copy("cg.shared.global.L2::cache_hint", 16, extra=", policy"),
    copy("cg.shared.global.L2::cache_hint", 16, "pred", extra=", policy"),
]

BETWEEN_STORE_AND_LOAD = (
    "membar.cta; membar.gl; membar.sys; fence.sc.gpu; fence.acq_rel.cta; fence.cluster;"
    " fence.acquire.sys; fence.release.gpu; fence.mbarrier_init.release.cluster;",
    "fence.proxy.alias; membar.proxy.alias; fence.proxy.async; fence.proxy.async.shared::cta;",
    "prefetch.global.L1 [a]; prefetch.L2 [g]; prefetch.global.L2::evict_last [a];"
    " prefetchu.L1 [g];",
    "nanosleep.u32 20; pmevent 1; pmevent.mask 3; griddepcontrol.wait;"
    " griddepcontrol.launch_dependents;",
    ".global .align 128 .b8 line[128]; applypriority.global.L2::evict_normal [line], 128;"
    " discard.global.L2 [line], 128;",
    ".reg .b64 policy; createpolicy.range.global.L2::evict_first.b64 policy, [a], 16, 16;"
    " createpolicy.cvt.L2.b64 policy, policy;"
    " st.global.L2::cache_hint.u32 [a], %1, policy; ld.global.L2::cache_hint.u32 %0, [a], policy;",
)
HINTS = [
    case(
        f"{filled('global')} st.global.u32 [a], %1; {code} ld.global.u32 %0, [a];",
        "u32",
        "u32",
        lambda value: value,
    )
    for code in BETWEEN_STORE_AND_LOAD
]

CASES = ACCESSES + COPIES + HINTS
TestForms = suite("memory", CASES)
