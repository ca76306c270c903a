"""Loads, stores and atomics.

An access whose lanes lie close together is a few wide loads or stores behind a scalar bounds
check. Everything else, and every failed check, goes to the engine, which tests each lane.
"""

from collections.abc import Callable

from softwarp.ir import types
from softwarp.ir.builtins import LOCAL, SHARED, WARP_SIZE
from softwarp.ir.model import Instruction
from softwarp.ir.types import I32, I64
from softwarp.targets.cpu import abi, local
from softwarp.targets.cpu.abi import Kind, State
from softwarp.targets.cpu.code import FULL, LIKELY, MASK, UNLIKELY, literal, literals, wide
from softwarp.targets.cpu.context import Context
from softwarp.targets.cpu.layout import byte_size
from softwarp.targets.cpu.lowered import is_ordered, space_of
from softwarp.targets.cpu.shapes import ZEROS, Shape, leaders, lowest
from softwarp.targets.cpu.values import Warped, lane_bits, merge_groups

_KINDS = {"load": Kind.LOAD, "store": Kind.STORE, "atomic": Kind.ATOMIC}

# For each member of a load, its vector, or its scalar in each group.
Results = list[list[str]]


def access(context: Context, i: Instruction) -> list[Warped]:
    """Emit an access, and return the members of its result."""
    fence = "fence acq_rel" if i.ordering not in ("", "monotonic") and i.scope != "block" else ""
    if fence and i.op == "store":
        context.code.do(fence)
    emitter = _Access(context, i)
    results = emitter.emit()
    if fence and i.op == "load":
        context.code.do(fence)
    shape = context.plan.shape(i)
    return [Warped.from_parts(context.code, emitter.type, shape, parts) for parts in results]


def _padded(count: int) -> int:
    """A number of elements that whole registers hold."""
    return 1 << (count - 1).bit_length() if count <= 32 else abi.align_up(count, 16)


