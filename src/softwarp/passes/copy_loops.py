"""Emits the loops that copy and fill memory.

Blocks and indices have the names that LLVM gives its own such loops, so that check lines written
for LLVM hold here too.
"""

from collections.abc import Callable
from typing import NamedTuple

from softwarp.ir import types
from softwarp.ir.model import Attachments, Block, Constant, Node, Value, constant
from softwarp.ir.types import I1, I32, I64, Type
from softwarp.passes.rewriting import Rewriter

WIDEST_STEP = 16
# A copy of a known size below this, in few enough steps, needs no loop.
LARGE = 128
_MOST_UNROLLED_STEPS = 32


class Place(NamedTuple):
    """One end of a copy."""

    pointer: Value
    align: int
    volatile: bool = False
    metadata: Attachments = ()

    def load(self, builder: Rewriter, offset: Value, width: int) -> Value:
        pointer = builder.offset(self.pointer, offset)
        flags = ("volatile",) * self.volatile
        return builder.load(_step_type(width), pointer, width, flags=flags, metadata=self.metadata)

    def store(self, builder: Rewriter, offset: Value, width: int, value: Value) -> None:
        pointer = builder.offset(self.pointer, offset)
        flags = ("volatile",) * self.volatile
        builder.store(value, pointer, width, flags=flags, metadata=self.metadata)


class _Span(NamedTuple):
    """The offsets from `start` up to `stop`, in steps of `width` bytes."""

    start: Value
    stop: Value
    width: int


# Gives the `width` bytes that belong at an offset.
_Source = Callable[[Rewriter, Value, int], Value]


def fill(builder: Rewriter, target: Place, byte: Value, size: Value) -> None:
    patterns: dict[int, Value] = {}
    spans, pieces = _plan(builder, size, target.align)
    for width in sorted({span.width for span in (*spans, *pieces)}):
        patterns[width] = _repeat(builder, byte, width)
    _forward(builder, target, lambda _, offset, width: patterns[width], spans, pieces, "memset")


def copy(builder: Rewriter, target: Place, source: Place, size: Value, distinct: bool) -> None:
    """Copy upwards. The places are the same or disjoint; with `distinct`, surely disjoint."""
    if distinct:
        domain = Node(distinct=True)
        domain.operands = [domain, '!"copy"']
        scope = Node(distinct=True)
        scope.operands = [scope, domain, '!"source"']
        scopes = Node(operands=[scope])
        source = source._replace(metadata=(("alias.scope", scopes),))
        target = target._replace(metadata=(("noalias", scopes),))
    spans, pieces = _plan(builder, size, min(target.align, source.align))
    _forward(builder, target, source.load, spans, pieces, "memcpy")


def move(builder: Rewriter, target: Place, source: Place, size: Value, generic: int) -> None:
    """Copy between places that may overlap. `generic` is the space that holds all others."""
    spans, pieces = _plan(builder, size, min(target.align, source.align))
    # What no loop covers is read before everything and written after everything.
    values = [source.load(builder, piece.start, piece.width) for piece in pieces]
    if spans:
        ends = [source.pointer, target.pointer]
        if source.pointer.type is not target.pointer.type:
            ends = [builder.in_space(pointer, generic) for pointer in ends]
        downwards = builder.emit(I1, "icmp", ends, variant="ult", name="compare_src_dst")
        emit = _move_known if isinstance(size, Constant) else _move_unknown
        emit(builder, target, source.load, spans, downwards)
    for piece, value in zip(pieces, values, strict=True):
        target.store(builder, piece.start, piece.width, value)


