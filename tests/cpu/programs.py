"""Random kernels, as flat lists of steps that can be printed as PTX or interpreted.

A step is a tuple of a name and its operands. A register is a string, and a constant an int.
No program races: a thread writes only its own places, and barriers fence each exchange.
"""

import random
from dataclasses import dataclass, field

VARIABLES = ["a", "b", "c", "d", "e"]
VARYING_INPUTS = ["x", "y", "thread", "lane", "warp"]
UNIFORM_INPUTS = ["block", "seed", "near_wrap"]
OPERATORS = ["add", "add", "add", "sub", "mul", "and", "or", "xor", "shl", "shr", "sar", "min"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"]
CONSTANTS = [0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 31, 32, 33, 64, 100, 255, 2**31 - 9, 2**32 - 20]
TABLE_SIZE = 1 << 17  # words; loads index it from the middle
INDEX_TYPES = ["u8", "s8", "u16", "s16", "u32", "s32", "clamped", "clamped"]
CLAMP = 70
LOCAL_WORDS = 4

# Where a program may wait: "uniform" puts both kinds only where all live threads pass together.
STYLES = ["none", "uniform", "barriers", "shuffles"]


@dataclass
class Generator:
    rng: random.Random
    style: str
    steps: list = field(default_factory=list)
    names: int = 0
    landings: list = field(default_factory=list)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, *step):
        self.steps.append(step)

    def compute(self, name, *operands):
        self.emit(name, result := self.fresh("t"), *operands)
        return result

    def expression(self, depth=2, uniform=False):
        rng = self.rng
        if depth == 0 or rng.random() < 0.25:
            leaves = UNIFORM_INPUTS + ([] if uniform else VARYING_INPUTS + VARIABLES)
            return rng.choice(leaves)
        left = self.expression(depth - 1, uniform)
        if rng.random() < 0.2:
            return self.compute("load", left, rng.choice(INDEX_TYPES))
        operator = rng.choice(OPERATORS)
        if operator in ("shl", "shr", "sar"):
            return self.compute(operator, left, rng.choice([1, 2, 3, 4, 5, 6, 31]))
        right = rng.choice(CONSTANTS) if rng.random() < 0.6 else self.expression(depth - 1, uniform)
        return self.compute(operator, left, right)

    def jump_if(self, label, uniform=False):
        left = self.expression(uniform=uniform)
        if self.rng.random() < 0.5:
            left = self.compute("and", left, self.rng.choice([1, 3, 7, 63]))
        self.emit(
            "branch", self.rng.choice(COMPARISONS), left, self.rng.choice(CONSTANTS[:14]), label
        )

    def block(self, depth, together, loop=None):
        for _ in range(self.rng.randint(1, 4 if depth < 3 else 2)):
            self.statement(depth, together, loop)

    def statement(self, depth, together, loop):
        rng, variable = self.rng, self.rng.choice(VARIABLES)
        kinds = ["assign"] * 4 + ["record", "local", "leave"] + ["if", "if", "loop"] * (depth < 3)
        if self.style != "uniform":
            kinds += ["goto", "landing"]
        if self.style == "barriers" or (self.style == "uniform" and together):
            kinds += ["exchange", "exchange", "count"]
        if self.style == "shuffles" or (self.style == "uniform" and together):
            kinds += ["shuffle", "shuffle"]
        match rng.choice(kinds):
            case "assign":
                self.emit("add", variable, self.expression(3), rng.choice([0, variable]))
            case "record":
                self.emit("record", self.expression())
            case "local":
                self.emit("put", self.expression(1), self.expression(1))
                self.emit("get", variable, self.expression(1))
            case "if":
                self.conditional(depth, together, loop)
            case "loop":
                self.loop(depth, together)
            case "leave" if loop and rng.random() < 0.8:
                self.jump_if(rng.choice(loop[:2]), uniform=loop[2] and self.style == "uniform")
            case "leave":
                masked = self.compute("and", self.expression(), 15)
                self.emit("branch", "eq", masked, rng.randrange(16), "finish")
            case "landing":
                self.landings.append(self.fresh("landing"))
                self.emit("label", self.landings[-1])
            case "goto" if self.landings:  # backwards, often into a loop: irreducible flow
                skip = self.fresh("skip")
                self.jump_if(skip)
                self.emit("branch", "hs", "jumps", 3, skip)
                self.emit("add", "jumps", "jumps", 1)
                self.emit("branch", "eq", 0, 0, rng.choice(self.landings))
                self.emit("label", skip)
            case "exchange" | "shuffle" as name:
                self.emit(name, variable, self.expression(1), self.expression())
            case "count":
                self.emit("count", variable, self.expression(1))

    def conditional(self, depth, together, loop):
        uniform = self.rng.random() < 0.35
        otherwise, end = self.fresh("otherwise"), self.fresh("end")
        loop = loop if uniform or not (loop and loop[2] and self.style == "uniform") else None
        self.jump_if(otherwise, uniform)
        self.block(depth + 1, together and uniform, loop)
        self.emit("branch", "eq", 0, 0, end)
        self.emit("label", otherwise)
        if self.rng.random() < 0.5:
            self.block(depth + 1, together and uniform, loop)
        self.emit("label", end)

    def loop(self, depth, together):
        uniform = self.rng.random() < 0.5
        counter, top, end = self.fresh("t"), self.fresh("top"), self.fresh("end")
        limit = self.compute("and", self.expression(uniform=uniform), 3)
        self.emit("add", counter, 0, 0)
        self.emit("label", top)
        self.emit("add", counter, counter, 1)
        self.emit("branch", "hi", counter, self.compute("add", limit, 1), end)
        self.emit("add", self.rng.choice(VARIABLES), counter, self.expression(1))
        self.block(depth + 1, together and uniform, (top, end, together and uniform))
        self.emit("branch", "eq", 0, 0, top)
        self.emit("label", end)


