"""Scatter: TopK's kernels sort the indices, and one more kernel applies the updates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, placement_struct, shape_struct
from gpu.runtime.choice import choose
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, looping_groups
from gpu.runtime.stages import joined
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem, describe
from opspec.ops.elementwise import Elementwise
from opspec.ops.reorder import Reorder
from opspec.ops.scatter import Scatter
from opspec.ops.topk import Topk
from opspec.selection import as_reorder
from opspec.stages import Stage, Written

_LINES = Struct("scatter.cl", "Lines")


def _general(problem: Problem[Scatter], traits: Traits) -> Sequence[Launch]:
    op, (x, indices, updates), y = problem.op, problem.inputs, problem.output
    if not updates.count:
        return choose(as_reorder(problem, x), traits).launches
    axis = op.axis % x.rank
    size, length = x.shape[axis], op.updates_shape(x, indices)[axis]
    key = "i32" if max(size, length) < INDEX_LIMIT else "i64"
    inside = Elementwise(f"min(max(where(x0 < 0, x0 + {size}, x0), 0), {size - 1})")
    keys = describe(inside, [indices], format="plain", dtype=key)
    lines = Layout(indices.shape if op.elements else [length if a == axis else 1 for a in range(x.rank)], key)
    sort = describe(Topk(length, axis, largest=False, index_dtype=key), [lines])
    stages = [Stage(keys, [1]), Stage(sort, [Written(keys)])]
    if not updates.is_dense:
        stages.append(Stage(describe(Reorder(), [updates], format="plain"), [2]))
    dense_updates = 2 if updates.is_dense else Written(stages[-1].problem)
    is_last = not problem.post and y.dtype == x.dtype
    bare = problem if is_last else Problem(op, problem.inputs, (Layout(x.shape, x.dtype),))
    stages.append(Stage(bare, [0, Written(sort), Written(sort, 1), dense_updates]))
    if not is_last:
        stages.append(Stage(as_reorder(problem), [Written(bare)]))
    launches = [
        [_applied(bare, lines, traits)] if stage.problem is bare else choose(stage.problem, traits).launches
        for stage in stages
    ]
    return joined(stages, launches)


def _applied(problem: Problem[Scatter], indices: Layout, traits: Traits) -> Launch:
    """`indices` is the layout of the sorted ones, with the rank of x. Items follow the output's memory order."""
    op, x, y = problem.op, problem.inputs[0], problem.output
    axis, updates = op.axis % x.rank, Layout(op.updates_shape(x, problem.inputs[1]), x.dtype)

    def ordered(values: Sequence[Any]) -> list[Any]:
        return [values[a] for a in y.memory_order]

    def between_lines(layout: Layout) -> bytes:
        strides = [0 if a == axis or size == 1 else layout.axes[a].stride for a, size in enumerate(layout.shape)]
        return shape_struct(ordered(strides))

    lines = _LINES(
        reach=shape_struct(ordered([x.shape[a] if a == axis else size for a, size in enumerate(updates.shape)])),
        index_strides=between_lines(indices),
        update_strides=between_lines(updates),
        is_along=shape_struct(ordered([int(a == axis) for a in range(x.rank)])),
        length=updates.shape[axis],
        index_step=indices.axes[axis].stride,
        update_step=updates.axes[axis].stride,
    )
    count = math.prod(y.written)
    arguments = [
        *(*map(Input, range(4)), Output(0)),
        *(placement_struct(ordered(x.axes)), placement_struct(ordered(y.axes)), lines),
        *(shape_struct(ordered(y.shape)), shape_struct(ordered(y.written)), np.int64(count)),
    ]
    key = "int" if indices.dtype == "i32" else "long"
    program = Program.of("scatter.cl", {"DTYPE": x.dtype.upper(), "KEY": key, "REDUCTION": op.reduction.upper()})
    return Launch(program, "scatter", looping_groups(count, traits), arguments)


VARIANTS = (Variant("general", _general),)
