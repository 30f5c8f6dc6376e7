"""The whole MoE block with 4-bit weights. The peer is the same block in PyTorch, around `torch._grouped_mm` on bf16."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

import refimpl
from benchmarks.workload import Call, Contest, Machine, Workload, in_turn, random_array, resident
from benchmarks.workloads.gemm import CALLS, GPT_OSS, QWEN3, Model, random_weights
from layouts.dtypes import NUMPY, Array
from opspec import Ops


def torch_block(model: Model, x: Any, router: Any, gate_up: Any, down: Any, biases: list[Any]) -> Any:
    logits = torch.nn.functional.linear(x, router, *biases[:1]).float()
    if model is QWEN3:
        weights, indices = logits.softmax(-1).topk(model.top_k)
        weights = weights / weights.sum(-1, keepdim=True)
    else:
        best, indices = logits.topk(model.top_k)
        weights = best.softmax(-1)
    experts, order = indices.flatten().sort(stable=True)
    offsets = torch.searchsorted(experts, torch.arange(model.experts, device=x.device), right=True, out_int32=True)
    both = torch._grouped_mm(x[order // model.top_k], gate_up.mT, offs=offsets)
    if model is QWEN3:
        gate, up = both.chunk(2, -1)
        results = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=offsets)
    else:
        both = both + biases[1][experts]
        gate, up = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        gated = gate * torch.sigmoid(1.702 * gate) * (up + 1)
        results = torch._grouped_mm(gated, down.mT, offs=offsets) + biases[2][experts]
    by_slot = torch.empty_like(results).index_copy_(0, order, results).view(len(x), model.top_k, -1)
    return (by_slot * weights.to(x.dtype)[..., None]).sum(1)


def _small(shape: tuple[int, ...], divisor: float) -> Array:
    return (random_array(shape, "f32", 4) / divisor).astype(NUMPY["bf16"])


def _block(model: Model, tokens: int, machine: Machine) -> Contest:
    experts, hidden, width = model.experts, model.hidden, model.width
    # One token's experts would stay in L2, so in a graph each call has a token of its own.
    inputs = [random_array((tokens, hidden), "bf16", seed) for seed in range(machine.calls if tokens == 1 else 1)]
    x = inputs[0]
    router = _small((experts, hidden), hidden**0.5)
    sides = (2 * width, hidden), (hidden, width)
    weights: dict[str, Any] = {"router": router} | {
        name: random_weights(model, "4-bit", *side) for name, side in zip(("gate_up", "down"), sides, strict=True)
    }
    shapes = {"router_bias": (experts,), "gate_up_bias": (experts, 2 * width), "down_bias": (experts, hidden)}
    biases: dict[str, Any] = {name: _small(shape, 64) for name, shape in shapes.items() if model is GPT_OSS}
    options: dict[str, Any] = {"top_k": model.top_k, "form": model.name, "accumulate": "hopper"}

    @cache
    def prepared(ops: Ops) -> dict[str, Any]:
        return {name: ops.prepare(each) for name, each in (weights | biases).items()}

    def ours(ops: Ops, x: Array = x) -> Call:
        return partial(ops.moe, resident(ops, x), **prepared(ops), **options)

    expected = refimpl.moe(x[-1:], **weights, **biases, **options)

    def is_right(result: Any) -> bool:
        return bool(np.asarray(result)[-1:].tobytes() == expected.tobytes())

    dense = [torch.randn(experts, *side, dtype=torch.bfloat16, device="cuda") / 50 for side in sides]
    operands = machine.peer_tensor(router), *dense, [machine.peer_tensor(b) for b in biases.values()]
    return Contest(
        ours,
        {"eager": in_turn([partial(torch_block, model, machine.peer_tensor(each), *operands) for each in inputs])},
        operations=6 * tokens * model.top_k * hidden * width,
        is_right=is_right,
        rotating=lambda ops: in_turn([ours(ops, each) for each in inputs]),
    )


WORKLOADS = [
    Workload(
        f"G5-{model.name}-{tokens}",
        f"MoE block, {model.name}, {tokens} token{'s' * (tokens > 1)}, 4-bit weights",
        partial(_block, model, tokens),
        cpu_speedup=None,
        calls=CALLS[tokens],
        seconds=10,
    )
    for model in (QWEN3, GPT_OSS)
    for tokens in (1, 32, 4096)
]
