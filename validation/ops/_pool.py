"""Cases for any pooling op."""

from collections.abc import Callable, Sequence

from opspec.op import describe
from opspec.pooling import Pool
from validation.cases import draw
from validation.cases.case import Case
from validation.cases.dice import Dice


def pool_case(
    make: Callable[..., Pool], source: str, target: str, post: Sequence[str], blocking: draw.Blocking, dice: Dice
) -> Case:
    count = dice.choice((2, 3, 2, 1))
    kernel, strides, dilations = (tuple(dice.integer(1, most) for _ in range(count)) for most in (4, 3, 2))
    pads = tuple((dice.choice((0, 1, 2, 4)), dice.choice((0, 1, 3))) for _ in range(count))
    least = [max(1, (k - 1) * d + 1 - sum(p)) for k, d, p in zip(kernel, dilations, pads, strict=True)]
    shape = (dice.integer(1, 3), draw.size(dice, 40), *(size + dice.integer(0, 18 // count) for size in least))
    op = make(kernel, strides, pads, dilations, dice.chance(0.3))
    return draw.case(dice, op, [draw.layout(dice, shape, source, blocking)], target, post, blocking)


def usual_pool_case(make: Callable[..., Pool], source: str, target: str, post: Sequence[str], dice: Dice) -> Case:
    """As between convolutions: a small square window, and features side by side."""
    kernel = dice.choice(((3, 3), (2, 2), (5, 5), (2, 2, 2), (1, 2, 2), (3, 3, 3)))
    strides = tuple(dice.choice((2, 1, 3)) for _ in kernel)
    pads = tuple((dice.choice((0, 1, 2, 4)), dice.choice((0, 1, 3))) for _ in kernel)
    sizes = [max(1, k - sum(p)) + dice.integer(0, 24 // len(kernel)) for k, p in zip(kernel, pads, strict=True)]
    op = make(kernel, strides, pads, 1, dice.chance(0.3))
    x = draw.in_packs(dice, (dice.integer(1, 3), 8 * draw.size(dice, 6), *sizes), source, 8)
    problem = describe(op, [x], out=draw.in_packs(dice, describe(op, [x]).output.shape, target, 8))
    return Case(draw.with_post(dice, problem, post), (draw.data(dice),))
