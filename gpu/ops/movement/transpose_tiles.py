"""A transpose whose input and output keep different axes side by side, through transpose_tiles.cl."""

import math

from gpu.include.addressing import INDEX_LIMIT, Walk, divisor
from gpu.include.post import post_code
from gpu.ops.movement.transform import conversion_defines
from gpu.ops.movement.transform_blocks import Dimension, dimensions
from gpu.runtime.launch import Declined, Input, Launch, Output, Program, Traits, bytes_ahead, groups_for, require
from gpu.runtime.structs import Struct
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.reorder import conversion
from opspec.ops.transpose import Transpose
from opspec.selection import as_reorder

_ITEMS = 128
_SIDE = 64
_ARGS = Struct("transpose_tiles.cl", "TransposeArgs")


def launches(problem: Problem[Transpose], traits: Traits) -> list[Launch]:
    (x,), y = problem.inputs, problem.output
    require(max(x.itemsize, y.itemsize) <= 4, "the elements are 64-bit")
    require(not problem.post_varies, "post-ops vary by feature")
    rows, columns, planes = _split(problem)
    source = Walk(x.offset([0] * x.rank), [(each.size, each.source) for each in planes])
    target = Walk(y.offset([0] * y.rank), [(each.size, each.target) for each in planes])
    row_tiles, column_tiles = groups_for(rows.size, _SIDE), groups_for(columns.size, _SIDE)
    groups = source.size * row_tiles * column_tiles
    require(max(groups * _ITEMS, rows.size, columns.size) < INDEX_LIMIT, "an index needs more than 31 bits")

    def run_of(walk: Walk, length: int, step: int) -> int:
        vector = 16 // max(x.itemsize, y.itemsize)
        run = math.gcd(vector, length, step, walk.base, *(stride for _, stride in walk.dims))
        return run if run == vector or traits.is_gpu else 1  # on a CPU's driver, further programs only cost builds

    reorder = as_reorder(problem, x)
    post, path = post_code(reorder), conversion(reorder)
    defines = conversion_defines(x, y, path) | {
        "TERMS": 0,
        "READ_RUN": run_of(source, columns.size, rows.source),
        "WRITE_RUN": run_of(target, rows.size, columns.target),
        "IS_GPU": traits.is_gpu,
    }
    args = _ARGS(
        source=source.pack(),
        target=target.pack(),
        source_row_step=rows.source,
        target_column_step=columns.target,
        row_tiles=divisor(row_tiles),
        column_tiles=divisor(column_tiles),
        ahead=bytes_ahead(x),
        rows=rows.size,
        columns=columns.size,
    )
    program = Program.of("transpose_tiles.cl", defines | post.defines)
    return [Launch(program, "transpose_tiles", groups, [Input(0), Output(0), post.table, args], _ITEMS)]


def is_slow(problem: Problem[Transpose], traits: Traits) -> str | None:
    rows, columns, _ = _split(problem)
    filled = math.prod(side.size / (groups_for(side.size, _SIDE) * _SIDE) for side in (rows, columns))
    return "its tiles would be mostly empty" if filled < 0.2 else None


def moved_axes(problem: Problem[Transpose]) -> list[Axis]:
    """The input's axis for each of the output's."""
    (x,) = problem.inputs
    return [x.axes[axis] for axis, _ in problem.op.selection(x).moves if axis is not None]


def _split(problem: Problem[Transpose]) -> tuple[Dimension, Dimension, list[Dimension]]:
    """The dimension that lies side by side in the output, the one that does in the input, and the others."""
    (x,), y = problem.inputs, problem.output
    require(all(axis.block == 1 for axis in (*x.axes, *y.axes)), "a format is blocked")
    merged = dimensions(y.shape, moved_axes(problem), y.axes)[::-1]
    rows = merged.pop()
    columns = next((each for each in merged if each.source == 1), None)
    if columns is None:
        raise Declined("no other axis lies side by side in the input")
    merged.remove(columns)
    require(len(merged) <= 3, "it has too many axes")
    return rows, columns, merged
