"""The one variant of both prior box ops."""

import struct

import numpy as np

from gpu.include.addressing import axis_struct
from gpu.include.post import post_code
from gpu.runtime.launch import Constant, Launch, Output, Program, Traits, Variant, looping_groups
from opspec.op import Problem
from opspec.priors import Priors


def _general(problem: Problem[Priors], traits: Traits) -> list[Launch]:
    op, y, post = problem.op, problem.output, post_code(problem)
    priors, (offset, steps), boxes = op.priors(), op.spacing(), y.shape[1] // 4
    numbers = offset, *(steps or (0, 0)), *op.image[::-1], *op.variance
    anchors = struct.pack("<9f5I", *numbers, steps is not None, op.divides, *op.grid, len(priors))
    arguments = [Output(0), post.table, Constant(np.array(priors, np.float32)), anchors, *map(axis_struct, y.axes)]
    program = Program.of("priors.cl", {"DST": y.dtype.upper()} | post.defines)
    return [Launch(program, "priors", looping_groups(boxes, traits), [*arguments, np.int64(boxes)])]


VARIANTS = (Variant("general", _general),)
