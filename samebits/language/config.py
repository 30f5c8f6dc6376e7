"""What a config.json means. A setting that would change the arithmetic and is not implemented is refused by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any

from layouts import ArgumentError
from layouts.arguments import integer
from opspec.checks import finite_f32, flag, one_of
from opspec.ops.rotate_and_cache import WIDEST_HEAD

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
}
LONGEST_CONTEXT = 1 << 20  # sin and cos are accurate up to here
_MOST_LAYERS, _LARGEST_VOCABULARY = 1024, 1 << 24

# The one value that each may have, if it is given and not null.
_ONLY: dict[str, Any] = {
    "hidden_act": "silu",
    "quantization_config": None,
    "auto_map": None,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "dual_chunk_attention_config": None,
    "is_causal": True,
}


@dataclass(frozen=True)
class Config:
    vocabulary: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    epsilon: float
    frequencies: tuple[float, ...]  # of the rotary embedding, in radians for each position
    windows: tuple[int | None, ...]  # by layer
    mixtures: tuple[bool, ...]  # by layer: whether it has experts
    mlp_width: int
    expert_width: int
    experts: int
    experts_per_token: int
    has_qkv_bias: bool
    has_output_bias: bool
    has_mlp_bias: bool
    has_qk_norm: bool
    may_tie_head: bool
    embedding_scale: float
    attention_scale: float | None
    residual_scale: float
    logits_divisor: float

    @property
    def layers(self) -> int:
        return len(self.windows)


def parse_config(document: Mapping[str, Any]) -> Config:
    given = {key: value for key, value in document.items() if value is not None}
    kind = one_of(given.get("model_type"), ARCHITECTURES, "model_type")
    for key, only in (_ONLY | {"architectures": [ARCHITECTURES[kind]]}).items():
        if given.get(key, only) != only:
            raise ArgumentError(f"{key} = {given[key]!r:.200} is not supported")
    if kind == "qwen3_moe" and not given.get("norm_topk_prob"):
        raise ArgumentError("norm_topk_prob = False is not supported")

    def size(key: str, default: int | None = None, most: int = 1 << 30) -> int:
        if (value := integer(given.get(key, default), key, 1)) > most:
            raise ArgumentError(f"{key} must be at most {most}, not {value}")
        return value

    def is_set(key: str) -> bool:
        return flag(given.get(key, False), key)

    def granite(key: str) -> float:
        return _positive(given, key, 1.0) if kind == "granitemoe" else 1.0

    layers, hidden = size("num_hidden_layers", most=_MOST_LAYERS), size("hidden_size")
    heads = size("num_attention_heads")
    kv_heads = size("num_key_value_heads", heads)
    head_size = size("head_dim", 128 if kind == "qwen3" else hidden // heads, WIDEST_HEAD)
    if heads % kv_heads or head_size % 2:
        raise ArgumentError("num_key_value_heads must divide num_attention_heads, and head_dim must be even")
    mixtures = [kind in ("mixtral", "granitemoe")] * layers
    if kind == "qwen3_moe":
        dense, step = _list(given, "mlp_only_layers", []), size("decoder_sparse_step", 1)
        mixtures = [layer not in dense and (layer + 1) % step == 0 for layer in range(layers)]
    experts = size("num_experts" if "num_experts" in given else "num_local_experts") if any(mixtures) else 0
    has_attention_bias = kind not in ("mistral", "mixtral", "qwen2") and is_set("attention_bias")
    return Config(
        vocabulary=size("vocab_size", most=_LARGEST_VOCABULARY),
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        context=min(size("max_position_embeddings"), LONGEST_CONTEXT),
        epsilon=_positive(given, "rms_norm_eps", 1e-5 if kind == "mixtral" else 1e-6),
        frequencies=_frequencies(given, head_size, 1e6 if kind == "mixtral" else 1e4),
        windows=_windows(document, kind, layers),
        mixtures=tuple(mixtures),
        mlp_width=size("intermediate_size"),
        expert_width=size("moe_intermediate_size" if kind == "qwen3_moe" else "intermediate_size"),
        experts=experts,
        experts_per_token=size("num_experts_per_tok", most=experts) if experts else 0,
        has_qkv_bias=kind == "qwen2" or has_attention_bias,
        has_output_bias=has_attention_bias,
        has_mlp_bias=kind == "llama" and is_set("mlp_bias"),
        has_qk_norm=kind in ("qwen3", "qwen3_moe"),
        may_tie_head=flag(given.get("tie_word_embeddings", True), "tie_word_embeddings"),
        embedding_scale=granite("embedding_multiplier"),
        attention_scale=granite("attention_multiplier") if kind == "granitemoe" else None,
        residual_scale=granite("residual_multiplier"),
        logits_divisor=granite("logits_scaling"),
    )


def _windows(document: Mapping[str, Any], kind: str, layers: int) -> tuple[int | None, ...]:
    window = document.get("sliding_window", None if kind == "mixtral" else 4096)
    slides = document.get("use_sliding_window") if kind.startswith("qwen") else kind in ("mistral", "mixtral")
    window = integer(window, "sliding_window", 1) if slides and window is not None else None
    is_by_layer = kind in ("qwen2", "qwen3")
    first = integer(document.get("max_window_layers", 28), "max_window_layers") if is_by_layer and window else 0
    usual = ["sliding_attention" if window and layer >= first else "full_attention" for layer in range(layers)]
    types = _list(document, "layer_types", usual)
    known = ("full_attention", "sliding_attention") if window else ("full_attention",)
    if types != usual and not (is_by_layer and len(types) == layers and all(each in known for each in types)):
        raise ArgumentError(f"layer_types = {types!r:.200} is not supported")
    return tuple(window if each == "sliding_attention" else None for each in types)


def _frequencies(given: Mapping[str, Any], head_size: int, usual_theta: float) -> tuple[float, ...]:
    rope = given.get("rope_scaling") or given.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise ArgumentError(f"rope_parameters must be an object, not {rope!r:.200}")
    kind = one_of(rope.get("rope_type", rope.get("type", "default")), ("default", "linear", "llama3"), "rope_type")
    if rope.get("partial_rotary_factor") not in (None, 1) or any(isinstance(each, dict) for each in rope.values()):
        raise ArgumentError(f"rope_parameters = {rope!r:.200} is not supported")
    theta = Decimal(_positive(rope, "rope_theta", given.get("rope_theta", usual_theta)))
    decimal = Context(prec=40)  # the C library's pow differs between machines
    plain = [float(decimal.power(theta, decimal.divide(-i, head_size))) for i in range(0, head_size, 2)]
    factor = 1.0 if kind == "default" else _positive(rope, "factor")
    if kind != "llama3":
        return tuple(each / factor for each in plain)
    low, high = _positive(rope, "low_freq_factor"), _positive(rope, "high_freq_factor")
    if low >= high:
        raise ArgumentError("low_freq_factor must be less than high_freq_factor")
    original = _positive(rope, "original_max_position_embeddings")
    kept = [min(max((original * each / math.tau - low) / (high - low), 0), 1) for each in plain]
    return tuple((1 - share) * each / factor + share * each for each, share in zip(plain, kept, strict=True))


def _positive(given: Mapping[str, Any], key: str, default: Any = None) -> float:
    if (value := finite_f32(given.get(key, default), key)) <= 0:
        raise ArgumentError(f"{key} must be positive, not {value}")
    return value


def _list(given: Mapping[str, Any], key: str, default: list[Any]) -> list[Any]:
    value = default if given.get(key) is None else given[key]
    if not isinstance(value, list):
        raise ArgumentError(f"{key} must be a list, not {value!r:.200}")
    return value
