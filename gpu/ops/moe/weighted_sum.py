"""The weighted sum. Its tensors have rank 2, so their rows are always runs."""

import numpy as np

from gpu.include.post import post_code
from gpu.runtime.launch import Input, Launch, Output, Program, Traits, Variant, groups_for
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.weighted_sum import WeightedSum

_ROWS = Struct("weighted_sum.cl", "Rows")


def _general(problem: Problem[WeightedSum], _: Traits) -> list[Launch]:
    (x, rows, weights, *given), y, post = problem.inputs, problem.output, post_code(problem)
    residual = given[0] if given else y
    run = 16 // max(x.itemsize, y.itemsize)
    places = [_ROWS(base=each.offset((0, 0)), step=each.axes[0].stride) for each in (x, rows, weights, residual, y)]
    sizes = *map(np.int64, (*x.shape, rows.shape[0])), np.int32(rows.shape[1]), np.int32(problem.op.normalize)
    dtypes = {"SRC": x, "ROW_TYPE": rows, "WEIGHT_TYPE": weights, "RESIDUAL_TYPE": residual, "DST": y}
    defines = {name: each.dtype.upper() for name, each in dtypes.items()} | post.defines | {"RUN": run}
    defines["AHEAD"] = 8 if rows.shape[1] > 4 else 4
    defines["ADDS_RESIDUAL"] = bool(given)
    arguments = [*map(Input, range(3)), Input(3) if given else None, Output(0), post.table, *places, *sizes]
    groups = groups_for(y.shape[0] * groups_for(y.shape[1], run))
    return [Launch(Program.of("weighted_sum.cl", defines), "weighted_sum", groups, arguments)]


VARIANTS = (Variant("general", _general),)
