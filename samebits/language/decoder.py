"""The one decoder behind every architecture. Receipts depend on its bits, so its arithmetic is frozen.

Each op treats a token's row by itself, and attention sees only the token's own past. So the bits follow from the
tokens alone. The operands of products and attention have the weights' dtype; all else is f32.
"""

from typing import Any

from opspec import Affine
from samebits.ir.steps import Value
from samebits.language.cache import Cache
from samebits.language.weights import Layer, Linear, Weights
from samebits.runtime.recorder import Recorder


class Decoder:
    """Records the work for `tokens` [B, T]. Sequence b has counts[b] of them, from position starts[b] on."""

    def __init__(
        self, ops: Recorder, weights: Weights, accumulate: str, cache: Cache, tokens: Any, starts: Any, counts: Any
    ) -> None:
        self._ops, self._weights, self._config, self._cache = ops, weights, weights.config, cache
        self._accumulate = "fma" if weights.dtype == "f32" else accumulate
        self._tokens, self._counts = tokens, counts
        self._slots, self._width = tokens.shape
        self._span = [ops.reshape(each, (-1, 1, 1, 1)) for each in (starts, counts)]
        ops.begin("positions")
        self.ends = ops.elementwise("x0 + x1", starts, counts, dtype="i32")
        shape = self._slots, 1, self._width, self._config.head_size
        self._rotation = [
            ops.elementwise(f"{f}((x0 + i2) * x1)", self._span[0], weights.frequencies, shape=shape, dtype="f32")
            for f in ("cos", "sin")
        ]

    def hidden(self, is_needed: bool) -> Value:
        """Fills the cache, and gives the last layer's result [B T, hidden]. If that is not needed, it stops short."""
        ops, config = self._ops, self._config
        ops.begin("embedding")
        x = ops.elementwise(
            f"x0[x1, i1] * {config.embedding_scale!r}",
            self._weights.embedding,
            ops.reshape(self._tokens, (-1, 1)),
            shape=(self._slots * self._width, config.hidden),
            dtype="f32",
        )
        for number, layer in enumerate(self._weights.layers):
            ops.begin(f"layer {number}")
            q, new = self._heads(self._norm(x, layer.attention_norm), layer)
            k, v = self._cache.append(ops, number, new, *self._span)
            if is_needed or number + 1 < config.layers:
                x = self._add_linear(x, self._attend(q, k, v, config.windows[number]), layer.output)
                x = self._add_mlp(x, self._norm(x, layer.mlp_norm), layer)
        return x

    def logits(self, x: Value) -> Value:
        self._ops.begin("head")
        logits = self._linear(self._norm(x, self._weights.final_norm), Linear(self._weights.head))
        divisor = self._config.logits_divisor
        return logits if divisor == 1 else self._ops.elementwise(f"x0 / {divisor!r}", logits)

    def _heads(self, h: Value, layer: Layer) -> tuple[Value, Value]:
        """The queries [B, H, T, D], and the keys and values [B, 2 G, T, D], after the rotary embedding."""
        ops, config = self._ops, self._config
        size, rotated = config.head_size, config.heads + config.kv_heads
        heads = rotated + config.kv_heads
        qkv = qk = ops.reshape(self._linear(h, layer.qkv), (self._slots, self._width, heads, size))
        if layer.qk_norm is not None:
            qk = self._norm(ops.view(qkv, 2, 0, rotated), layer.qk_norm, "f32")
        # A negative index counts from the end, so i3 - D / 2 is the partner in either half.
        turned = f"fma(x0[i0, i2, i1, i3], x2, x0[i0, i2, i1, i3 - {size // 2}] * x3)"
        result = ops.elementwise(
            f"where(i1 < {rotated}, {turned}, x1[i0, i2, i1, i3])",
            *(qk, qkv, *self._rotation),
            shape=(self._slots, heads, self._width, size),
            dtype=self._weights.dtype,
        )
        return ops.view(result, 1, 0, config.heads), ops.view(result, 1, config.heads, heads)

    def _attend(self, q: Value, k: Value, v: Value, window: int | None) -> Value:
        y = self._ops.attention(
            *(q, k, v),
            causal=True,
            scale=self._config.attention_scale,
            lengths=self.ends,
            query_lengths=self._counts,
            window=window,
            accumulate=self._accumulate,
        )
        by_token = y if self._width == 1 else self._ops.transpose(y, (0, 2, 1, 3))
        return self._ops.reshape(by_token, (self._slots * self._width, -1))

    def _add_mlp(self, x: Value, h: Value, layer: Layer) -> Value:
        ops, config = self._ops, self._config
        if layer.router is not None:
            experts = layer.router, layer.gate_up.matrix, layer.down.matrix
            y = ops.moe(h, *experts, top_k=config.experts_per_token, accumulate=self._accumulate, dtype="f32")
            return ops.elementwise(f"x0 + x1 * {config.residual_scale!r}", x, y)
        both, width = self._linear(h, layer.gate_up), config.mlp_width
        gate, up = ops.view(both, 1, 0, width), ops.view(both, 1, width, 2 * width)
        return self._add_linear(x, ops.elementwise("x0 * sigmoid(x0) * x1", gate, up, dtype=h.dtype), layer.down)

    def _norm(self, x: Value, scale: Any, dtype: str | None = None) -> Value:
        mean = self._ops.reduce(self._ops.elementwise("x0 * x0", x), "mean", -1, keepdims=True)
        normalized = f"x0 / sqrt(x1 + {self._config.epsilon!r}) * x2"
        return self._ops.elementwise(normalized, x, mean, scale, dtype=dtype or self._weights.dtype)

    def _linear(self, h: Value, linear: Linear, **options: Any) -> Value:
        return self._ops.matmul(h, *linear, transpose_b=True, accumulate=self._accumulate, dtype="f32", **options)

    def _add_linear(self, x: Value, h: Value, linear: Linear) -> Value:
        scale = self._config.residual_scale
        return self._linear(h, linear, residual=x, post=None if scale == 1 else Affine(scale))
