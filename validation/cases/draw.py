"""The parts that cases of every op are drawn from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import opspec
from layouts import Layout
from layouts.dtypes import Array, integer_range
from layouts.formats import MAX_BLOCK, PLAIN, parse_format
from opspec.op import Op, Problem, describe
from opspec.scalar_functions import SCALAR_FUNCTIONS
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.cases.values import KINDS, Data

# Kernels compile in how many features they move at once. That follows from the block size and from the lower
# padding of the features, so a family keeps to one of these: (block sizes, lower paddings).
Blocking = tuple[Sequence[int], Sequence[int]]
WIDE: Blocking = (16, 32), (0, 0, 16, 32)
EIGHT: Blocking = (8,), (0, 8, 24)
FOUR: Blocking = (4,), (0, 4, 12)
MISALIGNED: Blocking = (4, 8, 16, 32, 2, 64), (1, 3, 15)


def size(dice: Dice, most: int, boundaries: Sequence[int] = (4, 8, 16, 32, 64)) -> int:
    """From 1 to `most`: small, next to a multiple of a boundary, or anything."""
    # Every kind draws the same choices, so that shrinking one leaves the later ones in place.
    near = dice.choice(boundaries) * dice.choice((1, 1, 2, 3)) + dice.choice((0, 0, -1, 1))
    return dice.choice((dice.integer(1, min(most, 4)), *[max(1, min(most, near))] * 2, dice.integer(1, most)))


def split_size(dice: Dice, total: int, parts: int) -> list[int]:
    """Sizes whose product is `total`."""
    sizes = []
    for _ in range(parts - 1):
        sizes.append(dice.choice([d for d in range(1, min(total, 40) + 1) if total % d == 0]))
        total //= sizes[-1]
    return [*sizes, total][:parts]


def shape(dice: Dice, rank: int, most_elements: int = 40_000, most_positions: int = 2100) -> tuple[int, ...]:
    """[batch, features, positions...]. Now and then an axis is empty."""
    leading = [dice.choice((1, 2, 3, 1, 2, 17)), size(dice, 70)][:rank]
    room = max(1, min(most_positions, most_elements // math.prod(leading)))
    sizes = [*leading, *split_size(dice, size(dice, room, (8, 16, 64, 256, 512, 1024)), max(rank - 2, 0))]
    if rank in (1, 2):
        sizes[0] = size(dice, most_elements // math.prod(sizes[1:]), (16, 256, 1024))
    if rank and dice.chance(0.02):
        sizes[dice.integer(0, rank - 1)] = 0
    return tuple(sizes)


def format_name(dice: Dice, rank: int, blocks: Sequence[int] = WIDE[0]) -> str:
    if rank not in (4, 5):
        return PLAIN
    space, block = "zyx"[5 - rank :], dice.choice(blocks)
    blocked = f"b_fs_{space}_fsv{block}"
    rare = (f"bs_fs_{space}_bsv{dice.choice((16, 2, 32))}_fsv{block}", f"fs_b_{space}_fsv{block}", f"{space}fb")
    large = f"b_fs_{space}_fsv{min(8 * block, MAX_BLOCK)}" if block >= 16 else blocked  # it keeps the family's programs
    usual = PLAIN, blocked, f"b{space}f", PLAIN, blocked, PLAIN
    return dice.choice((*usual, large, *rare, _any_format(dice, space, block)))


def _any_format(dice: Dice, space: str, block: int) -> str:
    """The axes in any order, which no engine uses but the names allow."""
    features, batch = f"fsv{block}", "bsv16"
    inner = dice.choice(((), (), (features,), (features,), (batch,), (features, batch)))
    split = {word[0] for word in inner}
    return "_".join([*(axis + "s" * (axis in split) for axis in dice.shuffled(f"bf{space}")), *inner])


def padding(dice: Dice, rank: int, feature_lowers: Sequence[int] = WIDE[1]) -> list[tuple[int, int]]:
    """None at all, on some axes, or on most."""
    density = dice.choice((0, 0, 0.3, 0.8))
    sides = [[(0, 0), (dice.integer(0, 2), dice.integer(0, 2))][dice.chance(density)] for _ in range(rank)]
    if rank > 1 and (0 not in feature_lowers or sides[1] != (0, 0)):
        sides[1] = (dice.choice(feature_lowers), dice.choice((0, 0, 1, 5, 16)))
    return sides


def layout(dice: Dice, dims: Sequence[int], dtype: str, blocking: Blocking = WIDE) -> Layout:
    format, sides = format_name(dice, len(dims), blocking[0]), padding(dice, len(dims), blocking[1])
    if format != PLAIN and sides[1][0] and (block := parse_format(format, len(dims)).blocks[1]) > 64:
        sides[1] = block - sides[1][0], sides[1][1]  # so that even a few features reach a second block
    return Layout(dims, dtype, format, sides)


def in_packs(dice: Dice, dims: Sequence[int], dtype: str, pack: int) -> Layout:
    """A layout of rank 4 or 5 in which each `pack` features lie side by side, and aligned."""
    space, block = "zyx"[5 - len(dims) :], dice.choice((16, 32, pack))
    blocked = f"b_fs_{space}_fsv{block}"
    sides = padding(dice, len(dims), (0, pack, 3 * pack))
    sides[1] = sides[1][0], sides[1][1] // pack * pack
    return Layout(dims, dtype, dice.choice((blocked, blocked, f"b{space}f", f"fs_b_{space}_fsv{block}")), sides)


def padded_rows(dice: Dice, dims: Sequence[int], dtype: str) -> Layout:
    """A plain layout whose padding keeps rows aligned, more often than not."""
    sides = [(dice.choice((0, 0, 0, 16, 16, 2)), dice.choice((0, 0, 16))) for _ in dims]
    return Layout(dims, dtype, padding=[side if axis >= len(dims) - 2 else (0, 0) for axis, side in enumerate(sides)])


def data(dice: Dice, kinds: Sequence[str] = KINDS) -> Data:
    return Data(dice.choice(("normal", *kinds)), dice.seed())


def case(
    dice: Dice,
    op: Op,
    inputs: Sequence[Layout],
    dtype: str | None = None,
    post: Sequence[str] = (),
    blocking: Blocking = WIDE,
    values: Sequence[Data] | None = None,
) -> Case:
    """For an op with one output: draws that output's layout, the post-ops' parameters and the inputs' values."""
    natural = describe(op, inputs).output
    output = layout(dice, natural.shape, dtype or natural.dtype, blocking)
    if dice.chance(0.4):
        output = output.replace(format=natural.format)
    problem = with_post(dice, describe(op, inputs, out=output), post)
    return Case(problem, tuple(values or [data(dice) for _ in inputs]))


