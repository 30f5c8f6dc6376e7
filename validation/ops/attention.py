"""Attention: cases and oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.attention import BLOCK, SPAN, Attention
from refimpl.ops.attention import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.invariance import Part
from validation.checks.oracle import ULP, Estimate, factor_sizes

DEFINITION = definition

_MOST_PRODUCTS = 6_000_000  # an emulated tensor core is slow
# Of a weight: relative to itself, and to the greatest.
_WEIGHT_ERRORS = {"f32": (4 * ULP, 2**-100), "f16": (2**-11 + 2**-13, 2**-30), "bf16": (2**-8 + 2**-13, 2**-100)}


class Form(NamedTuple):
    """What kernels compile in."""

    q: str
    cache: str
    y: str
    accumulate: str
    mask: str | None
    depths: Sequence[int]
    widths: Sequence[int]
    post: Sequence[str] = ()


def families(dice: Dice) -> list[Family]:
    narrow, other = dice.shuffled(("bf16", "f16"))
    small, middle, large = (64, 40, 33, 48), (128, 120, 97, 104), (256, 200, 250)
    forms = [
        Form("f32", "f32", "f32", "fma", dice.choice(("f32", "u8")), (8, 1, 3, 32, 64, 70), (8, 1, 5, 32, 64)),
        Form(narrow, narrow, narrow, "hopper", None, middle, (128, 72, 65, 136, 256)),
        Form(
            other, other, "f32", "hopper", dice.choice((other, "u8", "f32")), dice.choice((small, (32, 8, 21))), small
        ),
        dice.choice(
            (
                Form("f32", narrow, "f16", "fma", None, middle + large, middle + large, ("affine*",)),
                Form(other, other, "i8", "hopper", None, large, small, ("affine*", "quantize:i8")),
                Form(narrow, narrow, narrow, "fma", narrow, small, middle),
            )
        ),
    ]
    return [partial(_case, form) for form in forms]


def _case(form: Form, dice: Dice) -> Case:
    batch, key_heads, group = dice.choice((1, 2, 1, 3)), dice.choice((1, 2, 1)), dice.choice((1, 2, 4, 1, 3, 7))
    depth, width = dice.choice(form.depths), dice.choice(form.widths)
    room = _MOST_PRODUCTS // (batch * key_heads * (max(depth, 32) + max(width, 32)))
    keys = draw.size(dice, max(room // 32, 70), (BLOCK, SPAN, SPAN, 2 * SPAN)) * (not dice.chance(0.02))
    queries = draw.size(dice, max(min(room // max(keys, BLOCK), 300) // group, 2), (16, 64, 128))
    queries = dice.choice((1, queries, queries, queries)) * (not dice.chance(0.02))
    heads, is_plain = key_heads * group, dice.chance(0.5)

    def layout(shape: Sequence[int], dtype: str) -> Layout:
        """Often as a model has it: positions before heads, or a part of a cache."""
        if not is_plain or len(shape) != 4:
            return draw.layout(dice, shape, dtype)
        sides = [(dice.choice((0, 0, 1)), dice.choice((0, 0, 2))) for _ in range(3)]
        return Layout(shape, dtype, dice.choice(("bfyx", "byfx")), [*sides, (0, -shape[3] % 8)])

    inputs = {
        "q": layout((batch, heads, queries, depth), form.q),
        "k": layout((batch, key_heads, keys, depth), form.cache),
        "v": layout((batch, key_heads, keys, width), form.cache),
    }
    # Most kinds of data make one score outweigh all others, or NaN, so two of the operands are often ordinary.
    kinds = [Data("normal", dice.seed()) if dice.chance(0.6) else draw.data(dice) for _ in inputs]
    if form.mask:
        shape = [size if dice.chance(0.7) else 1 for size in (batch, heads, queries, keys)]
        inputs["mask"] = mask = layout(shape[dice.choice((0, 0, 2, 1, 3, 4)) :], form.mask)
        kinds.append(_mask_data(dice, mask))
    for name, most in (("lengths", keys), ("query_lengths", queries)):
        if dice.chance(0.4):
            inputs[name] = draw.layout(dice, (batch,), dice.choice(("i32", "i64")))
            counts = tuple(most - dice.integer(0, most) for _ in range(batch))
            kinds.append(draw.data(dice) if dice.chance(0.15) else Data("given", 0, counts))
    op = Attention(
        causal=dice.chance(0.5),
        scale=dice.choice((None, None, None, 1.0, 3.0, 20.0, -0.3, 0.0, 1e-3)),
        window=draw.size(dice, keys + 2, (BLOCK, SPAN)) if dice.chance(0.3) else None,
        accumulate=form.accumulate,
        align=dice.choice(("end", "end", "end", "start")),
        given=tuple(inputs)[3:],
    )
    problem = describe(op, list(inputs.values()), out=layout((batch, heads, queries, width), form.y))
    return Case(draw.with_post(dice, problem, form.post), tuple(kinds))


def _mask_data(dice: Dice, mask: Layout) -> Data:
    if mask.dtype == "u8":
        return draw.data(dice, ("ties", "ties", "hostile", "constant"))
    if mask.count > 3000 or dice.chance(0.3):
        return draw.data(dice)
    hidden = dice.choice((-np.inf, -np.inf, -65504.0 if mask.dtype == "f16" else -3.38e38, -1e4, -40.0))
    is_hidden = np.random.RandomState(dice.seed()).random_sample(mask.count) < dice.choice((0.3, 0.9, 0.995))
    return Data("given", 0, tuple(np.where(is_hidden, hidden, 0.0).tolist()))


def huge(dice: Dice) -> list[Case]:
    cache = Layout((130, 8, 16_500, 128), "bf16")
    inputs = [Layout((130, 8, 1, 128), "bf16"), cache, cache]
    data = tuple(Data("repeating", dice.seed()) for _ in inputs)
    return [Case(describe(Attention(causal=True, window=300, accumulate="hopper"), inputs), data)]


def parts(problem: Problem[Attention], inputs: Sequence[Array]) -> Iterator[Part]:
    """Each sequence alone and without its spare keys; and of its queries, a chunk and single ones, as in decoding."""
    op, given = problem.op, dict(zip(problem.op.roles, inputs, strict=True))
    lengths, counts = _lengths(given)
    for b, (length, count) in enumerate(zip(lengths.tolist(), counts.tolist(), strict=True)):
        first_position = length - count if op.align == "end" else 0
        for start, stop in {(0, count), (count // 3, 2 * count // 3), (count // 2, count // 2 + 1), (count - 1, count)}:
            if not 0 <= start < stop <= count:
                continue
            if op.causal and 0 <= first_position + stop <= length:
                keys, align = first_position + stop, "end"
            elif not (op.causal or op.window) or (stop == count if op.align == "end" else start == 0):
                keys, align = length, op.align
            else:
                continue
            own = {name: given[name][b : b + 1, :, :keys] for name in "kv"}
            own = {"q": given["q"][b : b + 1, :, start:stop]} | own
            if "mask" in given:
                mask = np.broadcast_to(given["mask"], (*given["q"].shape[:3], given["k"].shape[2]))
                own["mask"] = mask[b : b + 1, :, start:stop, :keys]
            label = f"queries {start} to {stop - 1} of sequence {b}"
            part = replace(op, align=align, given=tuple(own)[3:])
            yield Part(label, part, list(own.values()), np.s_[b : b + 1, :, start:stop])


def oracle(problem: Problem[Attention], inputs: Sequence[Array]) -> list[Estimate]:
    op, dtype = problem.op, problem.inputs[0].dtype
    given = dict(zip(op.roles, inputs, strict=True))
    q, k, v = (given[name].astype(np.float64) for name in "qkv")
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    (_, _, keys, depth), mask = k.shape, given.get("mask", np.zeros(()))
    mask = np.where(mask, 0, -np.inf) if mask.dtype == np.uint8 else mask.astype(np.float64)
    seen = np.broadcast_to(_sees(op, given) & (mask != -np.inf), (*q.shape[:3], keys))
    scale, mask = depth**-0.5 if op.scale is None else op.scale, np.maximum(mask, -(2.0**127))
    scores = np.where(seen, np.einsum("bhtd,bhsd->bhts", q, k) * scale + mask, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - top)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    finite, seen_ones = np.where(np.isfinite(v), v, 0), seen.astype(np.float64)
    is_nan = (seen_ones @ ~np.isfinite(v) > 0) | ~(top < np.inf)

    def greatest(x: Array) -> Array:
        return np.asarray(np.where(seen, x, 0).max(-1, keepdims=True, initial=0))

    # Every weight may be off by a factor, through its score and its own rounding, and by a little more near 0.
    sizes = np.einsum("bhtd,bhsd->bhts", *(factor_sizes(x, dtype, op.accumulate) for x in (q, k)))
    slack = ULP * ((depth + 4) * sizes * abs(scale) + 4 * abs(mask) + 16)
    slack = greatest(np.where(scores + slack < top - 200, 0, slack))
    rounding, least = _WEIGHT_ERRORS[dtype if op.accumulate == "hopper" else "f32"]
    factor = 2.1 * (np.expm1(slack) + rounding) + (2 * SPAN + keys / SPAN) * ULP
    values = factor_sizes(finite, dtype, op.accumulate)
    error = (factor * weights + seen * least * (1 + keys)) @ values + 2.0**-130 * keys
    may_overflow = ~(greatest(sizes * max(abs(scale), 1) + np.maximum(mask, 0)) < 1e38) | (seen_ones @ values > 1e37)
    error = np.where(may_overflow | ~(slack < 0.05), np.inf, error)
    return [Estimate(np.where(is_nan, np.nan, weights @ finite), np.where(is_nan, 0, error))]


def _lengths(given: dict[str, Array]) -> list[Array]:
    """Each sequence's keys and queries."""
    (batch, _, queries, _), keys = given["q"].shape, given["k"].shape[2]
    limits = {"lengths": keys, "query_lengths": queries}
    return [np.clip(given.get(name, np.full(batch, most)), 0, most).astype(np.int64) for name, most in limits.items()]


def _sees(op: Attention, given: dict[str, Array]) -> Array:
    length, count = (each.reshape(-1, 1, 1, 1) for each in _lengths(given))
    t, j = np.arange(given["q"].shape[2])[:, None], np.arange(given["k"].shape[2])
    position = t if op.align == "start" else length - count + t
    in_window = j > position - op.window if op.window else True
    return np.asarray((t < count) & (j < length) & ((j <= position) | (not op.causal)) & in_window)
