"""PriorBox: cases and oracle."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from opspec.ops.prior_box import PriorBox
from validation.cases.case import Family
from validation.cases.dice import Dice
from validation.checks.oracle import Estimate
from validation.ops._priors import estimate, families_for, numbers


def families(dice: Dice) -> list[Family]:
    return families_for(attributes, PriorBox)


def attributes(dice: Dice) -> dict[str, Any]:
    count, in_pixels = dice.integer(1, 3), not dice.chance(0.3)
    common = {
        "aspect_ratio": tuple(dice.choice((2, 3, 0.5, 1, 1.7)) for _ in range(dice.integer(0, 3))),
        "step": dice.choice((0, 16, 7.3) if in_pixels else (0, -1, 0.05)),
        "offset": dice.choice((0.5, 0, 0.3)),
        "scale_all_sizes": in_pixels,
    } | {name: dice.chance(0.5) for name in ("flip", "clip", "min_max_aspect_ratios_order")}
    if dice.chance(0.3):
        density = tuple(dice.integer(1, 3) for _ in range(count))
        ratios = numbers(dice, dice.integer(0, 2), 3)
        return common | {"fixed_size": numbers(dice, count, 90), "density": density, "fixed_ratio": ratios}
    sizes = numbers(dice, count, 200 if in_pixels else 1)
    return common | {"min_size": sizes, "max_size": numbers(dice, dice.choice((0, count)), 300)}


def oracle(problem: Problem[PriorBox], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op = problem.op
    (rows, columns), (height, width) = op.grid, op.image
    ratios = [1.0]
    for ratio in op.aspect_ratio:
        if not np.isclose(ratios, ratio, 0, 1e-6).any():
            ratios += [ratio, 1 / ratio][: 1 + op.flip]
    unit = 1 if op.scale_all_sizes else height

    def at(size: float, ratios: Sequence[float]) -> list[tuple[float, float]]:
        return [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]

    shapes = []
    for size, density in zip(op.fixed_size, map(int, op.density), strict=True):
        places = (np.arange(density) + 0.5) * int(size / density) - int(size) // 2
        sides = at(size, op.fixed_ratio) or at(int(size), [1]) + at(size, ratios[1:])
        shapes += [(x, y, *each, True) for each in sides for y in places for x in places]
    for index, size in enumerate(op.min_size):
        larger = [side for most in op.max_size[index : index + 1] for side in at(math.sqrt(size * unit * most), [1])]
        oblong = at(size, ratios[1:])
        if not op.scale_all_sizes:
            oblong = at(op.min_size[0] * unit, ratios[1:]) * (index + 1 == len(op.min_size))
        sides = at(size * unit, [1]) + (larger + oblong if op.min_max_aspect_ratios_order else oblong + larger)
        shapes += [(0, 0, *each, op.clip) for each in sides]
    if op.step == 0:
        return estimate(op, 0.5, (width / columns, height / rows), shapes)
    return estimate(op, op.offset, [height / rows if op.step == -1 else op.step * unit] * 2, shapes)
