"""MVN: cases and oracle.

The bound is 1e-5 max(1, |result|); without `normalize_variance`, 1e-5 max(standard deviation, |result|). It is
claimed for finite groups whose squared deviations neither overflow f32 nor, beside eps, sink into its subnormals.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.mvn import EPS_MODES, Mvn
from refimpl.ops.norm import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate

DEFINITION = definition
# Where the number of lanes, the rows that fit in registers and the number of segments change.
_LENGTH_BOUNDARIES = (4, 8, 32, 128, 256, 512, 1024, 2048, 4096, 8192)


def families(dice: Dice) -> list[Family]:
    narrow, other = dice.shuffled(("i8", "u8"))
    return [
        partial(_case, "f32", "f32", (), draw.WIDE),
        partial(_case, "f16", "f16", (), draw.WIDE),
        partial(_case, "f16", "i8", ("affine*", "leaky_relu", "quantize:i8"), draw.WIDE),
        partial(_case, "bf16", dice.choice(("f32", "bf16")), ("affine*",), draw.FOUR),
        partial(_case, narrow, "f32", (), draw.WIDE),
        partial(_case, other, narrow, ("relu", f"quantize:{narrow}"), dice.choice((draw.EIGHT, draw.MISALIGNED))),
    ]


def _case(source: str, target: str, post: Sequence[str], blocking: draw.Blocking, dice: Dice) -> Case:
    rank, kind = dice.choice((4, 5, 4, 5, 2, 3)), dice.choice(("instance", "rows", "any", "instance"))
    if kind == "any":
        shape = draw.shape(dice, dice.choice((rank, rank, 0, 1, 6)))
        axes = [axis - dice.choice((0, len(shape))) for axis in range(len(shape)) if dice.chance(0.5)]
    else:
        kept = min(2, rank - 1) if kind == "instance" else dice.integer(1, rank) % rank
        length = draw.size(dice, dice.choice((300, 4200, 26_000)), _LENGTH_BOUNDARIES)
        length += -length % 4 if kind == "rows" else 0
        room = max(2, 120_000 // length)
        groups = (
            [dice.integer(1, 2), draw.size(dice, min(70, room))]
            if kept == 2
            else draw.split_size(dice, draw.size(dice, min(300, room)), kept)
        )
        shape, axes = (*groups, *draw.split_size(dice, length, rank - kept)), list(range(kept, rank))
    op = Mvn(
        tuple(dice.shuffled(axes)), dice.choice((1e-5, 0, 0.5, 1e-12)), dice.choice(EPS_MODES), not dice.chance(0.15)
    )
    if kind != "rows":
        return draw.case(dice, op, [draw.layout(dice, shape, source, blocking)], target, post, blocking)
    pads = [[dice.choice((0, 0, 4)) if axis <= axes[0] else 0 for axis in range(rank)] for _ in range(2)]
    problem = describe(op, [Layout(shape, source, padding=pads[0])], dtype=target, padding=pads[1])
    return Case(draw.with_post(dice, problem, post), (draw.data(dice),))


def huge(dice: Dice) -> list[Case]:
    problems = [
        describe(Mvn((2, 3)), [Layout((2, 32, 5800, 5801), "i8", "b_fs_yx_fsv16")], dtype="i8"),
        describe(Mvn((1,)), [Layout((530_000, 4096), "u8")], dtype="i8"),
        describe(Mvn((0,)), [Layout((2**31 + 12_345,), "i8")], dtype="i8"),
    ]
    return [Case(problem, (Data("repeating", dice.seed()),)) for problem in problems]


def oracle(problem: Problem[Mvn], inputs: Sequence[Array]) -> list[Estimate]:
    op, x = problem.op, inputs[0].astype(np.float64)
    deviation = x - x.mean(op.axes, keepdims=True)
    squares = np.square(deviation).sum(op.axes, keepdims=True)
    spread = np.sqrt(squares / op.group_length(problem.inputs[0]))
    if op.normalize_variance:
        divisor = np.sqrt(spread**2 + op.eps) if op.eps_mode == "inside_sqrt" else spread + op.eps
        value, unit = np.where(divisor == 0, 0, deviation / divisor), 1.0
        is_claimed = (squares < 2.0**120) & ((divisor > 2.0**-50) | (squares == 0))
    else:
        value, unit, is_claimed = deviation, spread + 2.0**-126, squares < 2.0**240
    return [Estimate(value, np.where(is_claimed, 1e-5 * np.maximum(unit, abs(value)), np.inf))]
