"""Language models with seeded weights, through `generate` and `stream`. The peer is in `torch_language.py`."""

from functools import cache, partial
from typing import Any

from benchmarks import torch_language
from benchmarks.run import backend
from benchmarks.seeded_language import LLAMA, QWEN3_MIXTURE, QWEN3_SMALL, Document, SeededModel, next_tokens, prefill
from benchmarks.workload import Call, Contest, Machine, Workload
from opspec import Ops
from samebits.language.config import parse_config

_CONTEXT, _PROMPT = 1024, 4096
_CHECKED_LAYERS = 2


def _contest(document: Document, batch: int, decodes: bool, weights: str | None, machine: Machine) -> Contest:
    length, accumulate = _CONTEXT if decodes else _PROMPT, "int8" if weights == "i8" else "hopper"
    device = backend(machine.device)

    @cache
    def is_shallow_model_right() -> bool:
        """The reference would take hours over all layers, which run the same kernels."""
        shallow = document | {"num_hidden_layers": _CHECKED_LAYERS}
        model, reference = (SeededModel(shallow, on, accumulate, weights) for on in (device, "cpu"))
        answers = model.generate(model.prompts(batch, length), max_tokens=3, receipts=True)
        return bool(answers[-1].receipt and reference.verify(answers[-1].receipt))

    def ours(_: Ops) -> Call:
        model = SeededModel(document, device, accumulate, weights)
        return (next_tokens if decodes else prefill)(model, model.prompts(batch, length))

    peers: dict[str, Any] = {}
    if machine.with_peers:
        peers = torch_language.peers(parse_config(document), batch, *((length, 1) if decodes else (0, length)), "cuda")
    return Contest(ours, peers, is_right=lambda _: is_shallow_model_right(), has_own_graph=True)


def _row(name: str, title: str, speedup: float, *arguments: Any, pose: str = "") -> Workload:
    return Workload(
        name,
        title,
        partial(_contest, *arguments),
        speedup=speedup,
        cpu_speedup=None,
        with_portable=False,
        calls=4,
        needs="safetensors",
        pose=pose,
        group="L",  # one after the other, since each can take 60 GB
        seconds=60,
    )


WORKLOADS = [
    _row("L1", "Qwen3-0.6B, one token", 1.4, QWEN3_SMALL, 1, True, None),
    _row("L2-1", "Llama-3.1-8B, one token", 1.05, LLAMA, 1, True, None),
    _row("L2-32", "the same, batch 32", 1.0, LLAMA, 32, True, None),
    _row("L3-qwen3", "Qwen3-0.6B, prefill of 4096 tokens", 0.85, QWEN3_SMALL, 1, False, None),
    _row("L3-llama", "Llama-3.1-8B, the same", 0.9, LLAMA, 1, False, None),
    _row("L4-1", "8 layers of Qwen3-30B-A3B, 4-bit weights, one token", 2.0, QWEN3_MIXTURE, 1, True, "u4"),
    _row("L4-32", "8 layers of Qwen3-30B-A3B, 4-bit weights, batch 32", 2.0, QWEN3_MIXTURE, 32, True, "u4"),
    _row("P3-qwen3", "L1 with int8, in the portable pose", 1.0, QWEN3_SMALL, 1, True, "i8", pose="portable"),
    _row("P3-llama", "L2-1 with int8, in the portable pose", 1.5, LLAMA, 1, True, "i8", pose="portable"),
]
