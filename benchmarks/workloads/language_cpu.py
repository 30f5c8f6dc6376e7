"""SmolLM2-135M with seeded weights on the CPU, through `generate`. The peer is `transformers` in f32."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import samebits
from benchmarks.workload import Call, Contest, Machine, Workload
from opspec import Ops

_SIZES = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
_HEADS = {"num_attention_heads": 9, "num_key_value_heads": 3}
_INT8 = {"weights": "i8", "accumulate": "int8"}


@cache
def _saved(folder: Path) -> Any:
    """In bf16, as it is published. The module that this returns is in f32."""
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**_SIZES, **_HEADS, tie_word_embeddings=True, eos_token_id=None)
    module = transformers.LlamaForCausalLM(config).eval()
    module.bfloat16().save_pretrained(folder)
    return transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


def _generate(prompt_tokens: int, new_tokens: int, options: dict[str, Any], machine: Machine) -> Contest:
    module = _saved(folder := machine.folder / "smollm2")
    prompt = np.random.default_rng(0).integers(0, _SIZES["vocab_size"], prompt_tokens).tolist()

    def ours(ops: Ops) -> Call:
        model = samebits.LanguageModel(folder, ops, **options)
        return partial(model.generate, [prompt], max_tokens=new_tokens, stop_tokens=[])

    peer = partial(module.generate, torch.tensor([prompt]), max_new_tokens=new_tokens, do_sample=False)
    return Contest(ours, {"transformers": peer})


WORKLOADS = [
    Workload(name, title, partial(_generate, *given), cpu_speedup=speedup, on_gpu=False, needs="transformers")
    for name, title, given, speedup in (
        ("K2-decode", "SmolLM2-135M, 32 new tokens after one", (1, 32, {}), 1.2),
        ("K2-prefill", "SmolLM2-135M, one new token after 512", (512, 1, {}), 0.8),
        ("K3-decode", "K2-decode with i8 weights and int8 sums", (1, 32, _INT8), 3),
        ("K3-prefill", "K2-prefill with i8 weights and int8 sums", (512, 1, _INT8), 1.2),
    )
]
