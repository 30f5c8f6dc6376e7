"""The one decoder behind every architecture. Receipts depend on its bits, so its arithmetic is frozen.

Each op treats a token's row by itself, and attention sees only the token's own past. So the bits follow from the
tokens alone. The residual stream and the logits are f32; all other tensors have the weights' dtype.
"""

from functools import partial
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
        self._float_mode = "hopper" if accumulate == "hopper" and weights.dtype != "f32" else "fma"
        self._layer_mode = "int8" if accumulate == "int8" else self._float_mode  # of the matrices that are compressed
        self._tokens, self._starts, self._counts = tokens, starts, counts
        self._slots, self._width = tokens.shape
        ops.begin("positions")
        self.ends = ops.elementwise("x0 + x1", starts, counts, dtype="i32")
        self._rotation = ops.elementwise(
            f"angle = (x0 + i1) * x1; where(i2 < {self._config.head_size // 2}, cos(angle), sin(angle))",
            ops.reshape(starts, (-1, 1, 1)),
            weights.frequencies,
            shape=(self._slots, self._width, self._config.head_size),
            dtype="f32",
        )

    def hidden(self) -> Value:
        """Fills the cache, and gives the last layer's result [B T, hidden]."""
        return self.last_layer(self._before_last_layer())

    def fill_cache(self) -> Value:
        """Stops short in the last layer. Gives what enters that layer for each sequence's last token, [B, hidden]."""
        x, number = self._before_last_layer(), self._config.layers - 1
        self._heads(x, number)
        last = f"x0[i0 * {self._width} + max(x1[i0] - 1, 0), i1]"
        return self._ops.elementwise(last, x, self._counts, shape=(self._slots, self._config.hidden), dtype="f32")

    def last_layer(self, x: Any) -> Value:
        return self._layer(x, self._config.layers - 1)

    def logits(self, x: Value) -> Value:
        self._ops.begin("head")
        h = self._norm(x, self._weights.final_norm)
        logits = self._ops.matmul(h, self._weights.head, transpose_b=True, accumulate=self._float_mode, dtype="f32")
        divisor = self._config.logits_divisor
        return logits if divisor == 1 else self._ops.elementwise(f"x0 / {divisor!r}", logits)

    def _before_last_layer(self) -> Value:
        ops, config = self._ops, self._config
        ops.begin("embedding")
        x = ops.elementwise(
            f"x0[x1, i1] * {config.embedding_scale!r}",
            self._weights.embedding,
            ops.reshape(self._tokens, (-1, 1)),
            shape=(self._slots * self._width, config.hidden),
            dtype="f32",
        )
        for number in range(config.layers - 1):
            x = self._layer(x, number)
        return x

    def _layer(self, x: Value, number: int) -> Value:
        layer = self._weights.layers[number]
        x = self._add_linear(x, self._attend(*self._heads(x, number), self._config.windows[number]), layer.output)
        return self._add_mlp(x, self._norm(x, layer.mlp_norm), layer)

    def _heads(self, x: Value, number: int) -> tuple[Value, Value, Value]:
        self._ops.begin(f"layer {number}")
        layer = self._weights.layers[number]
        h = self._norm(x, layer.attention_norm)
        qkv = self._ops.reshape(self._linear(h, layer.qkv), (self._slots, self._width, -1))
        norm = () if layer.qk_norm is None else (layer.qk_norm,)
        return self._cache.append(self._ops, number, qkv, self._rotation, self._starts, self._counts, *norm)

    def _attend(self, q: Value, k: Value, v: Value, window: int | None) -> Value:
        y = self._ops.attention(
            *(q, k, v),
            causal=True,
            scale=self._config.attention_scale,
            lengths=self.ends,
            query_lengths=self._counts,
            window=window,
            accumulate=self._float_mode,
            format="byfx",  # a token's heads side by side
        )
        return self._ops.as_stored(y, (self._slots * self._width, y.shape[1] * y.shape[3]))

    def _add_mlp(self, x: Value, h: Value, layer: Layer) -> Value:
        ops, config = self._ops, self._config
        if layer.router is not None:
            experts = layer.router, layer.gate_up.matrix, layer.down.matrix
            moe = partial(
                ops.moe, h, *experts, top_k=config.experts_per_token, accumulate=self._layer_mode, dtype="f32"
            )
            scale = config.residual_scale
            return moe(residual=x) if scale == 1 else ops.elementwise(f"x0 + x1 * {scale!r}", x, moe())
        both, width = self._linear(h, layer.gate_up), config.mlp_width
        gate, up = ops.view(both, 1, 0, width), ops.view(both, 1, width, 2 * width)
        return self._add_linear(x, ops.elementwise("x0 * sigmoid(x0) * x1", gate, up, dtype=h.dtype), layer.down)

    def _norm(self, x: Value, scale: Any) -> Value:
        return self._ops.rms_norm(x, scale, epsilon=self._config.epsilon, dtype=self._weights.dtype)

    def _linear(self, h: Value, linear: Linear, **options: Any) -> Value:
        return self._ops.matmul(h, *linear, transpose_b=True, accumulate=self._layer_mode, **options)

    def _add_linear(self, x: Value, h: Value, linear: Linear) -> Value:
        scale = self._config.residual_scale
        return self._linear(h, linear, dtype="f32", residual=x, post=None if scale == 1 else Affine(scale))
