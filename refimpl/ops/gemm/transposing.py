"""Turns LANES rows of weights, whose k lie side by side, into one vector for each k, in registers.

Both kernels prefetch the next LANES rows, since the processor cannot follow so many short streams: whole rows in the
order of memory, and of a part of the rows that same part.
"""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils

from refimpl.arithmetic.intrinsics import intrinsic
from refimpl.arithmetic.vectors import F32, I32, I64, LANES, Vector, fold, prefetch, word_at

STEP_WORDS = 4  # of each row


@intrinsic
def transpose_words(_: Any, rows: Any, pitch: Any, steps: Any, panel: Any) -> Any:
    """panel[k, lane] = word k of row `lane`, for k < steps * STEP_WORDS. Takes addresses, and a pitch in words."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows, pitch, steps, panel = values
        target = builder.inttoptr(panel, I32.as_pointer())
        with cgutils.for_range(builder, steps) as loop:
            for k, column in enumerate(_columns(builder, rows, pitch, loop.index, takes_whole_rows=False)):
                column.store(word_at(builder, target, loop.index, STEP_WORDS * LANES, k * LANES))
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), generate


@intrinsic
def add_vector_dots(_: Any, rows: Any, pitch: Any, steps: Any, are_bf16: Any, a: Any, sums: Any) -> Any:
    """sums[lane] = fma(a[k], weight k of row `lane`, sums[lane]), for each k in turn. A word is one f32 or two bf16."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows, pitch, steps, are_bf16 = values[:4]
        a, sums = (builder.inttoptr(address, I32.as_pointer()) for address in values[4:])

        def add_all(per_word: int) -> None:
            def add_step(step: Any, held: list[Vector]) -> list[Vector]:
                total, weights = held[0], _columns(builder, rows, pitch, step, takes_whole_rows=True)
                if per_word == 2:
                    weights = [half for word in weights for half in (word << 16, word & -0x10000)]
                for k, weight in enumerate(weights):
                    factor = Vector.broadcast(builder, word_at(builder, a, step, len(weights), k))
                    total = factor.view(F32).call("fma", weight.view(F32), total)
                return [total]

            fold(steps, [Vector.load(builder, sums).view(F32)], add_step)[0].store(sums)

        with builder.if_else(are_bf16) as (pairs, singles):
            with pairs:
                add_all(2)
            with singles:
                add_all(1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64, types.boolean, types.int64, types.int64), generate


def _columns(builder: Any, rows: Any, pitch: Any, step: Any, takes_whole_rows: bool) -> Sequence[Vector]:
    """Each quarter of four vectors is a 4 x 4 block, which processors transpose without crossing lanes."""
    start = builder.inttoptr(rows, I32.as_pointer())

    def row_at(number: Any, column: Any) -> Any:
        return builder.gep(start, [builder.add(builder.mul(number, pitch), column)])

    column = builder.mul(step, I64(STEP_WORDS))
    for line in range(4):  # a step reads as much as four cache lines hold
        if takes_whole_rows:
            prefetch(builder, word_at(builder, row_at(I64(LANES), I64(0)), column, LANES, 16 * line))
        else:
            ahead = builder.add(builder.and_(column, I64(12)), I64(LANES + line))
            prefetch(builder, row_at(ahead, builder.and_(column, I64(-16))))
    a, b, c, d = (Vector.of_quarters(builder, [row_at(I64(r), column) for r in range(i, LANES, 4)]) for i in range(4))
    low, high = (0, 4, 1, 5), (2, 6, 3, 7)
    halves = [(a.mix_quarters(b, order), c.mix_quarters(d, order)) for order in (low, high)]
    return [upper.mix_quarters(lower, order) for upper, lower in halves for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
