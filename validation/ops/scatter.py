"""Scatter: cases, and an exact oracle that applies the updates one at a time."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import FLOATS, Array
from opspec.op import Problem
from opspec.ops.gather import Gather
from opspec.ops.scatter import REDUCTIONS, Scatter
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    return [
        partial(_case, "f32", "i64", "sum", ()),
        partial(_case, dice.choice(("f16", "u8", "i64")), "i32", "replace", ()),
        partial(_case, dice.choice(("f16", "bf16", "f32")), "i64", dice.choice(("max", "min", "product")), ()),
        partial(_case, dice.choice(("i8", "i32", "i64")), "i64", dice.choice(REDUCTIONS[1:]), ()),
        partial(_case, "f32", "i64", "sum", ("affine*",)),
    ]


def _case(dtype: str, index: str, reduction: str, post: Sequence[str], dice: Dice) -> Case:
    rank = dice.choice((2, 4, 1, 3, 5))
    shape, axis = list(draw.shape(dice, rank, 300)), dice.integer(-rank, rank - 1)
    shape[axis] = max(shape[axis], 1)
    op = Scatter(axis, dice.chance(0.5), reduction)
    most = 0 if dice.chance(0.02) else draw.size(dice, max(2, 2500 * shape[axis] // max(math.prod(shape), 300)))
    if op.elements:
        picks = [dice.choice((size, size, size // 2 or size)) for size in shape]
        picks[axis] = most
    else:
        picks = dice.choice(([most], [most], [2, most // 2], []))
    (gathered,) = Gather(axis, op.elements).results([Layout(shape, dtype), Layout(picks, index)])
    inputs = [draw.layout(dice, *each) for each in ((shape, dtype), (picks, index), gathered)]
    values = draw.data(dice), draw.data(dice, ("ties", "hostile", "ties", "bits")), draw.data(dice)
    return draw.case(dice, op, inputs, dtype, post, values=values)


def _extreme(pick: Callable[..., Any], a: Any, b: Any) -> Any:
    return a if a != a else b if b != b else pick(a, b, key=lambda x: (x, math.copysign(1, x)))


_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    **{"replace": lambda _, b: b, "sum": operator.add, "product": operator.mul},
    **{"max": partial(_extreme, max), "min": partial(_extreme, min)},
}


def oracle(problem: Problem[Scatter], inputs: Sequence[Array]) -> list[Any]:
    op, (x, indices, updates) = problem.op, inputs
    axis, computes = op.axis % x.ndim, op.reduction != "replace" and problem.inputs[0].dtype in FLOATS
    after = axis + (1 if op.elements else indices.ndim)
    y, taken = (each.astype(np.float32) if computes else each.copy() for each in (x, updates))
    places = []
    with np.errstate(all="ignore"):
        for at in np.ndindex(updates.shape):
            index = min(max(int(indices[at if op.elements else at[axis:after]]), -x.shape[axis]), x.shape[axis] - 1)
            places.append(place := (*at[:axis], index, *at[after:]))
            y[place] = _STEPS[op.reduction](y[place], taken[at])
        if computes:
            rounded, y = y.astype(x.dtype), x.copy()
            bits = rounded.view(f"i{x.itemsize}")
            bits[rounded != rounded] = np.iinfo(bits.dtype).max
            for place in places:
                y.view(bits.dtype)[place] = bits[place]
    return [Estimate(y.astype(np.float32)) if problem.post else y]
