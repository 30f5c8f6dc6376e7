"""Language models in published shapes, whose seeded weights are made on the backend, in seconds."""

import json
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY
from opspec import CompressedWeights, Ops
from samebits import LanguageModel
from samebits.language.config import Config
from samebits.language.model import Completion, Token
from samebits.language.weights import GROUP_SIZE, Layer, Linear, Weights

Document = dict[str, Any]


def _document(kind: str, vocabulary: int, hidden: int, width: int, layers: int, heads: int, kv_heads: int) -> Document:
    sizes = {"vocab_size": vocabulary, "hidden_size": hidden, "intermediate_size": width, "num_hidden_layers": layers}
    attention = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128}
    return {"model_type": kind, "max_position_embeddings": 32768, "tie_word_embeddings": False} | sizes | attention


QWEN3_SMALL = _document("qwen3", 151936, 1024, 3072, 28, 16, 8) | {"tie_word_embeddings": True}
LLAMA = _document("llama", 128256, 4096, 14336, 32, 32, 8)
QWEN3_MIXTURE = _document("qwen3_moe", 151936, 2048, 6144, 8, 32, 4) | {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
}

_PERIOD = 1_000_003  # a prime, so that no two rows are alike
_DEVIATION = 0.02
_MOST_STEPS = 256  # more than a timing takes


class SeededModel(LanguageModel):
    def __init__(self, document: Document, *arguments: Any, **settings: Any) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(document))
            super().__init__(folder, *arguments, **settings)

    def prompts(self, batch: int, length: int) -> list[list[int]]:
        return np.random.default_rng(0).integers(0, self.config.vocabulary, (batch, length)).tolist()

    def _load_weights(self) -> Weights:
        return _SeededWeights(self.config, self.backend, self._compression)


class _SeededWeights(Weights):
    def __init__(self, config: Config, ops: Ops, compression: str | None) -> None:
        self.config, self.dtype, self.sha256, self.nbytes = config, "bf16", "0" * 64, 0
        self._ops, self._compression, self._random = ops, compression, np.random.default_rng(0)
        self._floats = ops.prepare((self._random.standard_normal(_PERIOD) * _DEVIATION).astype(NUMPY["bf16"]))
        self._bytes = ops.prepare(self._random.integers(0, 256, _PERIOD, np.uint8))
        self.embedding = self._drawn(self._floats, config.vocabulary, config.hidden)
        self.head = self.embedding if config.may_tie_head else self._drawn(self._floats, *self.embedding.shape)
        self.layers = [self._layer(is_mixture) for is_mixture in config.mixtures]
        self.final_norm = self._ones(config.hidden)
        self.frequencies = ops.prepare(np.array(config.frequencies * 2, np.float32))

    def _layer(self, is_mixture: bool) -> Layer:
        config, hidden, size = self.config, self.config.hidden, self.config.head_size
        experts, width = ((config.experts,), config.expert_width) if is_mixture else ((), config.mlp_width)
        return Layer(
            self._ones(hidden),
            self._linear((config.heads + 2 * config.kv_heads) * size, hidden),
            self._ones(config.heads + config.kv_heads, size) if config.has_qk_norm else None,
            self._linear(hidden, config.heads * size),
            self._ones(hidden),
            self._drawn(self._floats, config.experts, hidden) if is_mixture else None,
            self._linear(*experts, 2 * width, hidden),
            self._linear(*experts, hidden, width),
        )

    def _linear(self, *shape: int) -> Linear:
        if self._compression is None:
            return Linear(self._drawn(self._floats, *shape))
        *rows, depth = shape
        groups, is_paired = (*rows, depth // GROUP_SIZE), self._compression == "u4"
        codes = self._drawn(self._bytes, *rows, depth // (1 + is_paired), dtype="u8" if is_paired else "i8")
        scales = self._drawn(self._floats, *groups, then="* 0.2" if is_paired else "* 0.015")
        zeros = self._drawn(self._bytes, *groups, then="% 2 + 7") if is_paired else None
        return Linear(CompressedWeights(codes, scales, zeros, self._compression))

    def _drawn(self, table: Any, *shape: int, dtype: str | None = None, then: str = "") -> Any:
        """A prepared tensor that goes round the table, from a place of its own."""
        drawn = f"x0[(i0 + {self._random.integers(_PERIOD)}) % {_PERIOD}] {'- 128' * (dtype == 'i8')} {then}"
        flat = self._ops.allocate(table.layout.replace(shape=(math.prod(shape),), dtype=dtype or table.dtype))
        tensor = self._ops.reshape(self._ops.elementwise(drawn, table, shape=flat.shape, out=flat), shape)
        tensor.packed, self.nbytes = {}, self.nbytes + tensor.layout.nbytes
        return tensor

    def _ones(self, *shape: int) -> Any:
        return self._ops.prepare(np.ones(shape, np.float32))


def next_tokens(model: LanguageModel, prompts: list[list[int]]) -> Callable[[], list[Token]]:
    """Each call gives one more token of every sequence."""
    tokens = model.stream(prompts, max_tokens=_MOST_STEPS)
    return lambda: [next(tokens) for _ in prompts]


def prefill(model: LanguageModel, prompts: list[list[int]]) -> Callable[[], list[Completion]]:
    return partial(model.generate, prompts, max_tokens=1)
