"""Attention and rotary embeddings."""

from typing import Any

from layouts import ArgumentError
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.attention import Visibility, attend, stages
from samebits.lowering.movement import gathered
from samebits.lowering.rotary import rotated
from samebits.lowering.tracer import Tracer

_SWAP_HEADS = (0, 2, 1, 3)


def _by_head(ops: Tracer, x: Value, heads: int) -> Value:
    """[B, T, H * D] as [B, T, H, D]."""
    if x.rank != 3 or heads < 1 or x.shape[2] % heads:
        raise ArgumentError(
            f"its inputs must have four axes, or three with a last that the number of heads, {heads}, divides"
        )
    return ops.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads])


@converter("RotaryEmbedding")
def rotary_embedding(
    ops: Tracer,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    heads = x if x.rank == 4 else _by_head(ops, x, num_heads)
    if positions is not None:
        cos, sin = (gathered(ops, table, positions, 0, elements=False) for table in (cos, sin))
    if 2 * cos.shape[-1] != (turned := rotary_embedding_dim or heads.shape[3]):
        raise ArgumentError(f"the last axis of the cosines and sines must be half of the {turned} elements that turn")
    return ops.reshape(rotated(ops, heads, cos, sin, 2 if x.rank == 4 else 1, bool(interleaved)), x.shape)


@converter("Attention")
def attention(
    ops: Tracer,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    outputs: int,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Any]:
    """The softmax is f32, whatever `softmax_precision` says."""
    if (past_k is None) != (past_v is None) or (past_k is not None and lengths is not None):
        raise ArgumentError("past_key and past_value come together, and never with nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise ArgumentError("a window's size must be at least -1, and qk_matmul_output_mode from 0 to 3")
    has_heads = q.rank == k.rank == v.rank == 4
    if not has_heads:
        counts = ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
        q, k, v = (ops.transpose(_by_head(ops, x, heads), _SWAP_HEADS) for x, heads in counts)
    if past_k is not None and past_v is not None:
        k, v = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2)
    before, after = (None if size < 0 else size for size in (left_window_size, 0 if is_causal else right_window_size))
    seen = Visibility(mask, lengths, 0 if past_k is None else past_k.shape[2], before, after)
    y = attend(ops, q, k, v, seen, scale, softcap)
    if not has_heads:
        y = ops.reshape(ops.transpose(y, _SWAP_HEADS), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
    if outputs < 4:
        return [y, k, v]
    return [y, k, v, ops.cast(stages(ops, q, k, seen, scale, softcap)[qk_matmul_output_mode], y.dtype)]
