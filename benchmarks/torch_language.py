"""The peer of the language models: a bf16 decoder in PyTorch, with joint products and a static cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.workload import Call
from benchmarks.workloads.gemm import QWEN3
from benchmarks.workloads.moe import torch_block
from samebits.language.config import Config

Layer = dict[str, Any]


def peers(config: Config, batch: int, cached: int, new: int, device: str) -> dict[str, Call]:
    """Each call takes `new` tokens for each sequence, after `cached` ones, and gives the likeliest next token."""
    torch.compiler.reset()  # after eight shapes, a function would run eagerly
    torch.manual_seed(0)

    def normal(*shape: int, deviation: float = 0.02) -> Any:
        return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(0, deviation)

    def layer_weights(is_mixture: bool) -> Layer:
        experts, width = ((config.experts,), config.expert_width) if is_mixture else ((), config.mlp_width)
        return {
            "norms": 1 + normal(2, config.hidden),
            "qkv": normal((config.heads + 2 * config.kv_heads) * config.head_size, config.hidden),
            "qk_norms": 1 + normal(2, config.head_size) if config.has_qk_norm else None,
            "keys": normal(batch, config.kv_heads, cached + new, config.head_size, deviation=1),
            "values": normal(batch, config.kv_heads, cached + new, config.head_size, deviation=1),
            "output": normal(config.hidden, config.heads * config.head_size),
            "router": normal(config.experts, config.hidden) if is_mixture else None,
            "gate_up": normal(*experts, 2 * width, config.hidden),
            "down": normal(*experts, config.hidden, width),
        }

    embedding, norm = normal(config.vocabulary, config.hidden), 1 + normal(config.hidden)
    head, layers = embedding if config.may_tie_head else normal(*embedding.shape), map(layer_weights, config.mixtures)
    tokens = torch.randint(config.vocabulary, (batch, new), device=device)
    positions = torch.arange(cached, cached + new, device=device)
    angles = torch.outer(positions, torch.tensor(config.frequencies * 2, device=device))
    rotation, weights = (angles.cos().bfloat16(), angles.sin().bfloat16()), list(layers)

    def forward(layer: Callable[..., Any], choose: Callable[..., Any]) -> Any:
        x = embedding[tokens]
        addend = torch.zeros_like(x)
        for each in weights:
            x, addend = layer(config, each, x, addend, positions, *rotation)
        return choose(config, x, addend, norm, head)

    compiled = (torch.compile(each, dynamic=False) for each in (_layer, _next_token))
    return {"eager": partial(forward, _layer, _next_token), "compiled": partial(forward, *compiled)}


def _layer(config: Config, layer: Layer, x: Any, addend: Any, positions: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    """Its own last sum is left to the next layer, where it fuses with the norm."""
    x = x + addend
    qkv = functional.linear(_norm(config, x, layer["norms"][0]), layer["qkv"]).unflatten(-1, (-1, config.head_size))
    q, k, v = qkv.transpose(1, 2).split([config.heads, config.kv_heads, config.kv_heads], 1)
    if config.has_qk_norm:
        q, k = _norm(config, q, layer["qk_norms"][0]), _norm(config, k, layer["qk_norms"][1])
    half = config.head_size // 2
    q, k = (each * cos + torch.cat([-each[..., half:], each[..., :half]], -1) * sin for each in (q, k))
    keys, values = layer["keys"].index_copy_(2, positions, k), layer["values"].index_copy_(2, positions, v)
    y = functional.scaled_dot_product_attention(q, keys, values, is_causal=len(positions) > 1, enable_gqa=True)
    x = x + functional.linear(y.transpose(1, 2).flatten(2), layer["output"])
    h = _norm(config, x, layer["norms"][1])
    if layer["router"] is not None:
        return x, torch_block(QWEN3, h.flatten(0, 1), layer["router"], layer["gate_up"], layer["down"], []).view_as(x)
    gate, up = functional.linear(h, layer["gate_up"]).chunk(2, -1)
    return x, functional.linear(functional.silu(gate) * up, layer["down"])


def _next_token(config: Config, x: Any, addend: Any, norm: Any, head: Any) -> Any:
    return functional.linear(_norm(config, x[:, -1] + addend[:, -1], norm), head).argmax(-1)


def _norm(config: Config, x: Any, scale: Any) -> Any:
    return functional.rms_norm(x, scale.shape, scale, config.epsilon)
