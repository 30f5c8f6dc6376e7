"""Launches a kernel that is built on pool.h. Its file and its function are named after the op."""

import math
from collections.abc import Sequence
from typing import Any

from gpu.include.addressing import UNUSED_AXIS, Planes, placement_struct, shape_struct
from gpu.include.post import post_code
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, groups_for, looping_groups, require
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.pooling import Pool

_WINDOW = Struct("pool.h", "Window")
_JOB = Struct("pool.h", "PoolJob")


def pack_size(problem: Problem[Pool], most: int) -> int:
    """How many features, from 4 to `most`, lie side by side in both the input and the output."""
    pack = min(Planes.of(side).feature_run(most) for side in (problem.inputs[0], problem.output))
    require(pack >= 4, "features lie apart")
    return pack


def pool_launches(problem: Problem[Pool], traits: Traits, pack: int = 1, **defines: Any) -> list[Launch]:
    (x,), y, post = problem.inputs, problem.output, post_code(problem)

    def five(values: Sequence[Any], filler: Any) -> list[Any]:
        return [*values[:2], *[filler] * (5 - x.rank), *values[2:]]

    sides = zip(problem.op.windows_3d(x.rank), five(x.shape, 1)[2:], strict=True)
    depth, height, width = (_WINDOW(**window._asdict(), size=size) for window, size in sides)
    features, written = y.axes[1], five(y.written, 1)
    tile = groups_for(features.block if features.block > 1 else written[1] if features.stride == 1 else 1, pack)
    items = [written[0], groups_for(written[1], tile * pack), *written[2:], tile]
    job = _JOB(
        source=placement_struct(five(x.axes, UNUSED_AXIS)),
        target=placement_struct(five(y.axes, UNUSED_AXIS)),
        depth=depth,
        height=height,
        width=width,
        items=shape_struct(items),
        shape=shape_struct(five(y.shape, 1)),
        written_features=written[1],
        item_count=math.prod(items),
    )
    defines |= post.defines | {"SRC": x.dtype.upper(), "DST": y.dtype.upper(), "PACK": pack}
    name, groups = problem.op.name, looping_groups(math.prod(items), traits)
    return [Launch(Program.of(f"{name}.cl", defines), name, groups, [Input(0), Output(0), post.table, job])]
