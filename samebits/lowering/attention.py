"""Attention with the options of model files: the op itself where it can, and otherwise products and a softmax."""

import math
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from samebits.ir.steps import Value
from samebits.lowering.products import plain_product
from samebits.lowering.tracer import Tracer
from samebits.lowering.written_attention import accumulate_mode


class Visibility(NamedTuple):
    """Query t stands at p = start + t, or at lengths[b] - T + t, and sees keys p - before to p + after."""

    mask: Value | None = None  # boolean or added; keys past its last axis are hidden
    lengths: Value | None = None
    start: int = 0
    before: int | None = None
    after: int | None = None


class Stages(NamedTuple):
    """Each is f32 [B, H, T, S]."""

    scaled: Value
    capped: Value
    masked: Value
    weights: Value


def attend(ops: Tracer, q: Value, k: Value, v: Value, seen: Visibility, scale: float | None, cap: float) -> Any:
    """With a `cap` above 0, a score s becomes cap * tanh(s / cap)."""
    (_, _, queries, _), keys = q.shape, k.shape[2]
    mask, lengths, start, before, after = seen
    aligns_at_end = lengths is not None or (start > 0 and start == keys - queries)
    options: dict[str, Any] = {"mask": _bias(ops, q, keys, seen)}
    if after in (None, 0) and (aligns_at_end or not start) and (mask is None or mask.shape[-1:] == (keys,)):
        options = {"mask": mask, "lengths": lengths, "causal": after == 0, "align": "end" if aligns_at_end else "start"}
        options["window"] = None if before is None else before + 1
    dtype = ops.result_dtype(q.dtype, q, k, v)
    y = ops.attention(q, k, v, scale=scale, accumulate=accumulate_mode(ops, q, k, v), dtype=dtype, **options)
    if cap <= 0:
        return y
    weights = ops.cast(stages(ops, q, k, seen, scale, cap).weights, v.dtype)
    return ops.reshape(plain_product(ops, _by_group(ops, weights, v), v, dtype=dtype), y.shape)


def stages(ops: Tracer, q: Value, k: Value, seen: Visibility, scale: float | None, cap: float) -> Stages:
    product = plain_product(ops, _by_group(ops, q, k), k, transpose_b=True, dtype="f32")
    factor = np.float32(1 / math.sqrt(q.shape[3]) if scale is None else scale)
    scaled = ops.elementwise("x0 * x1", ops.reshape(product, (*q.shape[:3], k.shape[2])), factor)
    capped = ops.elementwise("tanh(x0 / x1) * x1", scaled, np.float32(cap)) if cap > 0 else scaled
    bias = _bias(ops, q, k.shape[2], seen)
    masked = ops.elementwise("where(x1 == -inf, x1, x0 + x1)", capped, bias)
    largest = ops.reduce(bias, "max", 3, keepdims=True)
    return Stages(scaled, capped, masked, ops.elementwise("where(x1 == -inf, 0.0, x0)", ops.softmax(masked), largest))


def _by_group(ops: Tracer, x: Value, shared: Value) -> Value:
    """The heads that share a head of k and v, as more rows."""
    groups = shared.shape[1]
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups * x.shape[2], x.shape[3]))


def _bias(ops: Tracer, q: Value, keys: int, seen: Visibility) -> Any:
    """All that hides or weighs keys, as one f32 mask with four axes."""
    mask = ops.expand(np.float32(0), (keys,)) if seen.mask is None else seen.mask
    if not 1 <= mask.rank <= 4 or mask.shape[-1] > keys:
        raise ArgumentError(f"the mask must have one to four axes, the last with at most {keys} keys")
    mask = ops.cast(mask, "f32") if mask.dtype in FLOATS else ops.elementwise("where(x0, 0.0, -inf)", mask, dtype="f32")
    if missing := keys - mask.shape[-1]:
        mask = ops.concat([mask, ops.expand(np.float32(-np.inf), (*mask.shape[:-1], missing))], mask.rank - 1)
    lengths = np.full((1, 1, 1, 1), keys) if seen.lengths is None else ops.reshape(seen.lengths, (-1, 1, 1, 1))
    position = f"i2 + {seen.start}" if seen.lengths is None else f"i2 + x1 - {q.shape[2]}"
    bounds = {"p - i3": seen.before, "i3 - p": seen.after}
    is_seen = "(i3 < x1)" + "".join(f" & ({gap} <= {most})" for gap, most in bounds.items() if most is not None)
    shape = np.broadcast_shapes(mask.shape, lengths.shape, (q.shape[2], keys))
    return ops.elementwise(f"p = {position}; where({is_seen}, x0, -inf)", mask, lengths, shape=shape)
