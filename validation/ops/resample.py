"""Resample: cases. The oracle is in `_resample_oracle`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from layouts import Layout
from opspec.op import describe
from opspec.ops.resample import COORDINATES, PILLOW_MODES, POLICIES, ROUNDINGS, Resample
from validation import draw
from validation.case import Case, Family
from validation.dice import Dice
from validation.ops._resample_oracle import oracle
from validation.values import Data

__all__ = ["families", "huge", "oracle"]

_NEAREST, _LINEAR, _CUBIC = ("nearest",), ("linear_onnx", "linear"), ("cubic",)
_MOST_ELEMENTS = 60_000


def families(dice: Dice) -> list[Family]:
    narrow = dice.choice(("u8", "i8"))
    return [
        partial(_case, _NEAREST, narrow, narrow, draw.WIDE),
        partial(_case, _NEAREST, *[dice.choice(("f32", "i32", "i64", "bf16"))] * 2, draw.FOUR),
        partial(_case, _NEAREST, "f16", "i8", draw.EIGHT, post=("clamp*",)),
        partial(_case, _LINEAR, "f16", "f16", draw.WIDE),
        partial(_case, _CUBIC + PILLOW_MODES, "f32", "f32", draw.FOUR),
        partial(_case, PILLOW_MODES, "u8", "u8", draw.WIDE),
        partial(_case, _LINEAR, dice.choice(("i8", "bf16")), "i8", draw.FOUR, post=("relu", "clamp*")),
    ]


def _case(
    modes: Sequence[str], source: str, target: str, blocking: draw.Blocking, dice: Dice, post: Sequence[str] = ()
) -> Case:
    rank = dice.choice((4, 5, 4, 5, 4, 5, 4, 4, 3, 2, 1, 6))
    shape = [dice.choice((1, 2, 3)), draw.size(dice, 35) + bool(post), *[draw.size(dice, 9) + 1 for _ in range(4)]][
        :rank
    ]
    is_long = dice.chance(0.12)  # several tiles of a line, or windows too wide for one
    shape[-1] = dice.integer(300, 2600) if is_long else draw.size(dice, 40)
    axes = list(range(min(2, rank - 1), rank))[-3:]
    if dice.chance(0.25):
        axes = dice.shuffled(range(rank))[: dice.integer(1, 3)]
    lengths = [_length(dice, size) for size in shape]
    if dice.chance(0.4):
        factor = dice.choice((2, 2, 4))
        lengths = [size * factor for size in shape]
    while math.prod(max(n, lengths[axis] * (axis in axes)) for axis, n in enumerate(shape)) > _MOST_ELEMENTS:
        axis = max(range(rank - is_long), key=lambda axis: max(shape[axis], lengths[axis]))
        shape[axis], lengths[axis] = (shape[axis] + 1) // 2, (lengths[axis] + 1) // 2
    mode = dice.choice(modes)
    options = _options(dice, mode, [shape[axis] for axis in axes], [lengths[axis] for axis in axes])
    op = Resample(axes=tuple(axis - dice.choice((0, rank)) for axis in axes), mode=mode, **options)
    return draw.case(dice, op, [draw.layout(dice, shape, source, blocking)], target, post, blocking)


def _length(dice: Dice, size: int) -> int:
    shorter = dice.integer(1, size)
    return dice.choice((size + dice.integer(1, 2 * size), shorter, 2 * size, shorter // 4 + 1, shorter, size, 1))


def _options(dice: Dice, mode: str, sizes: Sequence[int], lengths: Sequence[int]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "coordinates": dice.choice(("half_pixel",) * 4 + COORDINATES[: -1 if mode in PILLOW_MODES else None]),
        "rounding": dice.choice(ROUNDINGS[:1] * 3 + ROUNDINGS),
        "antialias": dice.chance(0.4),
        "exclude_outside": dice.chance(0.3),
        "cube_coeff": dice.choice((None, None, -0.5, -0.6, -2, 0)),
    }
    if dice.chance(0.15):
        options["pads"] = [(dice.integer(0, 2), dice.integer(0, 3)) for _ in sizes]
    if options["coordinates"] == "tf_crop_and_resize":
        options["roi"] = [[dice.integer(-2, 18) / 16 for _ in range(2)] for _ in sizes]
        options["extrapolation_value"] = dice.choice((0, 10, -2.5, 1e6))
    if dice.chance(0.6):
        policy = POLICIES[0] if max(sizes) > 40 or not dice.chance(0.1) else dice.choice(POLICIES[1:])
        capped = [min(length, 2 * size) for size, length in zip(sizes, lengths, strict=True)]
        return options | {"sizes": lengths if policy == POLICIES[0] else capped, "keep_aspect_ratio_policy": policy}
    excess = dice.choice((0, 0, 0.3))
    scales = [(length + excess) / size for size, length in zip(sizes, lengths, strict=True)]
    return options | {"scales": scales, "floor_sizes": dice.chance(0.3)}


def huge(dice: Dice) -> list[Case]:
    problems = [
        describe(Resample((46342, 46342)), [Layout((1, 1, 2, 2), "u8")]),
        describe(Resample((8200, 8200)), [Layout((1, 32, 90, 70), "u8", "b_fs_yx_fsv32")]),
        describe(Resample((46344, 46344), mode="bilinear_pillow"), [Layout((1, 1, 50, 70), "u8")]),
        describe(Resample((300, 200), mode="bilinear_pillow"), [Layout((2, 33, 5800, 5701), "u8")]),
    ]
    return [Case(problem, (Data("repeating", dice.seed()),)) for problem in problems]
