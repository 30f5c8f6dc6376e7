"""Rotary position embeddings."""

from typing import Any

from layouts import ArgumentError
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def rotated(ops: Tracer, x: Value, cos: Value, sin: Value, token_axis: int, interleaved: bool) -> Any:
    """Turns pairs (a, b) of the first 2 n elements of each head into (a cos - b sin, b cos + a sin), in f32.

    x is [B, H, T, D] or [B, T, H, D], and the tables are [B or 1, T, n]. A pair is two neighbours, or lies n apart.
    """
    batch, tokens, pairs = x.shape[0], x.shape[token_axis], cos.shape[-1]
    if (
        cos.shape != sin.shape
        or cos.shape[:-1] not in ((1, tokens), (batch, tokens))
        or not 0 < 2 * pairs <= x.shape[3]
    ):
        raise ArgumentError(f"the cosines and sines must be [{batch}, {tokens}, n], with n from 1 to {x.shape[3] // 2}")
    last = 2 * pairs - 1
    place = "n = j // 2; s = j % 2; k = n * 2 + (s == 0)" if interleaved else f"n = j % {pairs}; s = j // {pairs}; "
    partner = "" if interleaved else f"k = (j + {pairs}) % {2 * pairs}"
    at = f"[{'i0' if cos.shape[0] > 1 else 0}, i{token_axis}, n]"
    turned = f"t = x0[i0, i1, i2, k] * x2{at}; where(i3 > {last}, x0, x0 * x1{at} + where(s, t, -t))"
    operands = (ops.cast(each, "f32") for each in (x, cos, sin))
    text = f"j = min(i3, {last}); {place}{partner}; {turned}"
    return ops.elementwise(text, *operands, shape=x.shape, dtype=ops.result_dtype(x.dtype, x, cos, sin))
