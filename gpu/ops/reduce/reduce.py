"""Reduce's variants: one kernel, which finds its elements by strides or in any layout."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpu.include.post import post_code
from gpu.ops.movement.zero_tails import zero_tails
from gpu.ops.reduce.tree_reduce import DEPTH, Partition, has_aligned_chunks, span
from gpu.runtime.launch import Input, Launch, Output, Program, Scratch, Traits, Variant, also_for_nvidia, groups_for
from layouts import Layout
from layouts.dtypes import FLOATS
from opspec.op import Problem
from opspec.ops.reduce import Reduce

_MOST_CHUNKS = 8  # for each item; past that, several work-groups and a second launch are faster
_PART_CHUNKS = 2
_MOST_PARTS = 1 << 15  # inside every device's limit for a second dimension


def _launches(strided: bool, problem: Problem[Reduce], traits: Traits) -> list[Launch]:
    (x,), y, op = problem.inputs, problem.output, problem.op
    kept, reduced = op.split_axes(x.rank)
    whole, post = Partition.of(x, kept, reduced).thinned(traits, _MOST_CHUNKS), post_code(problem)
    feature_every = 1 if problem.feature_axis is None else math.prod(y.shape[problem.feature_axis + 1 :])
    defines = post.defines | {
        "DST": y.dtype.upper(),
        "HOW": "SUM" if op.function == "mean" else op.function.upper(),
        "MEAN": op.function == "mean",
        "EXACT": y.dtype not in FLOATS and op.function != "mean" and not problem.post,
        "STRIDED": strided,
    }

    def launch(buffer: Any, source: Layout, axes: Sequence[Sequence[int]], chunks: int, parts: Any) -> Launch:
        split = whole if source is x else Partition.of(source, *axes)
        spans = [*(span(source, each, strided) for each in axes), span(y, range(y.rank), strided)]
        sizes = split.pack(chunks, feature_every, problem.features)
        arguments = [buffer, Output(0), parts, post.table, sizes, *spans, np.float32(whole.length)]
        groups = (split.work_groups, groups_for(split.length, DEPTH * split.size * chunks) if parts else 1)
        own = {"SRC": source.dtype.upper(), "ALIGNED": strided and has_aligned_chunks(source, axes[1])}
        return Launch(Program.of("reduce.cl", defines | own), "reduce", groups, arguments)

    if whole.chunks <= _MOST_CHUNKS:
        return [launch(Input(0), x, (kept, reduced), whole.chunks, None), *zero_tails(y, traits)]
    chunks = max(_PART_CHUNKS, whole.chunks // _MOST_PARTS)
    parts = Layout(
        (whole.groups, groups_for(whole.length, DEPTH * whole.size * chunks)), "f32" if x.dtype in FLOATS else "i64"
    )
    scratch, last = Scratch(parts.nbytes), ((0,), (1,))
    return [
        launch(Input(0), x, (kept, reduced), chunks, scratch),
        launch(scratch, parts, last, Partition.of(parts, *last).chunks, None),
        *zero_tails(y, traits),
    ]


VARIANTS = (
    *also_for_nvidia(Variant("strided", partial(_launches, True))),
    Variant("general", partial(_launches, False)),
)
