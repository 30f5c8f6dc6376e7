"""The rotary embedding and the write to the cache: cases and oracle. It turns pairs as complex numbers would."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem, describe
from opspec.ops.rotate_and_cache import RotateAndCache
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import ULP, Estimate
from validation.ops.rms_norm import normalized


def families(dice: Dice) -> list[Family]:
    half = dice.choice(("bf16", "f16"))
    return [partial(_case, half, half, True), partial(_case, "f32", dice.choice((half, "f32")), dice.chance(0.3))]


def _case(source: str, target: str, has_norm: bool, dice: Dice) -> Case:
    batch, heads, kv_heads = dice.integer(1, 3), dice.integer(0, 5), dice.integer(1, 3)
    size = 2 * dice.choice((draw.size(dice, 70), 64, draw.size(dice, 70), draw.size(dice, 1024)))
    tokens, capacity = (draw.size(dice, 20 if size < 200 else 3) * (not dice.chance(0.03)) for _ in range(2))
    shapes = [(batch, tokens, (heads + 2 * kv_heads) * size), (batch, 2 * kv_heads, capacity, size)]
    shapes += [(batch, tokens, size), (batch,), (batch,)] + [(heads + kv_heads, size)] * has_norm
    dtypes = source, target, "f32", "i32", "i32", "f32"
    inputs = [draw.layout(dice, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=False)]
    values = [draw.data(dice) for _ in inputs]
    for number, most in ((3, capacity), (4, tokens + 1)):
        if not dice.chance(0.1):
            values[number] = Data("given", 0, tuple(most - dice.integer(0, most + 2) for _ in range(batch)))
    return Case(describe(RotateAndCache(dice.choice((1e-6, 0.25))), inputs), tuple(values))


def oracle(problem: Problem[RotateAndCache], inputs: Sequence[Array]) -> list[Estimate]:
    qkv, cache, rotation, starts, counts, *norm = inputs
    (batch, heads, tokens, size), (_, cached, capacity, _) = (each.shape for each in problem.outputs)
    value = qkv.astype(np.float64).reshape(batch, tokens, heads + cached, size)
    error, turned = np.zeros(value.shape), np.s_[:, :, : heads + cached // 2]
    if norm:
        value[turned], error[turned], _ = normalized(value[turned], norm[0], problem.op.epsilon)
    (a, b), (a_error, b_error) = np.split(value[turned], 2, -1), np.split(error[turned], 2, -1)
    cosine, sine = np.split(rotation.astype(np.float64)[:, :, None], 2, -1)
    reach = abs(cosine) + abs(sine)
    slack = (a_error + b_error + 2 * ULP * (abs(a) + abs(b))) * reach + 2.0**-148
    error[turned] = np.tile(np.where((abs(a) + abs(b)) * reach < 2.0**127, slack, np.inf), 2)
    value[turned] = np.concatenate([a * cosine - b * sine, b * cosine + a * sine], -1)
    rows, rows_error = cache.astype(np.float64), np.zeros(cache.shape)
    for n, t in np.ndindex(batch, tokens):
        if t < counts[n] and 0 <= (row := int(starts[n]) + t) < capacity:
            rows[n, :, row], rows_error[n, :, row] = value[n, t, heads:], error[n, t, heads:]
    return [
        Estimate(value[:, :, :heads].swapaxes(1, 2), error[:, :, :heads].swapaxes(1, 2)),
        Estimate(rows, rows_error),
    ]
