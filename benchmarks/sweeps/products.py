"""W1 and W5: the linear layers of transformers, and the expert layers of mixtures."""

from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
from torch.nn import functional

import refimpl
from benchmarks.sweeps.problem import Sweep
from benchmarks.workload import Call, Contest, Machine, random_array, resident
from benchmarks.workloads.gemm import GPT_OSS, QWEN3, Model, grouped_contest
from opspec import Ops

_EXPERT_TOKENS = 4096


class Linear(NamedTuple):
    model: str
    rows: int
    columns: int
    depth: int

    @property
    def title(self) -> str:
        return f"{self.model}, {self.rows} x {self.columns} x {self.depth}"

    @property
    def work(self) -> tuple[int, int]:
        _, rows, columns, depth = self
        return 2 * rows * columns * depth, 2 * (rows * depth + columns * depth + rows * columns)

    def contest(self, machine: Machine) -> Contest:
        a, weights = random_array((self.rows, self.depth), "bf16"), random_array((self.columns, self.depth), "bf16", 1)

        def ours(ops: Ops) -> Call:
            return partial(ops.matmul, resident(ops, a), ops.prepare(weights), transpose_b=True, accumulate="hopper")

        def is_right(result: Any) -> bool:
            rows = np.unique(np.linspace(0, self.rows - 1, 4).astype(int))
            expected = refimpl.matmul(a[rows], weights, transpose_b=True, accumulate="hopper")
            return bool(np.asarray(result)[rows].tobytes() == expected.tobytes())

        peers = machine.peers(functional.linear, *map(machine.peer_tensor, (a, weights)), compiled=False)
        return Contest(ours, peers, *self.work[::-1], is_right, operand_bytes=a.nbytes + weights.nbytes)


class Experts(NamedTuple):
    model: Model
    kind: str
    columns: int
    depth: int

    @property
    def title(self) -> str:
        return f"{self.model.name}, {self.kind}, {self.model.experts} experts of {self.columns} x {self.depth}"

    @property
    def work(self) -> tuple[int, int]:
        size = self.columns * self.depth
        return 2 * _EXPERT_TOKENS * self.model.top_k * size, 2 * self.model.experts * size

    def contest(self, machine: Machine) -> Contest:
        return grouped_contest(self.model, _EXPERT_TOKENS, self.kind, "hopper", machine, (self.columns, self.depth))


class _Transformer(NamedTuple):
    name: str
    hidden: int
    mlp: int
    queries: int = 0  # the features of all heads, where those of the keys are fewer
    keys: int = 0


_BERTS = [
    _Transformer("MiniLM", 384, 1536),
    _Transformer("BERT-base", 768, 3072),
    _Transformer("BERT-large", 1024, 4096),
]
_VITS = [
    _Transformer("ViT-S", 384, 1536),
    _Transformer("ViT-B", 768, 3072),
    _Transformer("ViT-L", 1024, 4096),
    _Transformer("ViT-H", 1280, 5120),
]
_LLAMAS = [
    _Transformer("Llama-3.2-1B", 2048, 8192, 2048, 512),
    _Transformer("Llama-3.2-3B", 3072, 8192, 3072, 1024),
    _Transformer("Llama-3.1-8B", 4096, 14336, 4096, 1024),
    _Transformer("Llama-2-13B", 5120, 13824, 5120, 5120),
]
_QWENS = [
    _Transformer("Qwen3-0.6B", 1024, 3072, 2048, 1024),
    _Transformer("Qwen2.5-1.5B", 1536, 8960, 1536, 256),
    _Transformer("Qwen3-4B", 2560, 9728, 4096, 1024),
    _Transformer("Qwen2.5-7B", 3584, 18944, 3584, 512),
]
_MIXTURES = [
    QWEN3,
    GPT_OSS,
    Model("mixtral", 8, 2, 4096, 14336, "u4", 128),
    Model("deepseek_v2_lite", 64, 6, 2048, 1408, "u4", 64),
    Model("olmoe", 64, 8, 2048, 1024, "i4", 128),
    Model("granite", 32, 8, 1024, 512, "i4", 32),
]


def _encoder_layer(model: _Transformer, rows: int, random: Random) -> Linear:
    hidden = model.hidden
    sizes = [(3 * hidden, hidden), (hidden, hidden), (model.mlp, hidden), (hidden, model.mlp)]
    return Linear(model.name, rows, *random.choice(sizes))


def _bert(random: Random) -> Linear:
    rows = random.choice((1, 2, 4, 8, 16, 32)) * random.choice((64, 128, 256, 384, 512))
    return _encoder_layer(random.choice(_BERTS), rows, random)


def _vit(random: Random) -> Linear:
    tokens = random.choice((14, 16, 24)) ** 2 + 1
    batch = random.choice([each for each in (1, 2, 4, 8, 16, 32, 64) if each * tokens <= 16384])
    return _encoder_layer(random.choice(_VITS), batch * tokens, random)


def _decoder_layer(models: list[_Transformer], least: int, most: int, random: Random) -> Linear:
    """The products of queries, keys and values are joined, and so are those of the gate and the way up."""
    name, hidden, mlp, queries, keys = random.choice(models)
    sizes = [(queries + 2 * keys, hidden), (hidden, queries), (2 * mlp, hidden), (hidden, mlp)]
    return Linear(name, round(least * (most / least) ** random.random()), *random.choice(sizes))


def _expert_layer(kind: str, random: Random) -> Experts:
    """Of a whole model, or of one GPU's share of it."""
    model = random.choice(_MIXTURES)
    width = random.choice([model.width // gpus for gpus in (1, 2, 4) if model.width % (gpus * model.group_size) == 0])
    return Experts(model, kind, *random.choice([(2 * width, model.hidden), (model.hidden, width)]))


_ROWS_BY_PHASE = (1, 4), (8, 256), (512, 16384)  # decode, batch and prefill
_LINEAR_FAMILIES = [
    family
    for rows in _ROWS_BY_PHASE
    for family in (_bert, _vit, partial(_decoder_layer, _LLAMAS, *rows), partial(_decoder_layer, _QWENS, *rows))
]
_EXPERT_FAMILIES = [partial(_expert_layer, kind) for kind in ("bf16", "4-bit")]

MATMUL = Sweep("W1", "matmul, bf16 hopper", _LINEAR_FAMILIES, 48, 0.95, 0.7)
GROUPED = Sweep("W5", "grouped GEMM, 4,096 tokens, bf16 and 4-bit", _EXPERT_FAMILIES, 40, 1.15, 0.9, 8)
