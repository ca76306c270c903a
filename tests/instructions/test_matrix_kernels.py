"""Matrix instructions in whole kernels: reuse of operands, control flow, faults and refusals."""

import random

import numpy as np
import pytest

import softwarp

HEADER = ".version 8.5\n.target sm_90\n.address_size 64\n"
MMA = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"


def kernel(tmp_path, body, **options):
    """The body has the address `data`, and 1 KiB of shared memory called `tiles`."""
    path = tmp_path / "matrices.ptx"
    path.write_text(
        f"""{HEADER}.visible .entry k(.param .u64 pointer) {{
        .shared .align 16 .b8 tiles[1024];
        .reg .b32 r<32>, i<4>, thread, lane, row; .reg .b64 data, own; .reg .pred p;
        ld.param.u64 data, [pointer]; mov.u32 thread, %tid.x; mov.u32 lane, %laneid;
        {body}
        }}"""
    )
    return softwarp.load(path, **options).kernel("k")


def group(number, count=4):
    return "{" + ", ".join(f"r{4 * number + i}" for i in range(count)) + "}"


class RandomProgram:
    """Any of 8 groups of 4 registers is a factor, a sum or a destination, as integers allow."""

    def __init__(self, seed):
        self.rng, self.labels = random.Random(seed), 0

    def block(self, length, depth=0):
        """PTX, and a function that does the same to one warp's registers."""
        parts = [self.statement(depth) for _ in range(length)]

        def run(*state):
            for _, step in parts:
                step(*state)

        return "\n".join(text for text, _ in parts), run

    def statement(self, depth):
        kinds = [self.product] * 12 + [self.load, self.load, self.increment, self.wait]
        return self.rng.choice(kinds + [self.loop, self.branch] * (depth < 2))(depth)

    def product(self, _):
        a, b, c = self.rng.choices(range(8), k=3)
        d = self.rng.choice((c, self.rng.randrange(8)))

        def run(registers, *_):
            left = registers[a].view(np.int8).reshape(2, 2, 8, 16).transpose(1, 2, 0, 3)
            right = registers[b, :2].view(np.int8).reshape(2, 8, 16).transpose(0, 2, 1)
            sums = left.reshape(16, 32).astype(np.int32) @ right.reshape(32, 8)
            registers[d] = registers[c] + sums.reshape(2, 32, 2).transpose(0, 2, 1).reshape(4, 32)

        return f"{MMA} {group(d)}, {group(a)}, {group(b, 2)}, {group(c)};", run

    def load(self, _):
        d, first = self.rng.randrange(8), self.rng.randrange(32)

        def run(registers, shared, _):
            registers[d] = shared[4 * first :][:128].reshape(4, 32)

        return f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {group(d)}, [row + {16 * first}];", run

    def increment(self, _):
        number = self.rng.randrange(32)

        def run(registers, *_):
            registers[divmod(number, 4)][:5] += 1

        return f"setp.lt.u32 p, lane, 5; @p add.u32 r{number}, r{number}, 1;", run

    def wait(self, depth):
        """A barrier, or lanes that meet from two branches and are scattered afterwards."""
        if depth == 0 and self.rng.random() < 0.7:
            return "bar.sync 0;", lambda *_: None
        other, done = self.label(), self.label()
        text = f"setp.lt.u32 p, lane, 9; @p bra {other}; bar.warp.sync -1; bra {done};"
        return f"{text} {other}: bar.warp.sync -1; {done}:", lambda *_: None

    def loop(self, depth):
        top, (body, once), i = self.label(), self.block(4, depth + 1), f"i{depth}"

        def run(*state):
            for _ in range(3):
                once(*state)

        again = f"add.u32 {i}, {i}, 1; setp.lt.u32 p, {i}, 3; @p bra {top};"
        return f"mov.u32 {i}, 0; {top}:\n{body}\n{again}", run

    def branch(self, depth):
        done, (body, taken) = self.label(), self.block(3, depth + 1)

        def run(registers, shared, warp):
            if warp == 0:
                taken(registers, shared, warp)

        return f"setp.ge.u32 p, thread, 32; @p bra {done};\n{body}\n{done}:", run

    def label(self):
        self.labels += 1
        return f"L{self.labels}"


def check_program(tmp_path, text, run, **options):
    body = [
        "mad.wide.u32 own, thread, 4, data;",
        *(f"ld.global.b32 r{i}, [own + {256 * i}];" for i in range(32)),
        "mov.u32 i3, tiles; mad.lo.u32 row, thread, 4, i3;",
        *(f"st.shared.b32 [row + {256 * i}], r{i};" for i in range(4)),
        "mad.lo.u32 row, lane, 16, i3; bar.sync 0;",
        text,
        *(f"st.global.b32 [own + {256 * i}], r{i};" for i in range(32)),
    ]
    data = np.random.default_rng(0).integers(-(2**31), 2**31, (8, 4, 2, 32), np.int32)
    wanted = data.transpose(2, 0, 1, 3).copy()
    for warp, registers in enumerate(wanted):
        run(registers, data[0].ravel(), warp)
    kernel(tmp_path, "\n".join(body), **options).launch(data, grid=1, block=64)
    np.testing.assert_array_equal(data.transpose(2, 0, 1, 3), wanted)


