"""The routing of one token: cases, and the four ops that it stands for as the oracle."""

from collections.abc import Sequence
from functools import partial

import refimpl
from layouts.dtypes import FLOATS, Array
from opspec.op import Problem, describe
from opspec.ops.route_token import MOST_EXPERTS, RouteToken
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice


def families(dice: Dice) -> list[Family]:
    return [partial(_case, dtype) for dtype in FLOATS]


def _case(dtype: str, dice: Dice) -> Case:
    experts = draw.size(dice, MOST_EXPERTS, (32, 128))
    op = RouteToken(dice.integer(1, min(experts, dice.choice((8, 8, MOST_EXPERTS)))))
    inputs = [draw.layout(dice, (1, experts), "f32"), draw.layout(dice, (1, draw.size(dice, 5000, (8, 2048))), dtype)]
    return Case(describe(op, inputs), (draw.data(dice), draw.data(dice)))


def oracle(problem: Problem[RouteToken], inputs: Sequence[Array]) -> list[Array]:
    logits, x = inputs
    weights, indices = refimpl.topk(refimpl.softmax(logits), problem.op.top_k)
    offsets, tokens, rows = refimpl.sort_by_expert(indices, logits.shape[1])
    return [weights, offsets, rows, x[tokens]]