class _Access:
    def __init__(self, context: Context, i: Instruction) -> None:
        self.context, self.code, self.i, self.space = context, context.code, i, space_of(i)
        self.address = context[i.operands[0]]
        self.values = [context[operand] for operand in i.operands[1:]]
        members = [x.type for x in self.values] if i.op == "store" else types.members(i.type)
        self.type, self.count = members[0], len(members)
        self.size = byte_size(self.type)
        self.total = self.size * self.count
        self.fact = context.plan.analysis.facts[i.operands[0]]
        self.volatile = "volatile " * is_ordered(i)
        self.result = context.plan.shape(i) if i.op == "load" else None
        self.span = self.total
        if shape := self.address.shape:
            self.groups = (self.result or shape).groups
            self.least = lowest(self.groups, shape.offsets)
            self.distances = tuple(map(int.__sub__, shape.offsets, self.least))

    def emit(self) -> Results:
        shape, plan = self.address.shape, self.context.plan
        if plan.checks or self.i.op == "atomic" or self.i.align < self.size:
            return self._by_engine()
        if self.space == LOCAL:
            return self._local() if shape and shape.is_uniform else self._by_engine()
        if LOCAL in self.i.indices and shape and shape.is_uniform:
            return self._global_or_local()
        if shape and (results := self._by_groups(shape)) is not None:
            return results
        if self.i.op == "load" and self.count == 1 and self.size in (4, 8):
            if plan.cpu.avx512 and plan.is_small and not self.volatile and not self.result:
                return self._gather()
        return self._by_engine()

    # The engine's path

    def _site(self) -> int:
        i, shape, tables = self.i, self.address.shape, self.context.plan.tables
        return tables.add_site(
            i.location,
            _KINDS[i.op],
            space=self.space,
            size=self.size,
            count=self.count,
            shift=i.align.bit_length() - 1,
            operation=abi.ATOMICS.index(i.variant) if i.op == "atomic" else 0,
            span=self.span,
            pattern=tables.add_pattern(self._pattern(shape)) if shape else -1,
        )

    def _pattern(self, shape: Shape) -> abi.Pattern:
        pattern = abi.Pattern(offsets=self.distances, groups=self.groups)
        for number, wrap in enumerate(shape.wraps):
            pattern.steps[number], pattern.distances[number] = wrap.step, wrap.distances
        return pattern

    def _starts(self) -> list[str]:
        """Each group's lowest address."""
        return [self.address.base(lane, self.least[lane]) for lane in leaders(self.groups)]

    def _call_engine(self, site: int, helper: str = "access") -> None:
        context, address, field = self.context, self.address, State.address.offset
        if address.shape is None:
            context.set_field(wide(address.type), field, address.vector())
        else:
            for group, start in enumerate(self._starts()):
                context.set_field(address.type, field + 8 * group, start)
                for wrap in range(len(address.rooms)):
                    place = field + 8 * (abi.MAX_GROUPS * (wrap + 1) + group)
                    context.set_field(I32, place, address.room(wrap, self.groups.index(group)))
        for row, value in enumerate(self.values):
            context.set_row(row, value)
        context.helper(helper, site)

    def _by_engine(self, site: int | None = None, helper: str = "access") -> Results:
        context, code = self.context, self.code
        self._call_engine(self._site() if site is None else site, helper)
        if self.i.op == "store":
            return []
        if self.result is None:
            return [[context.row(row, self.type)] for row in range(self.count)]
        masks = [code.intersect(context.mask, lanes) for lanes in self._group_masks()]
        lanes = [code.first_lane(mask) for mask in masks]
        return [[context.row_entry(row, self.type, x) for x in lanes] for row in range(self.count)]

    def _group_masks(self) -> list[str]:
        groups = range(max(self.groups) + 1)
        return [literal(I32, lane_bits([g == group for g in self.groups])) for group in groups]

    def _either(self, condition: str, fast: Callable[[], Results], site: int | None) -> Results:
        """Take the inline path if `condition` holds, and the engine's otherwise."""
        code = self.code
        inline, slow, done = code.new_label(), code.new_label(), code.new_label()
        code.branch(condition, inline, slow, LIKELY)
        code.start(slow)
        slow_results, slow = self._by_engine(site, "rare access"), code.label
        code.jump(done)
        code.start(inline)
        results, inline = fast(), code.label
        code.jump(done)
        code.start(done)
        type = self.type.text if self.result else wide(self.type)
        return [
            [
                code.op(f"phi {type} [{a}, %{inline}], [{b}, %{slow}]")
                for a, b in zip(*pair, strict=True)
            ]
            for pair in zip(results, slow_results, strict=True)
        ]

    def _require(self, condition: str, last_chance: Callable[[], str] | None = None) -> None:
        """Unless `condition` holds, some lane is certain to fault."""
        code = self.code
        fine, failed = code.new_label(), code.new_label()
        code.branch(condition, fine, failed, LIKELY)
        code.start(failed)
        if last_chance:
            code.branch(last_chance(), fine, failed := code.new_label(), LIKELY)
            code.start(failed)
        values, self.values = self.values, []  # the engine stops before it reads them
        self._call_engine(self._site())
        self.values = values
        code.do("unreachable")
        code.start(fine)

    # Bounds

    def _is_aligned(self) -> bool:
        return 1 << self.fact.zeros >= self.i.align

    def _is_proven(self, limit: int) -> bool:
        return self._is_aligned() and self.fact.low >= 0 and self.fact.high + self.total <= limit

    def _within(self, start: str, span: int, limit: int | None) -> str:
        """Whether a range of shared or local memory is inside its limit, and aligned."""
        code = self.code
        if limit is None:
            end = code.op(f"add i64 {code.op(f'zext i32 {start} to i64')}, {span}")
            size = code.op(f"zext i32 {self.context.field(I32, State.shared_size.offset)} to i64")
            inside = code.op(f"icmp ule i64 {end}, {size}")
        else:
            inside = code.op(f"icmp ult i32 {start}, {max(0, limit - span + 1)}")
        if self._is_aligned():
            return inside
        excess = code.op(f"and i32 {start}, {self.i.align - 1}")
        return code.all_of([inside, code.op(f"icmp eq i32 {excess}, 0")])

    def _in_cache(self, site: int, type: str, address: str) -> str:
        """Whether addresses are aligned and in the allocation that the site last hit."""
        context, code, cache = self.context, self.code, -(site + 1) * abi.CACHE_SIZE
        start, limit, shift = context.field(I64, cache), context.field(I64, cache + 8), self.i.align
        count = str(shift.bit_length() - 1)
        if type != "i64":
            start, limit, count = (code.splat(I64, x) for x in (start, limit, count))
        offset = code.op(f"sub {type} {address}, {start}")
        if shift > 1:  # rotate a misalignment into the top bits
            name = "llvm.fshr.i64" if type == "i64" else "llvm.fshr.v32i64"
            offset = code.call(type, name, (type, offset), (type, offset), (type, count))
        return code.op(f"icmp ult {type} {offset}, {limit}")

    # Lanes that lie close together

    def _by_groups(self, shape: Shape) -> Results | None:
        if any(distance % self.i.align for distance in self.distances):
            return None
        lanes = [
            [x for x, g in enumerate(self.groups) if g == n] for n in range(max(self.groups) + 1)
        ]
        spans = [max(self.distances[lane] for lane in group) + self.total for group in lanes]
        inline = (
            self._choose_load(lanes, spans)
            if self.i.op == "load"
            else self._choose_store(lanes, spans)
        )
        if inline is None:
            return None
        touched, extra, move = inline
        starts, code = self._starts(), self.code
        if self.space == SHARED and not shape.wraps:
            return self._in_shared(starts, spans, lambda pointers: move(pointers))
        if self.space == SHARED:
            return None
        self.span, site = max(touched), None
        site = self._site()
        conditions = [self._in_cache(site, "i64", start) for start in starts] + extra()
        for number, wrap in enumerate(shape.wraps):
            for group in lanes:
                furthest = max(wrap.distances[lane] for lane in group)
                room = self.address.room(number, group[0])
                conditions.append(code.op(f"icmp uge i32 {room}, {furthest}"))
        pointers = [code.op(f"inttoptr i64 {start} to ptr") for start in starts]
        return self._either(code.all_of(conditions), lambda: move(pointers), site)

    def _in_shared(
        self, starts: list[str], spans: list[int], move: Callable[[list[str]], Results]
    ) -> Results:
        context, code, limit = self.context, self.code, None
        pointers = [code.offset(context.shared, start, "i32") for start in starts]
        if self._is_proven(context.plan.layout.static_shared):
            return move(pointers)
        inside = code.all_of([self._within(*x, limit) for x in zip(starts, spans, strict=True)])
        stride = self.distances[1]
        if context.mask == FULL or (self.groups == self.distances == ZEROS):
            self._require(inside)
        elif self.groups == ZEROS and self.distances == tuple(stride * n for n in range(WARP_SIZE)):
            self._require(inside, lambda: self._ends_within(starts[0], stride, limit))
        else:
            return self._either(inside, lambda: move(pointers), None)
        return move(pointers)

    def _ends_within(self, start: str, stride: int, limit: int | None) -> str:
        """Whether the first and the last running lane are in bounds. Idle ones have the slack."""
        code, mask = self.code, self.context.mask
        steps = (
            code.op(f"mul i32 {x}, {stride}") for x in (code.first_lane(mask), code.last_lane(mask))
        )
        ends = (code.op(f"add i32 {start}, {step}") for step in steps)
        return code.all_of([self._within(end, self.total, limit) for end in ends])

    def _is_dense(self, lanes: list[list[int]], spans: list[int]) -> bool:
        limit = abi.MAX_SPAN if self.size >= 4 else 128 * self.size
        return all(
            span <= min(limit, max(64, 4 * len(group) * self.total))
            for group, span in zip(lanes, spans, strict=True)
        )

    def _choose_load(
        self, lanes: list[list[int]], spans: list[int]
    ) -> tuple[list[int], Callable[[], list[str]], Callable[[list[str]], Results]] | None:
        """The bytes touched from each start, further conditions, and what moves the data."""
        if self.result:
            return spans, list, self._load_scalars
        if self._is_dense(lanes, spans):
            counts = [_padded(span // self.size) for span in spans]
            return [n * self.size for n in counts], list, lambda p: self._load_wide(p, counts)
        if (
            len(lanes) == 1
            and self.count == 1
            and self.context.plan.is_small
            and spans[0] < 1 << 30
        ):
            if self.space != SHARED or self.context.mask == FULL or self._is_proven(1 << 30):
                return spans, list, self._load_apart
        return None

    def _load(self, type: str, pointer: str) -> str:
        return self.code.op(f"load {self.volatile}{type}, ptr {pointer}, align {self.size}")

    def _load_scalars(self, pointers: list[str]) -> Results:
        code, type = self.code, wide(self.type, self.count)
        if self.count == 1 or not self.volatile:
            offsets = range(0, self.total, self.size)
            return [
                [self._load(self.type.text, code.offset(p, x)) for p in pointers] for x in offsets
            ]
        vectors = [self._load(type, pointer) for pointer in pointers]  # whole, so it cannot tear
        return [
            [code.op(f"extractelement {type} {vector}, i32 {member}") for vector in vectors]
            for member in range(self.count)
        ]

    def _load_wide(self, pointers: list[str], counts: list[int]) -> Results:
        sources = [wide(self.type, count) for count in counts]
        loaded = [self._load(*pair) for pair in zip(sources, pointers, strict=True)]
        results = []
        for member in range(self.count):
            vectors = []
            for group, source in enumerate(sources):
                picks = [
                    distance // self.size + member if self.groups[lane] == group else None
                    for lane, distance in enumerate(self.distances)
                ]
                vectors.append(self.code.shuffle(source, loaded[group], "poison", picks))
            results.append([merge_groups(self.code, self.type, self.groups, vectors)])
        return results

    def _load_apart(self, pointers: list[str]) -> Results:
        code, vector = self.code, "poison"
        for lane, distance in enumerate(self.distances):
            scalar = self._load(self.type.text, code.offset(pointers[0], distance))
            vector = code.op(
                f"insertelement {wide(self.type)} {vector}, {self.type} {scalar}, i32 {lane}"
            )
        return [[vector]]

    def _choose_store(
        self, lanes: list[list[int]], spans: list[int]
    ) -> tuple[list[int], Callable[[], list[str]], Callable[[list[str]], Results]] | None:
        if self.groups == self.distances == ZEROS:
            return spans, list, self._store_one
        places = set(zip(self.groups, self.distances, strict=True))
        if len(places) < WARP_SIZE or not self._is_dense(lanes, spans) or self.i.align < self.total:
            return None
        counts = [span // self.size for span in spans]
        if self.context.plan.cpu.avx512 or self.space == SHARED:
            return spans, list, lambda p: self._store_wide(p, counts, self.context.mask)
        if sum(spans) != WARP_SIZE * self.total:
            return None

        def all_running() -> list[str]:
            return [self.code.op(f"icmp eq i32 {self.context.mask}, {FULL}")]

        return spans, all_running, lambda p: self._store_wide(p, counts, FULL)

    def _store(self, type: str, value: str, pointer: str) -> None:
        self.code.do(f"store {self.volatile}{type} {value}, ptr {pointer}, align {self.size}")

    def _store_one(self, pointers: list[str]) -> Results:
        """Of lanes that write to one place, the last wins."""
        code, type, vector = self.code, wide(self.type, self.count), "poison"
        lane = code.last_lane(self.context.mask)
        for member, value in enumerate(self.values):
            scalar = value.in_lane(lane)
            vector = code.op(f"insertelement {type} {vector}, {self.type} {scalar}, i32 {member}")
        self._store(type, vector, pointers[0])
        return []

    def _store_wide(self, pointers: list[str], counts: list[int], mask: str) -> Results:
        code = self.code
        source = code.concatenate(self.type, WARP_SIZE, [value.vector() for value in self.values])
        for group, (pointer, count) in enumerate(zip(pointers, counts, strict=True)):
            picks: list[int | None] = [None] * count
            for lane, distance in enumerate(self.distances):
                for member in range(self.count if self.groups[lane] == group else 0):
                    picks[distance // self.size + member] = member * WARP_SIZE + lane
            type = wide(self.type, count)
            data = code.shuffle(wide(self.type, WARP_SIZE * self.count), source, "poison", picks)
            if mask == FULL and None not in picks:
                self._store(type, data, pointer)
                continue
            owners = [WARP_SIZE if pick is None else pick % WARP_SIZE for pick in picks]
            written = code.shuffle(MASK, code.lanes_of(mask), "zeroinitializer", owners)
            self._store_some(count, data, pointer, written)
        return []

    def _store_some(self, count: int, data: str, pointer: str, written: str) -> None:
        type, flags = wide(self.type, count), wide("i1", count)
        if self.context.plan.cpu.avx512:
            name = f"llvm.masked.store.v{count}{types.suffix(self.type)}.p0"
            self.code.call(
                "void", name, (type, data), (f"ptr align {self.size}", pointer), (flags, written)
            )
        else:  # shared memory, which no other core can see
            old = self._load(type, pointer)
            self._store(
                type,
                self.code.op(f"select {flags} {written}, {type} {data}, {type} {old}"),
                pointer,
            )

    # Scattered lanes

    def _gather(self) -> Results:
        context, code, address = self.context, self.code, self.address.vector()

        def gather(pointers: str) -> Results:
            name = f"llvm.masked.gather.v32{types.suffix(self.type)}.v32p0"
            where = f"{wide('ptr')} align {self.size}", pointers
            lanes, idle = (MASK, code.lanes_of(context.mask)), (wide(self.type), "zeroinitializer")
            return [[code.call(wide(self.type), name, where, lanes, idle)]]

        if self.space != SHARED:
            site = self._site()
            inside = self._in_all_lanes(self._in_cache(site, wide(I64), address))
            pointers = code.op(f"inttoptr {wide(I64)} {address} to {wide('ptr')}")
            return self._either(inside, lambda: gather(pointers), site)
        if not self._is_proven(context.plan.layout.static_shared):
            shift = self.i.align.bit_length() - 1
            units = code.op(f"lshr i32 {context.field(I32, State.shared_size.offset)}, {shift}")
            operands = [(wide(I32), x) for x in (address, address, literals(I32, [shift]))]
            rotated = code.call(wide(I32), "llvm.fshr.v32i32", *operands)
            inside = code.op(f"icmp ult {wide(I32)} {rotated}, {code.splat(I32, units)}")
            self._require(self._in_all_lanes(inside))
        return gather(code.op(f"getelementptr i8, ptr {context.shared}, {wide(I32)} {address}"))

    def _in_all_lanes(self, conditions: str) -> str:
        code = self.code
        failures = code.op(f"xor i32 {code.op(f'bitcast {MASK} {conditions} to i32')}, -1")
        return code.op(f"icmp eq i32 {code.intersect(self.context.mask, failures)}, 0")

    # Local memory

    def _local(self, start: str = "") -> Results:
        context = self.context
        if self.i.align < min(self.total, 4):
            return self._by_engine()
        if not start:
            start = self.address.scalar()
            if not self._is_proven(context.plan.local_size):
                self._require(self._within(start, self.total, context.plan.local_size))
        if self.i.op == "load":
            return [[vector] for vector in local.load(context, start, self.type, self.count)]
        local.store(context, start, self.values)
        return []

    def _global_or_local(self) -> Results:
        """Unoptimized code reaches its variables through generic addresses."""
        code, size = self.code, self.context.plan.local_size
        offset = code.op(f"sub i64 {self.address.scalar()}, {abi.WINDOWS[LOCAL]}")
        start = code.op(f"trunc i64 {offset} to i32")
        near = code.op(f"icmp ult i64 {offset}, {size}")
        inside = code.all_of([near, self._within(start, self.total, size)])
        return self._either(inside, lambda: self._local(start), None)


def reserve(context: Context, i: Instruction) -> None:
    """Fault if a thread's stack has outgrown its local memory."""
    code, top = context.code, context[i.operands[0]]
    if top.shape and top.shape.is_exact and max(top.shape.offsets) <= context.plan.local_size:
        return
    limit = literals(I32, [context.plan.local_size])
    beyond = code.op(
        f"bitcast {MASK} {code.op(f'icmp ugt {wide(I32)} {top.vector()}, {limit}')} to i32"
    )
    lanes = code.intersect(context.mask, beyond)
    with code.when(code.op(f"icmp ne i32 {lanes}, 0"), UNLIKELY):
        context.fault(i.location, Kind.OVERFLOW, lanes)
        code.start(code.new_label())


def fence(context: Context, i: Instruction) -> None:
    """One core runs a whole block, so a block's fence only has to stop the compiler."""
    scope = 'syncscope("singlethread") ' if i.scope == "block" else ""
    context.code.do(f"fence {scope}{i.ordering}")
