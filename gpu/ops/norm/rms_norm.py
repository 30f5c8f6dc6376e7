"""The variants of RMS norm: one kernel for aligned rows, and one that finds its rows by strides or in any layout."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, axis_struct
from gpu.include.post import post_code
from gpu.ops.movement.zero_tails import zero_tails
from gpu.ops.reduce.tree_reduce import DEPTH, Partition, has_aligned_chunks, span
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, also_for_nvidia, bytes_ahead, require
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
    defines = post.defines | _dtypes(problem)
    defines |= {"STRIDED": strided, "HELD": held, "REREADS": split.chunks > held or not strided}
    defines |= {"PACKED": strided and y.axes[last].stride == 1 and y.itemsize <= 4}
    program = Program.of("rms_norm.cl", defines)
    return [Launch(program, "rms_norm", split.work_groups, arguments), *zero_tails(y, traits)]


def _rows(problem: Problem[RmsNorm], traits: Traits) -> list[Launch]:
    (x, scale), y, post = problem.inputs, problem.output, post_code(problem)
    *kept, last = range(x.rank)
    require(not problem.post_varies, "post-ops vary by feature")
    require(y.written == y.shape and y.itemsize <= 4, "the output has tail lanes or 64-bit elements")
    is_aligned = all(has_aligned_chunks(each, [each.rank - 1]) for each in (x, scale, y))
    require(is_aligned, f"a row is not a run of whole, aligned chunks of {DEPTH}")
    split = Partition.of(x, kept, [last])
    require(split.chunks <= _MOST_HELD, "a row does not fit in a work-group's registers")
    require(scale.size < INDEX_LIMIT, "an index needs more than 31 bits")
    walks = [span(side, kept, True, side.axes[last].offset(0)) for side in (x, y)]
    sizes = *map(np.uint32, (split.groups, split.length, scale.offset([0]))), bytes_ahead(scale)
    arguments = [Input(0), Input(1), Output(0), post.table, *walks, *sizes, np.float32(problem.op.epsilon)]
    defines = _dtypes(problem) | {"STRIDED": True, "HELD": split.chunks, "SIZE_SHIFT": split.size.bit_length() - 1}
    return [
        Launch(
            Program.of("rms_norm_rows.cl", defines | post.defines),
            "rms_norm_rows",
            split.work_groups,
            arguments,
            reads_early=(3,),
        )
    ]


def _dtypes(problem: Problem[RmsNorm]) -> dict[str, Any]:
    layouts = zip(("SRC", "SCALE_TYPE", "DST"), (*problem.inputs, problem.output), strict=True)
    return {name: layout.dtype.upper() for name, layout in layouts}


VARIANTS = (
    *also_for_nvidia(Variant("rows", _rows)),
    Variant("strided", partial(_launches, True)),
    Variant("general", partial(_launches, False)),
)