@pytest.mark.parametrize("seed", range(6))
def test_operands_are_reused_across_branches_loops_and_waits(tmp_path, seed):
    check_program(tmp_path, *RandomProgram(seed).block(24))


def test_a_long_run_of_products_reuses_its_scratch_memory(tmp_path):
    program = RandomProgram(0)
    program.statement = program.product
    check_program(tmp_path, *program.block(120))


@pytest.mark.software_only
def test_checks_change_no_result(tmp_path):
    check_program(tmp_path, *RandomProgram(6).block(24), checks=("memory", "race", "init", "sync"))


@pytest.mark.parametrize(("order", "step"), [("row", 128), ("col", 2)])
def test_fragments_of_larger_matrices_in_global_memory(tmp_path, order, step):
    """C[:16, :16] = A[:16, :48] @ B[:48, :16], with all three in rows or columns of 64."""
    a, b, c = ("{" + ", ".join(f"r{8 * n + i}" for i in range(8)) + "}" for n in range(3))
    body = f"""
        {" ".join(f"mov.b32 r{16 + i}, 0;" for i in range(8))}
        mov.u64 own, data; mov.u32 i0, 0; mov.u32 row, 64;
    STEP:
        mad.wide.u32 own, i0, 2, data;
        wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {a}, [own], row;
        mad.wide.u32 own, i0, {step}, data;
        wmma.load.b.sync.aligned.{order}.m16n16k16.global.f16 {b}, [own + 8192], row;
        wmma.mma.sync.aligned.row.{order}.m16n16k16.f32.f32 {c}, {a}, {b}, {c};
        add.u32 i0, i0, 16; setp.lt.u32 p, i0, 48; @p bra STEP;
        wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [data + 16384], {c}, row;
    """
    halves = np.zeros((4, 64, 64), np.float16)
    halves[:2] = np.random.default_rng(0).integers(-9, 10, (2, 64, 64))
    data = softwarp.to_device(halves)
    kernel(tmp_path, body).launch(data, grid=1, block=32)
    wanted = np.zeros((64, 64), np.float32)
    right = halves[1] if order == "row" else halves[1].T
    wanted[:16, :16] = halves[0, :16, :48].astype(np.float32) @ right[:48, :16]
    np.testing.assert_array_equal(data.numpy()[2:].view(np.float32).reshape(64, 64), wanted)


@pytest.mark.software_only
@pytest.mark.parametrize("checks", [(), ("memory",)])
@pytest.mark.parametrize(
    ("instruction", "offset", "kind"),
    [
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0, r1}, [row]", 1024, "illegal-address"),
        ("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {r0, r1}, [row]", -16, "illegal-address"),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0, r1}, [row]", 8, "misaligned-address"),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [row], {r0, r1}", 1024, "illegal-address"),
        ("stmatrix.sync.aligned.m8n8.x2.shared.b16 [row], {r0, r1}", 4, "misaligned-address"),
    ],
)
def test_a_bad_row_faults_in_the_lane_that_gave_it(tmp_path, instruction, offset, kind, checks):
    body = "mov.u32 row, tiles; setp.eq.u32 p, lane, 11;"
    body += f" @p add.u32 row, row, {offset};\n{instruction};"
    with pytest.raises(softwarp.KernelError) as caught:
        kernel(tmp_path, body, checks=checks).launch(np.zeros(1), grid=1, block=32)
    assert caught.value.kind == kind
    assert "matrices.ptx:9" in str(caught.value)
    assert "thread (11,0,0)" in str(caught.value)


@pytest.mark.software_only
def test_ldmatrix_faults_on_a_generic_address_outside_shared_memory(tmp_path):
    body = "ldmatrix.sync.aligned.m8n8.x1.b16 {r0}, [data];"
    with pytest.raises(softwarp.KernelError) as caught:
        kernel(tmp_path, body).launch(np.zeros(64), grid=1, block=32)
    assert caught.value.kind == "illegal-address"


@pytest.mark.software_only
@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (f"{MMA} {group(0)}, {group(1, 2)}, {group(2, 2)}, {group(0)}", "4 elements"),
        (
            f"mma.sp{MMA[3:]} {group(0)}, {group(1, 2)}, {group(2, 2)}, {group(0)}, r0, 2",
            "selector must be below 2",
        ),
        ("wmma.load.a.sync.aligned.col.m8n8k32.s4 {r0}, [data]", "A must be .row"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r0, r1}, [row]", "not supported"),
    ],
)
def test_a_wrong_form_is_refused(tmp_path, instruction, message):
    with pytest.raises(softwarp.CompileError, match=message):
        kernel(tmp_path, f"{instruction};").launch(np.zeros(64), grid=1, block=32)
