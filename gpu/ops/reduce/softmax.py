"""Softmax's variants. The last three share one kernel, which finds its rows by strides or in any layout."""

import math
from functools import partial

import numpy as np

from gpu.include.addressing import axis_struct
from gpu.include.post import post_code
from gpu.ops.movement.zero_tails import zero_tails
from gpu.ops.reduce.softmax_rows import PAIRED_ROWS, ROWS
from gpu.ops.reduce.tree_reduce import Partition, span
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, require
from opspec.op import Problem
from opspec.ops.softmax import Softmax


def _launches(strided: bool, rereads: bool, problem: Problem[Softmax], traits: Traits) -> list[Launch]:
    (x,), y = problem.inputs, problem.output
    axis, feature = problem.op.axis % x.rank, problem.feature_axis or 0
    kept = [other for other in range(x.rank) if other != axis]
    split, post = Partition.of(x, kept, [axis]), post_code(problem)
    require(rereads or split.chunks == 1, "a row does not fit in a work-group's registers")
    feature_every = math.prod(x.shape[other] for other in kept if other > feature)
    arguments = [
        *(Input(0), Output(0), post.table, split.pack(split.chunks, feature_every, problem.features)),
        *(span(x, kept, strided), span(x, [axis], strided), span(y, kept, strided), axis_struct(y.axes[axis])),
        np.int32(axis == feature),
    ]
    defines = post.defines | {"SRC": x.dtype.upper(), "DST": y.dtype.upper(), "STRIDED": strided}
    defines |= {"REREADS": rereads, "PACKED": strided and y.axes[axis][1:3] == (1, 1) and y.itemsize <= 4}
    return [Launch(Program.of("softmax.cl", defines), "softmax", split.work_groups, arguments), *zero_tails(y, traits)]


VARIANTS = (
    PAIRED_ROWS,
    ROWS,
    Variant("short", partial(_launches, True, False)),
    Variant("long", partial(_launches, True, True)),
    Variant("general", partial(_launches, False, True)),
)
