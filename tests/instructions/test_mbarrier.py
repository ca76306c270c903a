"""Each thread steps a barrier of its own through its phases. A listing shares one in a block."""

from instructions.cases import Case
from instructions.harness import suite
from instructions.operands import one_of
from instructions.scratch import ROWS, scratch

COUNT = one_of("count", 32, (1, 2, 3, 4))
LARGE = one_of("large", 32, (5, 1000, 2**20 - 1))


def case(code, outputs, inputs, model, generic=False):
    space = "" if generic else ".shared::cta"
    code = f"{code} mbarrier.invalSPACE.b64 [a];".replace("SPACE", space)
    code = f"{scratch('shared', generic)} .reg .b64 s, t; {code}"
    return Case(code, outputs, inputs, model, rows=ROWS)


def arrivals(generic):
    code = (
        "mbarrier.initSPACE.b64 [a], %3; mbarrier.test_wait.paritySPACE.b64 %0, [a], 1;"
        " mbarrier.arriveSPACE.b64 s, [a]; mbarrier.test_waitSPACE.b64 %1, [a], s;"
        " mbarrier.test_wait.parity.acquire.ctaSPACE.b64 %2, [a], 0;"
    )
    return case(code, "pred pred pred", [COUNT], lambda count: (1, count == 1, count == 1), generic)


CASES = [
    arrivals(generic=False),
    arrivals(generic=True),
    case(
        "mbarrier.initSPACE.b64 [a], %2; mbarrier.arrive.noCompleteSPACE.b64 s, [a], %3;"
        " mbarrier.pending_count.b64 %0, s; mbarrier.test_waitSPACE.b64 %1, [a], s;",
        "u32 pred",
        [LARGE, COUNT],
        lambda expected, count: (expected, False),
    ),
    case(  # the count starts again in the second phase, less those who dropped out
        "mbarrier.initSPACE.b64 [a], 3; mbarrier.arrive_dropSPACE.b64 _, [a];"
        " mbarrier.arrive.release.ctaSPACE.b64 s, [a], 2; mbarrier.try_waitSPACE.b64 %0, [a], s;"
        " mbarrier.arriveSPACE.b64 t, [a], %2; mbarrier.test_waitSPACE.b64 %1, [a], t;",
        "pred pred",
        [one_of("one or two", 32, (1, 2))],
        lambda count: (True, count == 2),
    ),
    case(
        "mbarrier.initSPACE.b64 [a], 1; mbarrier.arrive.expect_txSPACE.b64 s, [a], 4;"
        " mbarrier.test_waitSPACE.b64 %0, [a], s; mbarrier.complete_txSPACE.b64 [a], %2;"
        " mbarrier.try_wait.paritySPACE.b64 %1, [a], 0;",
        "pred pred",
        [COUNT],
        lambda done: (False, done == 4),
    ),
    case(  # transactions may complete before they are expected
        "mbarrier.initSPACE.b64 [a], 1; mbarrier.complete_tx.relaxed.ctaSPACE.b64 [a], 3;"
        " mbarrier.expect_txSPACE.b64 [a], %1; mbarrier.arriveSPACE.b64 s, [a];"
        " mbarrier.try_waitSPACE.b64 %0, [a], s, 100;",
        "pred",
        [COUNT],
        lambda expected: expected == 3,
    ),
    case(
        "mbarrier.initSPACE.b64 [a], 1; cp.async.mbarrier.arriveSPACE.b64 [a];"
        " mbarrier.test_wait.paritySPACE.b64 %0, [a], 0;"
        " cp.async.mbarrier.arrive.noincSPACE.b64 [a];"
        " poll: mbarrier.test_wait.paritySPACE.b64 %1, [a], 0; @!%1 bra poll;",
        "pred pred",
        "pred",
        lambda _: (False, True),
    ),
]
TestForms = suite("mbarrier", CASES)
