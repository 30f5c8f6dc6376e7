"""What the cases and the oracles of both prior box ops share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from layouts.dtypes import Array
from opspec.priors import Priors
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.checks.oracle import ULP, Estimate


def families_for(attributes: Callable[[Dice], dict[str, Any]], op_type: type[Priors]) -> list[Family]:
    def case(dtype: str, post: Sequence[str], dice: Dice) -> Case:
        grid = [0 if dice.chance(0.02) else draw.size(dice, 20, (4, 8)) for _ in range(2)]
        image = [dice.choice((300, dice.integer(1, 2000))) for _ in range(2)]
        variance = numbers(dice, dice.choice((0, 1, 4)), 1)
        return draw.case(dice, op_type(tuple(grid), tuple(image), variance, **attributes(dice)), [], dtype, post)

    return [partial(case, "f32", ()), partial(case, "f16", ("affine*",))]


def numbers(dice: Dice, count: int, most: int) -> tuple[float, ...]:
    """Whole numbers or not, above 0."""
    return tuple(dice.choice((dice.integer(1, most), dice.integer(1, 100 * most) / 100)) for _ in range(count))


def estimate(
    op: Priors, offset: float, steps: Sequence[float], shapes: Sequence[Sequence[float]]
) -> list[Array | Estimate]:
    """A shape is (shift x, shift y, width, height, whether it is clipped), and `steps` has x first."""
    table = np.array(shapes, np.float64)
    cells = np.stack(np.meshgrid(np.arange(op.grid[1]), np.arange(op.grid[0])), axis=-1)
    centres = ((cells + offset) * steps)[:, :, None]
    halves, image = table[:, 2:4] / 2, np.array(op.image[::-1] * 2)
    boxes = np.concatenate([centres + table[:, :2] - halves, centres + table[:, :2] + halves], axis=-1) / image
    error = 4 * ULP * np.tile(abs(centres) + abs(table[:, :2]) + halves, 2) / image
    boxes = np.where(table[:, 4:] != 0, boxes.clip(0, 1), boxes)
    rows = np.stack([boxes, np.broadcast_to(op.variance, boxes.shape)])
    return [Estimate(rows.reshape(2, -1), np.stack([error, 0 * error]).reshape(2, -1))]
