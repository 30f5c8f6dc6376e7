"""ScaledDotProductAttention."""

import math
from typing import Any

from layouts import ArgumentError
from opspec.ops.elementwise import broadcast_shape
from samebits.frontends.openvino.registry import converter, number
from samebits.ir.steps import Value
from samebits.lowering.attention import Visibility, attend
from samebits.lowering.tracer import Tracer


@converter("ScaledDotProductAttention", 13)
def scaled_dot_product_attention(
    ops: Tracer, q: Value, k: Value, v: Value, mask: Value | None = None, scale: Value | None = None, *, causal: bool
) -> Any:
    """The leading axes broadcast. With `causal`, the first query stands at the first key, and the mask is not read."""
    if min(q.rank, k.rank, v.rank) < 3:
        raise ArgumentError("the queries, keys and values each need at least 3 axes")
    is_placeholder = mask is not None and mask.rank == 0 and mask.is_static and number(ops, mask) == 0
    mask = None if causal or is_placeholder else mask
    *outer, heads = batch = broadcast_shape([each.shape[:-2] for each in (q, k, v, mask) if each is not None])

    def with_four_axes(x: Value, last: tuple[int, ...]) -> Value:
        whole = x if x.shape == (*outer, *last) else ops.expand(x, (*outer, *last))
        return whole if whole.rank == 4 else ops.reshape(whole, (math.prod(outer), *last))

    groups = max(k.shape[-3], v.shape[-3])
    if mask is not None and mask.shape[-1:] != k.shape[-2:-1]:
        mask = ops.expand(mask, (1, k.shape[-2]))
    if mask is not None and mask.rank > 3 and len(outer) > 1:
        mask = with_four_axes(mask, mask.shape[-3:])
    q, k, v = (with_four_axes(x, (count, *x.shape[-2:])) for x, count in ((q, heads), (k, groups), (v, groups)))
    seen = Visibility(mask, after=0 if causal else None)
    y = attend(ops, q, k, v, seen, None if scale is None else number(ops, scale), 0)
    return ops.reshape(y, (*batch, *y.shape[2:]))