def _step_type(width: int) -> Type:
    return types.vector(I32, width // 4) if width > 8 else types.integer(8 * width)


def _repeat(builder: Rewriter, byte: Value, width: int) -> Value:
    if width > 8:
        return builder.pack(_step_type(width), [_repeat(builder, byte, 4)] * (width // 4))
    return builder.mul(builder.resize(byte, _step_type(width)), int("01" * width, 16))


def _plan(builder: Rewriter, size: Value, align: int) -> tuple[list[_Span], list[_Span]]:
    """Divide `size` bytes into the spans of loops, and single steps."""
    width = min(align, WIDEST_STEP)
    # An offset counts as signed, and a size does not.
    if not isinstance(size, Constant) or size.signed < 0:
        size = builder.resize(size, I64)
    zero = constant(size.type, 0)
    if not isinstance(size, Constant):
        whole = builder.and_(size, -width)
        return [_Span(zero, whole, width), *([_Span(whole, size, 1)] if width > 1 else [])], []
    is_small = size.bits < LARGE and size.bits // width <= _MOST_UNROLLED_STEPS
    offset = 0 if is_small else size.bits - size.bits % width
    spans = [_Span(zero, constant(size.type, offset), width)] if offset else []
    pieces = []
    while offset < size.bits:
        while offset + width > size.bits:
            width //= 2
        start, stop = constant(size.type, offset), constant(size.type, offset + width)
        pieces.append(_Span(start, stop, width))
        offset += width
    return spans, pieces


def _forward(
    builder: Rewriter,
    target: Place,
    source: _Source,
    spans: list[_Span],
    pieces: list[_Span],
    kind: str,
) -> None:
    for span in spans:
        is_known = isinstance(span.stop, Constant)
        name = f"{'static' if is_known else 'dynamic'}-{kind}"
        body = Block(f"{name}-expansion-{'main' if span is spans[0] else 'residual'}-body")
        done = Block(f"{name}-post-expansion" if span is spans[-1] else f"{name}-residual")
        if is_known:
            builder.jump(body)
        else:
            builder.branch(builder.icmp("ne", span.stop, span.start), body, done)
        _loop_up(builder, target, source, span, (builder.block, body, done), "loop-index")
        builder.start(done)
    for piece in pieces:
        target.store(builder, piece.start, piece.width, source(builder, piece.start, piece.width))


def _move_known(
    builder: Rewriter, target: Place, source: _Source, spans: list[_Span], downwards: Value
) -> None:
    before, done = builder.block, Block("memmove_done")
    down, up = Block("memmove_bwd_loop"), Block("memmove_fwd_loop")
    builder.branch(downwards, down, up)
    _loop_down(builder, target, source, spans[0], (before, down, done), "bwd_index")
    _loop_up(builder, target, source, spans[0], (before, up, done), "fwd_index")
    builder.start(done)


def _move_unknown(
    builder: Rewriter, target: Place, source: _Source, spans: list[_Span], downwards: Value
) -> None:
    parts = [
        (part, span, builder.icmp("eq", span.stop, span.start))
        for part, span in zip(("main", "residual"), spans, strict=False)
    ]
    down, up = Block("memmove_copy_backwards"), Block("memmove_copy_forward")
    done = Block("memmove_done")
    builder.branch(downwards, down, up)
    for way, block, loop, ordered in (
        ("bwd", down, _loop_down, parts[::-1]),
        ("fwd", up, _loop_up, parts),
    ):
        for part, span, is_empty in ordered:
            body = Block(f"memmove_{way}_{part}_loop")
            after = done if span is ordered[-1][1] else Block(f"memmove_{way}_middle")
            builder.start(block)
            builder.branch(is_empty, after, body)
            loop(builder, target, source, span, (block, body, after), f"{way}_{part}_index")
            block = after
    builder.start(done)


# The block that leads to a loop, its body, and the block after it.
_Blocks = tuple[Block, Block, Block]


def _loop_up(
    builder: Rewriter, target: Place, source: _Source, span: _Span, blocks: _Blocks, name: str
) -> None:
    before, body, after = blocks
    builder.start(body)
    index = builder.phi(span.stop.type, name)
    target.store(builder, index, span.width, source(builder, index, span.width))
    following = builder.add(index, span.width)
    builder.branch(builder.icmp("ult", following, span.stop), body, after)
    index.operands, index.blocks = [span.start, following], [before, body]


def _loop_down(
    builder: Rewriter, target: Place, source: _Source, span: _Span, blocks: _Blocks, name: str
) -> None:
    before, body, after = blocks
    builder.start(body)
    end = builder.phi(span.stop.type)
    index = builder.emit(end.type, "sub", [end, constant(end.type, span.width)], name=name)
    target.store(builder, index, span.width, source(builder, index, span.width))
    builder.branch(builder.icmp("eq", index, span.start), after, body)
    end.operands, end.blocks = [span.stop, index], [before, body]
