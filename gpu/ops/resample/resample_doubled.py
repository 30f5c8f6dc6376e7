"""The launch of resample_doubled.cl: the upsampling by two of decoders and feature pyramids."""

import math

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor, small_volume
from gpu.include.post import post_code
from gpu.ops.movement.transform import conversion_defines
from gpu.ops.resample.resample_taps import nearest_indices, taps_of
from gpu.runtime.launch import (
    Constant,
    Declined,
    Input,
    Launch,
    Output,
    Program,
    Traits,
    bytes_ahead,
    groups_for,
    require,
)
from gpu.runtime.structs import Struct
from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.reorder import conversion
from opspec.ops.resample import Resample, Stretch, rounds_to_even
from opspec.selection import as_reorder

_ITEMS = 128
_ARGS = Struct("resample_doubled.cl", "DoubledArgs")


def launches(problem: Problem[Resample], traits: Traits) -> list[Launch]:
    op, x, y = problem.op, problem.inputs[0], problem.output
    stretches, blends, reorder = op.stretches(x), op.blends(x), as_reorder(problem, x)
    is_doubled = x.rank in (4, 5) and y.shape == (*x.shape[:2], *(2 * size for size in x.shape[2:]))
    axes = sorted(range(2, x.rank), reverse=True)
    order = [each.axis for each in stretches]
    require(
        is_doubled and order == axes and op.roi is None, "it does not just double each side of an image or a volume"
    )
    require(not op.is_fixed_point(x) if blends else conversion(reorder) == "copy", "it converts integers or copies")
    require(max(x.itemsize, y.itemsize) <= 4, "the elements are 64-bit")
    require(y.written == y.shape, "the output has tail lanes")
    pack = min(8 if blends else 16, 16 // max(x.itemsize, y.itemsize))
    source, target = small_volume(x, pack), small_volume(y, pack)
    require(2 * y.count < INDEX_LIMIT, "an index needs more than 31 bits")

    windows = [_window(op, each, blends) for each in reversed(stretches)]
    phases, weights = zip(*[(0, np.zeros((0, 2), np.float32))] * (5 - x.rank), *windows, strict=True)
    sizes = (1, *x.shape[2:])[-3:]
    cells = [sizes[0] + phases[0], sizes[1] + phases[1], 2 * sizes[2]]
    tile = math.gcd(y.axes[1].block, y.shape[1]) if y.axes[1].block > 1 else y.shape[1]
    items = math.prod([*y.shape[:2], *cells]) // pack
    args = _ARGS(
        x=source,
        y=target,
        tiles=divisor(y.shape[1] // tile),
        cells=map(divisor, cells),
        packs=divisor(tile // pack),
        input_size=sizes,
        phases=phases,
        first_weights=np.cumsum([0, *map(len, weights[:2])]),
        ahead=bytes_ahead(x),
        items=items,
    )
    post = post_code(reorder)
    defines = conversion_defines(x, y, "float" if blends else "copy") | post.defines
    defines |= {"AXES": len(axes), "TAPS": 1 + blends, "PACK": pack, "FIXED_POINT": 0}
    defines["ROUNDS"] = blends and rounds_to_even(problem)
    arguments = [Input(0), Output(0), post.table, Constant(np.concatenate(weights)) if blends else None, args]
    program = Program.of("resample_doubled.cl", defines)
    return [Launch(program, "resample_doubled", groups_for(items, _ITEMS), arguments, _ITEMS, reads_early=(3,))]


def _window(op: Resample, stretch: Stretch, blends: bool) -> tuple[int, Array]:
    """An axis's phase, and the two weights of each output."""
    outputs = np.arange(stretch.m)
    if not blends:
        require(np.array_equal(nearest_indices(op, stretch), outputs // 2), "elements are not just repeated")
        return 0, np.zeros((0, 2), np.float32)
    taps = taps_of(op, stretch, is_fixed_point=False)
    for phase in (1, 0) if stretch.size >= 2 else ():
        if moved := taps.moved(((outputs + phase) // 2 - phase).clip(0, stretch.size - 2), 2):
            return phase, moved.weights.T.copy()
    raise Declined("its windows are not two neighbours that move on at every second output")
