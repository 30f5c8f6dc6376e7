"""The variants of RMS norm: one kernel, which finds its rows by strides or in any layout."""

import math
from functools import partial

import numpy as np

from gpu.include.addressing import axis_struct
from gpu.include.post import post_code
from gpu.ops.movement.zero_tails import zero_tails
from gpu.ops.reduce.tree_reduce import Partition, span
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant
from opspec.op import Problem
from opspec.ops.rms_norm import RmsNorm

_MOST_HELD = 4


def _launches(strided: bool, problem: Problem[RmsNorm], traits: Traits) -> list[Launch]:
    (x, scale), y, post = problem.inputs, problem.output, post_code(problem)
    *kept, last = range(x.rank)
    split = Partition.of(x, kept, [last])
    held = min(split.chunks, _MOST_HELD) if strided else 1
    arguments = [
        *(
            Input(0),
            Input(1),
            Output(0),
            post.table,
            split.pack(split.chunks, math.prod(x.shape[2:-1]), problem.features),
        ),
        *(span(x, kept, strided), span(x, [last], strided), span(y, kept, strided), axis_struct(y.axes[last])),
        *(np.int64(scale.offset([0])), np.float32(problem.op.epsilon), np.int32(last == problem.feature_axis)),
    ]
    defines = post.defines | {"SRC": x.dtype.upper(), "SCALE_TYPE": scale.dtype.upper(), "DST": y.dtype.upper()}
    defines |= {"STRIDED": strided, "HELD": held, "REREADS": split.chunks > held or not strided}
    defines |= {"PACKED": strided and y.axes[last].stride == 1 and y.itemsize <= 4}
    program = Program.of("rms_norm.cl", defines)
    return [Launch(program, "rms_norm", split.work_groups, arguments), *zero_tails(y, traits)]


VARIANTS = (Variant("strided", partial(_launches, True)), Variant("general", partial(_launches, False)))