def with_post(dice: Dice, problem: Problem[Any], steps: Sequence[str]) -> Problem[Any]:
    """A step is a post-op's name, then ":dtype" if it has one, then "*" if its parameters are per feature."""
    if problem.features < 2 and any(step.endswith("*") for step in steps):
        dice.reject()  # its parameters would be per tensor, which takes other programs than the family's
    random = np.random.RandomState(dice.seed())
    return replace(problem, post=tuple(_post_op(step, problem.features, random) for step in steps))


def _post_op(step: str, features: int, random: np.random.RandomState) -> opspec.PostOp:
    name, _, dtype = step.rstrip("*").partition(":")
    count = max(features, 1) if step.endswith("*") and features else 1

    def uniform(low: float, high: float) -> Array:
        values = random.uniform(low, high, count)
        return np.rint(values * 4) / 4 if random.randint(2) else values  # round numbers make ties

    if name in ("quantize", "quantize_tiny"):
        low, high = integer_range(dtype)
        scale = np.maximum(uniform(0.01, 1), 0.02) * (2.0**-130 if name == "quantize_tiny" else 1)
        return opspec.Quantize(scale, random.randint(low, high + 1, count) // random.choice((1, 8)), dtype)
    if name in SCALAR_FUNCTIONS and name != "sigmoid":
        return opspec.Apply(name, uniform(0.25, 3) if SCALAR_FUNCTIONS[name].arity == 2 else None)
    makers = {
        "affine": lambda: opspec.Affine(uniform(-3, 3), uniform(-2, 2)),
        "leaky_relu": lambda: opspec.LeakyRelu(np.maximum(uniform(0, 1), 0.01)),
        "leaky_relu_steep": lambda: opspec.LeakyRelu(uniform(1.5, 3) * random.choice((1, -1, 0))),
        "clamp": lambda: opspec.Clamp(uniform(-1, 0), uniform(0, 6)),
        "clamp_wide": lambda: opspec.Clamp(  # with more digits than f32 has
            random.choice((-(2**30) - 1, -(2**24) - 1, -3, 5), count), random.randint(2**24, 2**31, count) | 1
        ),
        "dequantize": lambda: opspec.Dequantize(uniform(-0.5, 2), np.rint(uniform(-20, 130))),
        "fake_quantize": lambda: opspec.FakeQuantize(
            uniform(-2, 0), uniform(0, 2), uniform(-9, 9), uniform(-9, 9), int(random.choice((2, 16, 255, 256)))
        ),
        "silu": lambda: opspec.Silu(dtype or "f32"),
        "round_to": lambda: opspec.RoundTo(dtype),
    }
    return (makers | {"relu": opspec.Relu, "sigmoid": opspec.Sigmoid})[name]()
