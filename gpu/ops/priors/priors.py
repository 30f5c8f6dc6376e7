"""The one variant of both prior box ops."""

import numpy as np

from gpu.include.addressing import axis_struct
from gpu.include.post import post_code
from gpu.runtime.launch import Constant, Launch, Output, Program, Traits, Variant, looping_groups
from gpu.runtime.structs import Struct, table_bytes
from opspec.op import Problem
from opspec.priors import Prior, Priors

_PRIOR = Struct("priors.cl", "Prior")
_ANCHORS = Struct("priors.cl", "Anchors")


def _general(problem: Problem[Priors], traits: Traits) -> list[Launch]:
    op, y, post = problem.op, problem.output, post_code(problem)
    priors, (offset, steps), boxes = op.priors(), op.spacing(), y.shape[1] // 4
    (step_x, step_y), (height, width), (rows, columns) = steps or (0, 0), op.image, op.grid
    anchors = _ANCHORS(
        offset=offset,
        step_x=step_x,
        step_y=step_y,
        image_width=width,
        image_height=height,
        variances=op.variance,
        has_steps=steps is not None,
        divides=op.divides,
        rows=rows,
        columns=columns,
        priors=len(priors),
    )
    shapes = _PRIOR.table(len(priors))
    for field, column in zip(Prior._fields, np.array(priors, np.float32).T, strict=True):
        shapes[field] = column
    arguments = [Output(0), post.table, Constant(table_bytes(shapes)), anchors, *map(axis_struct, y.axes)]
    program = Program.of("priors.cl", {"DST": y.dtype.upper()} | post.defines)
    return [Launch(program, "priors", looping_groups(boxes, traits), [*arguments, np.int64(boxes)])]


VARIANTS = (Variant("general", _general),)
