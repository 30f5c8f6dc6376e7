"""Reorder: cases and oracle. Without post-ops the oracle is exact."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts import Layout
from layouts.dtypes import DTYPES, INTEGERS, NUMPY, Array, integer_range
from opspec.op import Problem, describe
from opspec.ops.reorder import Reorder
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import Estimate


def families(dice: Dice) -> list[Family]:
    # Each dtype is a source once and a target once; the seed decides which of them meet.
    ring = dice.shuffled(DTYPES)
    blockings = dice.shuffled((draw.WIDE, draw.WIDE, draw.WIDE, draw.EIGHT, draw.FOUR, draw.FOUR, draw.MISALIGNED))
    narrow, wide = dice.choice(("i8", "u8")), dice.choice(("f32", "i32", "i64"))
    return [
        *(partial(_case, a, b, blocking) for a, b, blocking in zip(ring, [*ring[1:], ring[0]], blockings, strict=True)),
        partial(_case, narrow, narrow, draw.WIDE),
        partial(_case, narrow, narrow, draw.FOUR),
        partial(_case, "f16", "f16", draw.WIDE),
        partial(_case, "bf16", "bf16", draw.MISALIGNED),
        partial(_case, wide, wide, draw.EIGHT),
        partial(_case, dice.choice(("i32", "i64")), narrow, draw.WIDE, saturate=False),
        partial(_case, "f32", "f16", draw.WIDE, has_mean=True, post=("silu", "round_to:bf16", "clamp*")),
        partial(_case, "f32", "f32", draw.FOUR, post=("sigmoid", "affine", "fake_quantize*")),
        partial(_case, "f32", narrow, draw.FOUR, post=(f"quantize_tiny:{narrow}", "relu")),
        partial(_case, "u8", "i8", draw.WIDE, has_mean=True, post=("dequantize*", "leaky_relu_steep", "quantize:i8*")),
        partial(
            _case,
            dice.choice(("i32", "i64")),
            dice.choice(("i32", "i64")),
            draw.FOUR,
            post=dice.choice((("relu",), ("clamp_wide*",))),
        ),
        partial(_whole_blocks_case, "f16", "f16", ()),
        partial(_whole_blocks_case, *dice.choice(((narrow, "f32", ("dequantize",)), (narrow, narrow, ())))),
    ]


def _whole_blocks_case(source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    shape = dice.integer(1, 3), 32 * dice.integer(1, 3), draw.size(dice, 9), draw.size(dice, 40)
    x, y = (
        draw.in_packs(dice, shape, dtype, 32) if dice.chance(0.6) else draw.padded_rows(dice, shape, dtype)
        for dtype in (source, target)
    )
    return Case(draw.with_post(dice, describe(Reorder(), [x], out=y), post), (draw.data(dice),))


def _case(
    source: str,
    target: str,
    blocking: draw.Blocking,
    dice: Dice,
    saturate: bool = True,
    has_mean: bool = False,
    post: Sequence[str] = (),
) -> Case:
    shape = draw.shape(dice, dice.choice((4, 5, 4, 5, 4, 5, 4, 5, 2, 3, 6, 1, 0)))
    inputs = [draw.layout(dice, shape, source, blocking)]
    if has_mean:
        is_tensor = dice.chance(0.3) or len(shape) < 2
        dims = [dice.choice((1, size)) for size in shape] if is_tensor else shape[1:2]
        inputs.append(draw.layout(dice, dims, "f32"))
    return draw.case(dice, Reorder(saturate), inputs, target, post, blocking)


def huge(dice: Dice) -> list[Case]:
    shape = (2, 33, 5800, 5701)
    formats = ("bfyx", "bfyx"), ("bfyx", "b_fs_yx_fsv4"), ("b_fs_yx_fsv4", "byxf"), ("byxf", "bfyx")
    problems = [describe(Reorder(), [Layout(shape, "u8", a)], format=b) for a, b in formats]
    return [Case(problem, (Data("repeating", dice.seed()),)) for problem in problems]


def oracle(problem: Problem[Reorder], inputs: Sequence[Array]) -> list[Array | Estimate]:
    x, source, target = inputs[0], problem.inputs[0].dtype, problem.output.dtype
    if len(inputs) == 1 and not problem.post:
        if source == target:
            return [x]
        if source in INTEGERS and target in INTEGERS:
            wide = x.astype(np.int64)
            return [
                np.asarray(wide.clip(*integer_range(target)) if problem.op.saturate else wide).astype(NUMPY[target])
            ]
    value = x.astype(np.float32).astype(np.float64)
    if len(inputs) > 1:
        mean = inputs[1]
        value = value - (mean.reshape(-1, *[1] * (x.ndim - 2)) if mean.ndim == 1 else mean)
    return [Estimate(value)]
