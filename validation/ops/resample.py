"""Resample: cases. The oracle is in `_resample_oracle`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from layouts import Layout
from opspec.op import describe
from opspec.ops.resample import COORDINATES, PILLOW_MODES, POLICIES, ROUNDINGS, Resample
from refimpl.ops.resample import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.ops._resample_oracle import oracle

DEFINITION = definition
__all__ = ["families", "huge", "oracle"]

_NEAREST, _LINEAR, _CUBIC = ("nearest",), ("linear_onnx", "linear"), ("cubic",)
_MOST_ELEMENTS = 60_000


class _Kind(NamedTuple):
    """What settles the programs that a family's cases need."""

    modes: Sequence[str]
    source: str
    target: str
    blocking: draw.Blocking
    most_axes: int = 3
    crops: bool = True
    post: Sequence[str] = ()


def families(dice: Dice) -> list[Family]:
    narrow, wide = dice.choice(("u8", "i8")), dice.choice(("f32", "i32", "i64"))
    kinds = [
        _Kind(_NEAREST, narrow, narrow, draw.WIDE),
        _Kind(_NEAREST, wide, wide, draw.FOUR),
        _Kind(_NEAREST, "f32", "i8", draw.FOUR, post=("clamp*",)),
        _Kind(_LINEAR, "f16", "f16", draw.WIDE, crops=False),
        _Kind(_CUBIC + PILLOW_MODES, "f32", "f32", draw.FOUR, most_axes=2),
        _Kind(PILLOW_MODES, "u8", "u8", draw.WIDE, most_axes=2),
        _Kind(_LINEAR[:1], dice.choice(("i8", "bf16")), "i32", draw.FOUR, 2, crops=False, post=("relu", "clamp*")),
    ]
    doubled = [
        ("nearest", narrow, narrow, ()),
        ("linear_onnx", "f16", "f16", ()),
        ("linear", "f32", "i8", ("affine*",)),
    ]
    return [*(partial(_case, kind) for kind in kinds), *(partial(_doubled_case, *each) for each in doubled)]


def _doubled_case(mode: str, source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    """Each side of an image or a volume is doubled, and features lie in aligned packs."""
    sides = [draw.size(dice, most) + 1 for most in dice.choice(((20, 20), (4, 5, 6)))]
    coordinates = dice.choice(("half_pixel", "asymmetric", "half_pixel", "align_corners"))
    op = Resample(scales=(2,) * len(sides), mode=mode, coordinates=coordinates)
    x = draw.in_packs(dice, (dice.integer(1, 2), 16 * dice.integer(1, 3), *sides), source, 16)
    problem = describe(op, [x], out=draw.in_packs(dice, describe(op, [x]).output.shape, target, 16))
    return Case(draw.with_post(dice, problem, post), (draw.data(dice),))


def _case(kind: _Kind, dice: Dice) -> Case:
    rank = dice.choice((4, 5, 4, 5, 4, 5, 4, 4, 3, 2, 1, 6))
    shape = [
        dice.choice((1, 2, 3)),
        draw.size(dice, 35) + bool(kind.post),
        *[draw.size(dice, 9) + 1 for _ in range(4)],
    ][:rank]
    is_long = dice.chance(0.12)  # several tiles of a line, or windows too wide for one
    shape[-1] = dice.integer(300, 2600) if is_long else draw.size(dice, 40)
    axes = list(range(min(2, rank - 1), rank))[-kind.most_axes :]
    if dice.chance(0.25):
        axes = dice.shuffled(range(rank))[: dice.integer(1, kind.most_axes)]
    lengths = [_length(dice, size) for size in shape]
    if dice.chance(0.4):
        factor = dice.choice((2, 2, 4))
        lengths = [size * factor for size in shape]
    while math.prod(max(n, lengths[axis] * (axis in axes)) for axis, n in enumerate(shape)) > _MOST_ELEMENTS:
        axis = max(range(rank - is_long), key=lambda axis: max(shape[axis], lengths[axis]))
        shape[axis], lengths[axis] = (shape[axis] + 1) // 2, (lengths[axis] + 1) // 2
    if kind.modes != _NEAREST:  # with no axis to blend, it would take nearest's programs
        lengths[axes[-1]] += lengths[axes[-1]] == shape[axes[-1]]
    mode = dice.choice(kind.modes)
    options = _options(
        dice, kind.crops and mode not in PILLOW_MODES, [shape[axis] for axis in axes], [lengths[axis] for axis in axes]
    )
    op = Resample(axes=tuple(axis - dice.choice((0, rank)) for axis in axes), mode=mode, **options)
    return draw.case(
        dice, op, [draw.layout(dice, shape, kind.source, kind.blocking)], kind.target, kind.post, kind.blocking
    )


def _length(dice: Dice, size: int) -> int:
    shorter = dice.integer(1, size)
    return dice.choice((size + dice.integer(1, 2 * size), shorter, 2 * size, shorter // 4 + 1, shorter, size, 1))


def _options(dice: Dice, crops: bool, sizes: Sequence[int], lengths: Sequence[int]) -> dict[str, Any]:
    options: dict[str, Any] = {
        "coordinates": dice.choice(("half_pixel",) * 4 + COORDINATES[: None if crops else -1]),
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
