"""Relu and Clamp on integers are exact, though kernels run post-ops in f32.

Rounding is monotonic, so f32 gives the right result wherever a float step follows, or the output or the bounds are
small. For the few problems that remain, a backend runs the op without its post-ops and then one integer clamp.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import INTEGERS, Array, dtype_name, integer_range
from opspec.op import Problem, describe
from opspec.ops.elementwise import Elementwise
from opspec.ops.grouped_gemm import GroupedGemm
from opspec.ops.reduce import Reduce
from opspec.ops.reorder import Reorder
from opspec.post import Clamp, PostOp, Relu, RoundTo
from opspec.stages import Stage, Written

_HELD_BY_F32 = 1 << 24


def exact_bounds(problem: Problem[Any]) -> tuple[Array, Array] | None:
    """The whole chain and the store as one clamp, with i64 bounds that broadcast to the output; None if f32 will do."""
    y, op = problem.output, problem.op
    if not problem.post or y.dtype not in ("i32", "i64") or not y.count or not all(map(_only_clamps, problem.post)):
        return None
    subtracts_mean = isinstance(op, Reorder) and len(problem.inputs) > 1
    if subtracts_mean or op.results(problem.inputs)[0].dtype not in INTEGERS:
        return None
    ends = np.array(integer_range("i64"))[:, None]
    for low, high in (*map(_bounds, problem.post), integer_range(y.dtype)):
        ends = np.minimum(np.maximum(ends, low), high)
    if ends.min() >= -_HELD_BY_F32 and ends.max() <= _HELD_BY_F32:
        return None
    shape = [-1 if axis == problem.feature_axis else 1 for axis in range(y.rank)]
    return ends[0].reshape(shape), ends[1].reshape(shape)


def stages_of(problem: Problem[Any]) -> list[Stage] | None:
    """What to run in place of a problem with `exact_bounds`. The first stage is its op; the last writes its output."""
    if (bounds := exact_bounds(problem)) is None:
        return None
    op, y = problem.op, problem.output
    bare = Problem(Reorder() if isinstance(op, Reorder) else op, problem.inputs, (y.replace(padding=None),))
    stages, text = [Stage(bare, range(len(problem.inputs)))], "min(max(x0, x1), x2)"
    sources: list[Array | Written] = [Written(bare), *bounds]
    if isinstance(op, GroupedGemm):  # its rows from the last end on take no post-ops
        last_end = describe(Reduce("max"), problem.inputs[2:3])
        stages.append(Stage(last_end, [2]))
        sources.append(Written(last_end))
        text = f"where(i0 < x3, {text}, 0)"
    inputs = tuple(
        x.problem.output if isinstance(x, Written) else Layout(x.shape, dtype_name(x.dtype)) for x in sources
    )
    return [*stages, Stage(replace(problem, op=Elementwise(text), inputs=inputs, post=()), sources)]


def _only_clamps(step: PostOp) -> bool:
    return isinstance(step, (Relu, Clamp)) or (isinstance(step, RoundTo) and step.dtype in INTEGERS)


def _bounds(step: PostOp) -> tuple[Any, Any]:
    if isinstance(step, Clamp):
        return _toward_zero(step.low), _toward_zero(step.high)
    return integer_range(step.dtype) if isinstance(step, RoundTo) else (0, integer_range("i64")[1])


def _toward_zero(values: Any) -> Array:
    """As the store would take them. Python compares floats with integers exactly."""
    least, greatest = integer_range("i64")
    return np.array([int(min(max(value, least), greatest)) for value in values.tolist()], np.int64)
