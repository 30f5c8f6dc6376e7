"""The launch of pool_windows.cl."""

import math

from gpu.include.addressing import INDEX_LIMIT, divisor, small_volume
from gpu.include.post import post_code
from gpu.runtime.launch import (
    Input,
    Launch,
    Output,
    Program,
    Traits,
    Variant,
    also_for_nvidia,
    bytes_ahead,
    groups_for,
    require,
)
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.avg_pool import AvgPool
from opspec.pooling import Pool

_ITEMS = 128
_ROWS = 4  # outputs of an item, where their windows share most lines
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
    source, target = small_volume(x, pack), small_volume(y, pack)
    input_size, output_size = ((1, *side.shape[2:])[-3:] for side in (x, y))
    reach = max(w.lower + size + w.upper + w.stride for w, size in zip(windows, input_size, strict=True))
    written, block = y.written[1], y.axes[1].block
    packs = (block if block > 1 else written) // pack
    tiles = groups_for(written, packs * pack)
    has_registers = not ((traits.is_gpu and traits.is_emulated) or isinstance(op, AvgPool))
    rows = _ROWS if kernel[0] == windows[1].stride == 1 and has_registers else 1
    cells = output_size[0], groups_for(output_size[1], rows), output_size[2]
    items = y.shape[0] * tiles * math.prod(cells) * packs
    require(max(2 * reach, items * pack) < INDEX_LIMIT - _ITEMS, "an index needs more than 31 bits")

    args = _ARGS(
        x=source,
        y=target,
        tiles=divisor(tiles),
        output_size=list(map(divisor, cells)),
        packs=divisor(packs),
        input_size=input_size,
        strides=[w.stride for w in windows],
        lower=[w.lower for w in windows],
        upper=[w.upper for w in windows],
        height=output_size[1],
        features=y.shape[1],
        written_features=written,
        ahead=bytes_ahead(x),
        items=items,
    )
    post = post_code(problem)
    defines = {
        "SRC": x.dtype.upper(),
        "DST": y.dtype.upper(),
        "IS_GPU": traits.is_gpu,
        "PACK": pack,
        "LAYERS": kernel[0],
        "ROWS": rows,
        "TAPS": kernel[1],
        "IS_AVERAGE": isinstance(op, AvgPool),
        "WITH_PADS": isinstance(op, AvgPool) and op.count_include_pad,
    }
    program, arguments = Program.of("pool_windows.cl", defines | post.defines), [Input(0), Output(0), post.table, args]
    return [Launch(program, "pool_windows", groups_for(items, _ITEMS), arguments, _ITEMS)]


WINDOWS = also_for_nvidia(Variant("windows", _launches))
