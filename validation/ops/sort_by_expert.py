"""The sort by expert: cases and oracle."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.sort_by_expert import SortByExpert
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice


def families(dice: Dice) -> list[Family]:
    return [partial(_case, "i32"), partial(_case, "i64")]


def _case(dtype: str, dice: Dice) -> Case:
    shape = draw.size(dice, 700, (32, 256)) * (not dice.chance(0.03)), dice.choice((4, 1, 8, 3, 8, 0))
    op = SortByExpert(draw.size(dice, 130))
    return Case(describe(op, [draw.layout(dice, shape, dtype)]), (draw.data(dice),))


def oracle(problem: Problem[SortByExpert], inputs: Sequence[Array]) -> list[Array]:
    experts, indices = problem.op.experts, inputs[0]
    entries = sorted((min(max(int(expert), 0), experts - 1), place) for place, expert in np.ndenumerate(indices))
    rows = np.zeros(indices.shape, np.int32)
    for row, (_, place) in enumerate(entries):
        rows[place] = row
    offsets = np.searchsorted([expert for expert, _ in entries], np.arange(experts), side="right")
    return [offsets.astype(np.int32), np.array([token for _, (token, _) in entries], np.int32), rows]
