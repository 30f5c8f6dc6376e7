"""The launch of pool_windows.cl."""

import math

from gpu.include.addressing import INDEX_LIMIT, Planes, divisor
from gpu.include.post import post_code
from gpu.ops.conv.conv_volume import volume_struct
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, groups_for, require
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.avg_pool import AvgPool
from opspec.pooling import Pool

_ITEMS = 128
_WIDEST_PACK = 8
_KERNELS = ((1, 2, 2), (1, 3, 3), (1, 5, 5), (2, 2, 2), (3, 3, 3))  # each costs a build
_ARGS = Struct("pool_windows.cl", "WindowArgs")


def _launches(problem: Problem[Pool], traits: Traits) -> list[Launch]:
    op, (x,), y = problem.op, problem.inputs, problem.output
    windows = op.windows_3d(x.rank)
    kernel = tuple(w.taps for w in windows)
    is_usual = kernel in _KERNELS and all(w.dilation == 1 for w in windows)
    require(is_usual, "needs a window of 2x2, 3x3, 5x5, 2x2x2 or 3x3x3, without dilation")
    require(max(x.itemsize, y.itemsize) <= 4, "the elements are 64-bit")
    require(y.written[0] == y.shape[0], "the output's batch has tail lanes")
    pack = min(_WIDEST_PACK, 16 // max(x.itemsize, y.itemsize))
    require(_has_packs(x, pack) and _has_packs(y, pack), f"features do not lie in aligned packs of {pack}")
    input_size, output_size = ((1, *side.shape[2:])[-3:] for side in (x, y))
    reach = max(w.lower + size + w.upper + w.stride for w, size in zip(windows, input_size, strict=True))
    written, block = y.written[1], y.axes[1].block
    packs = (block if block > 1 else written) // pack
    tiles = groups_for(written, packs * pack)
    items = y.shape[0] * tiles * math.prod(output_size) * packs
    require(max(2 * reach, items * pack) < INDEX_LIMIT - _ITEMS, "an index needs more than 31 bits")

    args = _ARGS(
        x=volume_struct(x),
        y=volume_struct(y),
        tiles=divisor(tiles),
        output_size=list(map(divisor, output_size)),
        packs=divisor(packs),
        input_size=input_size,
        strides=[w.stride for w in windows],
        lower=[w.lower for w in windows],
        upper=[w.upper for w in windows],
        features=y.shape[1],
        written_features=written,
        items=items,
    )
    post = post_code(problem)
    defines = {
        "SRC": x.dtype.upper(),
        "DST": y.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "PACK": pack,
        "LAYERS": kernel[0],
        "TAPS": kernel[1],
        "IS_AVERAGE": isinstance(op, AvgPool),
        "WITH_PADS": isinstance(op, AvgPool) and op.count_include_pad,
    }
    program, arguments = Program.of("pool_windows.cl", defines | post.defines), [Input(0), Output(0), post.table, args]
    return [Launch(program, "pool_windows", groups_for(items, _ITEMS), arguments, _ITEMS)]


def _has_packs(layout: Layout, pack: int) -> bool:
    batch, feature, *space = layout.axes
    steps = [layout.shape[1], layout.written[1], layout.offset([0] * layout.rank)]
    steps += [axis.stride for axis in (batch, *space)]
    steps += [batch.inner_stride] * (batch.block > 1) + [feature.stride] * (feature.block > 1)
    return math.gcd(pack, *steps) == pack == Planes.of(layout).feature_run(pack)


WINDOWS = Variant("windows", _launches)
