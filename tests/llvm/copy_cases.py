"""Random copies as LLVM IR kernels, and what NumPy says that each must do.

A kernel gets three rows of bytes. It stages the second in shared and the third in local memory,
does its one copy, and writes those two rows back.
"""

import random
from dataclasses import dataclass

import numpy as np

ROW = 768
ROWS = {"global": 0, "shared": 1, "local": 2}
SPACES = {"global": 1, "shared": 3, "constant": 4, "local": 5}
CONSTANTS = (np.arange(ROW) * 7 % 251).astype(np.uint8)
KINDS = ("memcpy", "memmove", "memset", "pair", "clobbered", "kept")

PRELUDE = f"""
target triple = "nvptx64-nvidia-cuda"
@shared = internal addrspace(3) global [{ROW} x i8] undef, align 16
@constant = addrspace(4) constant [{ROW} x i8] c"{"".join(f"{chr(92)}{b:02X}" for b in CONSTANTS)}"
    , align 16

define internal void @stage(ptr %to, ptr %from) alwaysinline {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %source = getelementptr i64, ptr %from, i64 %i
  %target = getelementptr i64, ptr %to, i64 %i
  %word = load volatile i64, ptr %source
  store volatile i64 %word, ptr %target
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, {ROW // 8}
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


@dataclass
class End:
    memory: str
    is_generic: bool
    align: int

    @property
    def type(self):
        return "ptr" if self.is_generic else f"ptr addrspace({SPACES[self.memory]})"

    def address(self, name, offset):
        generic = f"%{name}.generic = getelementptr i8, ptr %{self.memory}, i64 {offset}"
        cast = "bitcast" if self.is_generic else "addrspacecast"
        return f"{generic}\n  %{name} = {cast} ptr %{name}.generic to {self.type}"


@dataclass
class Case:
    name: str
    kind: str
    target: End
    source: End
    size: int | None  # None is a size given at the launch
    size_type: str
    element: int
    volatile: bool

    def operation(self):
        target, source, size = self.target, self.source, self.size or "%count"
        if self.kind.startswith("mem"):
            value = f"{source.type} align {source.align} %source"
            return (
                f"call void @llvm.{self.kind}({target.type} align {target.align} %target, "
                f"{'i8 %byte' if self.kind == 'memset' else value}, "
                f"{self.size_type} {size}, i1 {int(self.volatile)})"
            )
        volatile = "volatile" if self.volatile else ""
        element, count = f"i{8 * self.element}", self.size // self.element
        type = f"<{count} x i32>" if self.element == 4 else f"[{count} x {element}]"
        lines = [f"%value = load {volatile} {type}, {source.type} %source, align {source.align}"]
        if self.kind != "pair":
            lines.append(f"store i8 %byte, {source.type} %source")
        lines.append(f"store {type} %value, {target.type} %target, align {target.align}")
        if self.kind == "kept":
            extract = "extractelement" if self.element == 4 else "extractvalue"
            lines.append(f"%first = {extract} {type} %value, {'i32 0' if self.element == 4 else 0}")
            lines.append(f"store {element} %first, {source.type} %source, align {source.align}")
        return "\n  ".join(lines)

    def kernel(self):
        count = "bitcast" if self.size_type == "i64" else "trunc"
        return f"""
define ptx_kernel void @{self.name}(ptr %global, i64 %to, i64 %from, i64 %n, i8 %byte) {{
  %local = alloca [{ROW} x i8], align 16
  %shared = addrspacecast ptr addrspace(3) @shared to ptr
  %constant = addrspacecast ptr addrspace(4) @constant to ptr
  %second = getelementptr i8, ptr %global, i64 {ROW}
  %third = getelementptr i8, ptr %global, i64 {2 * ROW}
  %count = {count} i64 %n to {self.size_type}
  call void @stage(ptr %shared, ptr %second)
  call void @stage(ptr %local, ptr %third)
  {self.target.address("target", "%to")}
  {self.source.address("source", "%from")}
  {self.operation()}
  call void @stage(ptr %second, ptr %shared)
  call void @stage(ptr %third, ptr %local)
  ret void
}}"""

    def trials(self, count):
        """Each trial's rows before, its other arguments, and its rows after."""
        rng = random.Random(self.name)
        while count:
            size = self.size or rng.choice([0, 1, 16, rng.randrange(40), rng.randrange(256)])
            start = rng.randrange(ROW - size)
            near = start + rng.choice([-1, 1]) * rng.randrange(rng.choice([2, 33, 300]))
            to = min(max(near, 0), ROW - size) // self.target.align * self.target.align
            start -= start % self.source.align
            overlaps = self.target.memory == self.source.memory and 0 < abs(to - start) < size
            if self.kind == "memcpy" and overlaps:
                continue
            before = np.frombuffer(rng.randbytes(3 * ROW), np.uint8).reshape(3, ROW)
            byte = rng.randrange(256)
            arguments = (*np.array([to, start, size], np.int64), np.uint8(byte))
            yield before, arguments, self.expected(before.copy(), to, start, size, byte)
            count -= 1

    def expected(self, rows, to, start, size, byte):
        source = CONSTANTS if self.source.memory == "constant" else rows[ROWS[self.source.memory]]
        value = source[start : start + size].copy()
        if self.kind in ("clobbered", "kept"):
            source[start] = byte
        rows[ROWS[self.target.memory], to : to + size] = byte if self.kind == "memset" else value
        if self.kind == "kept":
            source[start : start + self.element] = value[: self.element]
        return rows


def make_cases(seed, count):
    rng = random.Random(seed)
    cases = []
    for number in range(count):
        kind = KINDS[number % len(KINDS)]
        target = rng.choice(list(ROWS))
        sources = list(ROWS) if kind in ("clobbered", "kept") else list(SPACES)
        source = target if rng.random() < 0.6 else rng.choice(sources)
        align = rng.choice([1, 2, 4, 8, 16, 32])
        ends = [End(m, rng.random() < 0.5, align << rng.randrange(2)) for m in (target, source)]
        element = rng.choice([1, 2, 4, 8])
        if kind.startswith("mem"):
            size = rng.choice([None, None, rng.randrange(1, 128), rng.randrange(128, 256)])
        else:
            size = rng.randrange(128, 256) // element * element
        size_type = rng.choice(["i8", "i32", "i64"])
        volatile = rng.random() < 0.2
        cases.append(
            Case(f"{kind}_{seed}_{number}", kind, *ends, size, size_type, element, volatile)
        )
    return cases


def module_text(cases):
    return PRELUDE + "".join(case.kernel() for case in cases)