def generate(seed):
    rng = random.Random(seed)
    generator = Generator(rng, STYLES[seed % len(STYLES)])
    for _ in range(3):
        generator.block(0, together=True)
    generator.emit("label", "finish")
    for variable in VARIABLES:
        generator.emit("record", variable)
    return generator.steps


_PROLOGUE = """.version 8.0
.target sm_80
.address_size 64
.entry random(.param .u64 table, .param .u64 out, .param .u32 seed, .param .u32 near_wrap) {{
  .reg .b32 {registers}, %size, %w, %v, %own;
  .reg .b64 %table, %out, %address;
  .reg .pred %p;
  .shared .align 4 .b32 tile[{threads}];
  .local .align 4 .b32 scratch[{local}];
  ld.param.u64 %table, [table]; add.u64 %table, %table, {middle};
  ld.param.u32 %seed, [seed]; ld.param.u32 %near_wrap, [near_wrap];
  mov.u32 %x, %tid.x; mov.u32 %y, %tid.y; mov.u32 %lane, %laneid; mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x; mad.lo.u32 %thread, %y, %size, %x; shr.u32 %warp, %thread, 5;
  ld.param.u64 %out, [out]; mad.lo.u32 %w, %block, {threads}, %thread;
  mad.wide.u32 %out, %w, 4, %out;
  mov.u32 %own, tile; mad.lo.u32 %own, %thread, 4, %own;
  st.shared.u32 [%own], 0;
  {clear}
"""
_LOCAL = (
    f"and.b32 %w, {{}}, {LOCAL_WORDS - 1}; mov.u64 %address, scratch;"
    " mad.wide.u32 %address, %w, 4, %address;"
)
_PTX = {
    **{name: f"{name}.s32 {{}}, {{}}, {{}};" for name in ("add", "sub", "min")},
    **{name: f"{name}.b32 {{}}, {{}}, {{}};" for name in ("and", "or", "xor", "shl")},
    "mul": "mul.lo.s32 {}, {}, {};",
    "shr": "shr.u32 {}, {}, {};",
    "sar": "shr.s32 {}, {}, {};",
    "record": "ld.global.u32 %w, [%out]; mad.lo.u32 %w, %w, 31, {}; st.global.u32 [%out], %w;",
    "put": _LOCAL.format("{0}") + " st.local.u32 [%address], {1};",
    "get": _LOCAL.format("{1}") + " ld.local.u32 {0}, [%address];",
    "shuffle": "and.b32 %w, {2}, 31; shfl.sync.idx.b32 {0}, {1}, %w, 31, -1;",
    "count": "and.b32 %w, {1}, 1; setp.ne.u32 %p, %w, 0; barrier.red.popc.u32 {0}, 0, %p;"
    " barrier.sync 0;",
    "exchange": "st.shared.u32 [%own], {1}; rem.u32 %w, {2}, THREADS; barrier.sync 0;"
    " mov.u32 %v, tile; mad.lo.u32 %w, %w, 4, %v; ld.shared.u32 {0}, [%w]; barrier.sync 0;",
}


def _load(result, index, type):
    """A 32-bit index is extended, where it may wrap, and only then cut to the table's size."""
    lines = f"cvt.{type[0]}64.{type} %address, {index};"
    if type == "clamped":
        lines = f"min.s32 %w, {index}, {CLAMP}; max.s32 %w, %w, -{CLAMP}; cvt.s64.s32 %address, %w;"
    if type.endswith("32"):
        lines += " shr.s64 %address, %address, 17;"
    lines += " shl.b64 %address, %address, 2; add.u64 %address, %address, %table;"
    return f"{lines} ld.global.u32 {result}, [%address];"


def as_ptx(steps, threads):
    def text(operand):
        return f"%{operand}" if isinstance(operand, str) else str(operand)

    lines, registers = [], {*VARIABLES, "jumps"}
    for name, *operands in steps:
        if name == "label":
            lines.append(f"{operands[0]}:")
        elif name == "branch":
            comparison, left, right, label = operands
            type = "u32" if comparison in ("lo", "ls", "hi", "hs") else "s32"
            lines.append(
                f"setp.{comparison}.{type} %p, {text(left)}, {text(right)}; @%p bra {label};"
            )
        elif name == "load":
            lines.append(_load(text(operands[0]), text(operands[1]), operands[2]))
        else:
            lines.append(_PTX[name].format(*map(text, operands)).replace("THREADS", str(threads)))
        if name not in ("label", "branch", "record", "put"):
            registers.add(operands[0])
    clear = [f"mov.u32 %{name}, 0;" for name in sorted(registers)]
    clear += [f"st.local.u32 [scratch + {4 * word}], 0;" for word in range(LOCAL_WORDS)]
    prologue = _PROLOGUE.format(
        registers=", ".join(
            f"%{name}" for name in (*sorted(registers), *VARYING_INPUTS, *UNIFORM_INPUTS)
        ),
        threads=threads,
        local=LOCAL_WORDS,
        middle=2 * TABLE_SIZE,
        clear=" ".join(clear),
    )
    return prologue + "\n".join(lines) + "\nret;\n}\n"
