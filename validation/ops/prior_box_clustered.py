"""PriorBoxClustered: cases and oracle."""

from collections.abc import Sequence
from typing import Any

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.prior_box_clustered import PriorBoxClustered
from validation.cases.case import Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate
from validation.ops._priors import estimate, families_for, numbers


def families(dice: Dice) -> list[Family]:
    return families_for(attributes, PriorBoxClustered)


def attributes(dice: Dice) -> dict[str, Any]:
    count = dice.integer(1, 9)
    sizes = {name: numbers(dice, count, 300) for name in ("width", "height")}
    steps = {name: dice.choice((0, 0, 16, 7.3)) for name in ("step", "step_w", "step_h")}
    return sizes | steps | {"clip": dice.chance(0.5), "offset": dice.choice((0.5, 0, 0.3))}


def oracle(problem: Problem[PriorBoxClustered], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op = problem.op
    steps = [op.step if own == 0 else own for own in (op.step_w, op.step_h)]
    if steps == [0, 0]:
        steps = [op.image[1] / op.grid[1], op.image[0] / op.grid[0]]
    return estimate(op, op.offset, steps, [(0, 0, w, h, op.clip) for w, h in zip(op.width, op.height, strict=True)])
