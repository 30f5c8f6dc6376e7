"""From a checkpoint's tensors to the decoder's weights on a backend: joined, compressed if asked, and prepared."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY, Array
from layouts.ieee import ieee_arithmetic
from opspec import Ops, compress_weights
from samebits.language.checkpoint import Tensors
from samebits.language.config import Config

COMPRESSIONS = ("i8", "u4")
GROUP_SIZE = 32
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Linear(NamedTuple):
    matrix: Any  # [N, K], or for experts [E, N, K]
    bias: Any = None


class Layer(NamedTuple):
    attention_norm: Any
    qkv: Linear
    qk_norm: Any  # [H + G, D], or None
    output: Linear
    mlp_norm: Any
    router: Any  # None in a dense layer
    gate_up: Linear
    down: Linear


class Weights:
    """The embedding's dtype is that of every product's operands. Norms and biases are held in f32."""

    def __init__(self, tensors: Tensors, config: Config, ops: Ops, compression: str | None) -> None:
        self.config = config
        loader, table = _Loader(tensors, config, ops, compression), (config.vocabulary, config.hidden)
        # Of two tensors that are tied, a file may hold either.
        embedding = _HEAD if config.may_tie_head and _HEAD in tensors and _EMBEDDING not in tensors else _EMBEDDING
        with ieee_arithmetic():
            self.embedding = self.head = loader.prepared(tensors.read(embedding, *table))
            self.dtype = loader.dtype = self.embedding.dtype
            if embedding != _HEAD and (_HEAD in tensors or not config.may_tie_head):
                self.head = loader.prepared(loader.matrix(_HEAD, *table))
            self.layers = [loader.layer(number) for number in range(config.layers)]
            self.final_norm = loader.norm("model.norm")
            self.frequencies = loader.prepared(np.array(config.frequencies * 2, np.float32))
        self.sha256, self.nbytes = tensors.finish(), loader.nbytes


class _Loader:
    def __init__(self, tensors: Tensors, config: Config, ops: Ops, compression: str | None) -> None:
        self._tensors, self._config, self._ops, self._compression = tensors, config, ops, compression
        self.dtype, self.nbytes = "f32", 0

    def prepared(self, weights: Any) -> Any:
        self.nbytes += sum(part.nbytes for part in getattr(weights, "parts", [weights]))
        return self._ops.prepare(weights)

    def matrix(self, name: str, *shape: int) -> Array:
        return self._tensors.read(name, *shape).astype(NUMPY[self.dtype], copy=False)

    def norm(self, name: str) -> Any:
        return self.prepared(self._vector(f"{name}.weight", self._config.hidden))

    def layer(self, number: int) -> Layer:
        config, prefix = self._config, f"model.layers.{number}"
        attention, hidden, size = f"{prefix}.self_attn", config.hidden, config.head_size
        heads = {"q": config.heads, "k": config.kv_heads, "v": config.kv_heads}
        qk_norm = None
        if config.has_qk_norm:
            scales = [np.tile(self._vector(f"{attention}.{x}_norm.weight", size), (heads[x], 1)) for x in "qk"]
            qk_norm = self.prepared(np.concatenate(scales))
        return Layer(
            self.norm(f"{prefix}.input_layernorm"),
            self._linear({f"{attention}.{x}_proj": heads[x] * size for x in "qkv"}, hidden, config.has_qkv_bias),
            qk_norm,
            self._linear({f"{attention}.o_proj": hidden}, config.heads * size, config.has_output_bias),
            self.norm(f"{prefix}.post_attention_layernorm"),
            *(self._mixture(prefix) if config.mixtures[number] else self._dense(f"{prefix}.mlp")),
        )

    def _dense(self, mlp: str) -> tuple[Any, Linear, Linear]:
        hidden, width, has_bias = self._config.hidden, self._config.mlp_width, self._config.has_mlp_bias
        gate_up = self._linear({f"{mlp}.gate_proj": width, f"{mlp}.up_proj": width}, hidden, has_bias)
        return None, gate_up, self._linear({f"{mlp}.down_proj": hidden}, width, has_bias)

    def _mixture(self, prefix: str) -> tuple[Any, Linear, Linear]:
        """Names differ by architecture, and by the version of `transformers` that saved them."""
        hidden, width = self._config.hidden, self._config.expert_width
        blocks = f"{prefix}.mlp", f"{prefix}.block_sparse_moe"
        routers = [(block, f"{block}.{name}.weight") for block in blocks for name in ("gate", "router", "router.layer")]
        block, router = next((each for each in routers if each[1] in self._tensors), routers[0])
        gate, up, down = ("gate_proj", "up_proj", "down_proj") if block == blocks[0] else ("w1", "w3", "w2")
        return (
            self.prepared(self.matrix(router, self._config.experts, hidden)),
            self._experts(block, ("input_linear.weight", "experts.gate_up_proj"), (gate, up), width, hidden),
            self._experts(block, ("output_linear.weight", "experts.down_proj"), (down,), hidden, width),
        )

    def _experts(self, block: str, joined_names: Sequence[str], parts: Sequence[str], rows: int, depth: int) -> Linear:
        shape = self._config.experts, len(parts) * rows, depth
        for name in joined_names:
            if f"{block}.{name}" in self._tensors:
                return Linear(self._compressed(self.matrix(f"{block}.{name}", *shape)))
        names = (f"{block}.experts.{expert}.{part}.weight" for expert in range(shape[0]) for part in parts)
        joined = np.concatenate([self.matrix(name, rows, depth) for name in names])
        return Linear(self._compressed(joined.reshape(shape)))

    def _linear(self, rows: dict[str, int], depth: int, has_bias: bool) -> Linear:
        """Layers that read the same input become one product."""
        matrix = self._compressed(np.concatenate([self.matrix(f"{name}.weight", n, depth) for name, n in rows.items()]))
        if not has_bias:
            return Linear(matrix)
        biases = [self._vector(f"{name}.bias", n) for name, n in rows.items()]
        return Linear(matrix, self.prepared(np.concatenate(biases)))

    def _compressed(self, matrix: Array) -> Any:
        if self._compression is None:
            return self.prepared(matrix)
        if matrix.shape[-1] % GROUP_SIZE:
            raise ArgumentError(f"rows of {matrix.shape[-1]} weights cannot be compressed in groups of {GROUP_SIZE}")
        is_signed = self._compression == "i8"
        return self.prepared(compress_weights(matrix, self._compression, GROUP_SIZE, symmetric=is_signed))

    def _vector(self, name: str, length: int) -> Array:
        return self._tensors.read(name, length).astype(np.float32)
