"""Max pooling's variants: one kernel, on packs of features or on single elements."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu.include.addressing import UNUSED_AXIS, Planes, placement_struct, shape_struct
from gpu.include.post import post_code
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, groups_for, looping_groups, require
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool, Window

_PACK = 4  # wider packs leave too few items for the small tensors that detectors pool


def _packs(problem: Problem[MaxPool], traits: Traits) -> list[Launch]:
    runs = [Planes.of(side).feature_run(_PACK) for side in (problem.inputs[0], problem.output)]
    require(min(runs) == _PACK, "features lie apart")
    return _launches(problem, traits, _PACK)


def _launches(problem: Problem[MaxPool], traits: Traits, pack: int = 1) -> list[Launch]:
    (x,), y, post = problem.inputs, problem.output, post_code(problem)

    def five(values: Sequence[Any], filler: Any) -> list[Any]:
        return [*values[:2], *[filler] * (5 - x.rank), *values[2:]]

    windows = [Window(1, 1, 1, 0, 0)] * (5 - x.rank) + problem.op.windows(x.rank - 2)
    features, written = y.axes[1], five(y.written, 1)
    tile = groups_for(features.block if features.block > 1 else written[1] if features.stride == 1 else 1, pack)
    items = [written[0], groups_for(written[1], tile * pack), *written[2:], tile]
    arguments = [
        *(Input(0), Output(0), post.table, *(placement_struct(five(side.axes, UNUSED_AXIS)) for side in (x, y))),
        *(struct.pack("<5q", *window[:4], size) for window, size in zip(windows, five(x.shape, 1)[2:], strict=True)),
        *(shape_struct(items), shape_struct(five(y.shape, 1)), np.int64(written[1]), np.int64(math.prod(items))),
    ]
    program = Program.of("max_pool.cl", post.defines | {"SRC": x.dtype.upper(), "DST": y.dtype.upper(), "PACK": pack})
    return [Launch(program, "max_pool", looping_groups(math.prod(items), traits), arguments)]


VARIANTS = (Variant("packs", _packs), Variant("general", _launches))
