"""The launches of softmax_rows.cl."""

import math
from functools import partial

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, Walk, divisor
from gpu.include.post import post_code
from gpu.runtime.launch import (
    GROUP,
    Input,
    Launch,
    Output,
    Program,
    Scratch,
    Traits,
    Variant,
    bytes_ahead,
    groups_for,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.softmax import Softmax

_MOST_HELD = 32  # elements in an item's registers
_LEAST_HELD = 4
_WORTH_SHARING = 8  # an item with no more elements than this would gain less than the sharing costs
_ITEMS = 128
_FILL = 512  # items for each compute unit
_SECTOR = 32  # bytes
_ARGS = Struct("softmax_rows.cl", "SoftmaxArgs")


def _launches(problem: Problem[Softmax], traits: Traits, fill: int = _FILL) -> list[Launch]:
    (x,), y = problem.inputs, problem.output
    require(x.count, "the input is empty")
    require(y.written == y.shape, "the output has tail lanes")
    axis, feature = problem.op.axis % x.rank, problem.feature_axis or 0
    length, count = x.shape[axis], x.count // x.shape[axis]
    (source, from_step), (target, to_step) = _rows_of(x, axis), _rows_of(y, axis)
    is_contiguous = from_step == to_step == 1
    require(is_contiguous or length <= _MOST_HELD, f"over {_MOST_HELD} elements of a row lie apart")

    vector = 16 // max(x.itemsize, y.itemsize)
    starts = [step for rows in (source, target) for step in (rows.base, *(stride for _, stride in rows.dims))]
    run = math.gcd(vector, length, *starts) if is_contiguous else 1
    items = GROUP if run > 1 and _ITEMS * _MOST_HELD < length <= GROUP * _MOST_HELD else _ITEMS
    parts = groups_for(length, items * _MOST_HELD)
    require(parts <= items, f"a row has over {items * items * _MOST_HELD:,} elements")
    width = min(items, power_of_two_above(groups_for(length, _MOST_HELD)))
    # More items take fewer elements each, while the device has room for them, or their loads would fill no sector.
    while is_contiguous and width < items and width * _WORTH_SHARING < length:
        if count * width >= fill * traits.compute_units and width * run * x.itemsize >= _SECTOR:
            break
        width *= 2
    require(count * parts * width < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")

    args = _ARGS(
        **{"from": source.pack(), "to": target.pack()},
        from_step=from_step,
        to_step=to_step,
        parts=divisor(parts),
        rows_per_feature=divisor(math.prod(x.shape[a] for a in range(feature + 1, x.rank) if a != axis)),
        features=divisor(problem.features),
        ahead=bytes_ahead(x),
        rows=count,
        length=length,
        width_shift=width.bit_length() - 1,
        is_along_features=axis == feature,
    )
    post = post_code(problem)
    defines = {"SRC": x.dtype.upper(), "DST": y.dtype.upper(), "RUN": run, "ITEMS": items, "IN_PARTS": parts > 1}
    defines |= {"DROPS_TINY": y.dtype == "f16" and not problem.post, "IS_CONTIGUOUS": is_contiguous}
    # On a CPU's driver, every further program only costs a build.
    held = min(_MOST_HELD, max(_LEAST_HELD, run, power_of_two_above(groups_for(length, width))))
    defines |= {"IS_GPU": traits.is_gpu, "HELD": held if traits.is_gpu else _MOST_HELD}
    defines["WIDTH"] = width if traits.is_gpu or not is_contiguous else 0
    defines["LAST_RUN"] = -1 if traits.is_emulated or parts > 1 else (length - 1) // (width * run)
    program, groups = Program.of("softmax_rows.cl", defines | post.defines), groups_for(count * parts * width, items)
    if parts == 1:
        return [Launch(program, "softmax_rows", groups, [Input(0), Output(0), post.table, args], items)]
    maxima, sums = Scratch(4 * groups), Scratch(4 * groups)
    return [
        Launch(program, "softmax_maxima", groups, [Input(0), maxima, args], items),
        Launch(program, "softmax_sums", groups, [Input(0), maxima, sums, args], items),
        Launch(program, "softmax_quotients", groups, [Input(0), maxima, sums, Output(0), post.table, args], items),
    ]


def _lacks_pairs(traits: Traits) -> str | None:
    return "without NVIDIA's conversion of pairs it is rows" if traits.is_emulated else None


def _paired(problem: Problem[Softmax], traits: Traits, fill: int = _FILL) -> list[Launch]:
    require(problem.output.itemsize == 2, "the output is not 16-bit")
    return _launches(problem, traits, fill)


def _rows_of(layout: Layout, axis: int) -> tuple[Walk, int]:
    """The walk to each row's first element, and the step along a row."""
    rows = Walk.over(layout, [other for other in range(layout.rank) if other != axis])
    elements = Walk.over(layout, [axis])
    return rows._replace(base=rows.base + elements.base), elements.dims[0][1] if elements.dims else 1


ROWS = Variant("rows", _launches, tiles=lambda *_: {"few items": partial(_launches, fill=0)})
PAIRED_ROWS = Variant(
    "paired_rows",
    _paired,
    needs=Feature.MMA,  # the conversion of pairs came with the same generation
    unsupported=_lacks_pairs,
    tiles=lambda *_: {"few items": partial(_paired, fill=0)},
)
