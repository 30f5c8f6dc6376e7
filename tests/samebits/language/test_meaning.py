"""It is the right model: `transformers` in f32 is the oracle."""

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from samebits import LanguageModel
from tests.samebits.language.checkpoints import mean_divergence, peer_logits, token_ids, write_checkpoint

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e3, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 5}
MIXTURE = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.4, "logits_scaling": 2.0}
AS_IN_MEMORY = {"saving": {"save_original_format": False}}
CASES = {
    "llama, sharded": ("llama", {"saving": {"max_shard_size": "50KB"}}),
    "llama 3, tied": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama, linear": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}}),
    "llama, biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("mistral", {"sliding_window": 5}),
    "qwen2": ("qwen2", SLIDING | {"max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3_moe": ("qwen3_moe", QWEN_MIXTURE | SLIDING | {"mlp_only_layers": [0]}),
    "mixtral": ("mixtral", MIXTURE),
    "mixtral, joined": ("mixtral", MIXTURE | AS_IN_MEMORY),
    "granitemoe": ("granitemoe", MIXTURE | GRANITE),
    "granitemoe, joined": ("granitemoe", MIXTURE | GRANITE | AS_IN_MEMORY),
}


@pytest.mark.parametrize("case", CASES)
def test_an_architecture_agrees_with_transformers(case, tmp_path):
    (kind, settings), tokens = CASES[case], token_ids(30)
    model = LanguageModel(write_checkpoint(tmp_path, kind, "float32", **settings), "cpu")
    logits = model.logits(tokens)
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, peer_logits(tmp_path, tokens), atol=1e-4)
    (answer,) = model.generate([tokens[:20]], max_tokens=3, receipts=True)
    assert model.verify(answer.receipt)


def test_a_config_from_before_transformers_5_means_the_same(edited):
    tokens, scaling = token_ids(30), {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    new = LanguageModel(edited(rope_parameters=LLAMA3), "cpu").logits(tokens)
    old = LanguageModel(edited(rope_parameters=None, rope_scaling=scaling, rope_theta=5e3, head_dim=None), "cpu")
    assert old.logits(tokens).tobytes() == new.tobytes()


def test_a_tied_model_whose_file_holds_only_the_head(edited):
    path, tokens = edited(tie_word_embeddings=True) / "model.safetensors", token_ids(30)
    save_file({name: each for name, each in load_file(path).items() if "embed_tokens" not in name}, path)
    assert mean_divergence(peer_logits(path.parent, tokens), LanguageModel(path.parent, "cpu").logits(tokens)) < 3e-4


@pytest.mark.parametrize(("weights", "least", "most"), [(None, 0, 3e-4), ("i8", 0, 1e-3), ("u4", 1e-3, 0.1)])
def test_narrow_weights_stay_close(llama, weights, least, most):
    logits = LanguageModel(llama, "cpu", weights=weights).logits(token_ids(30))
    assert least < mean_divergence(peer_logits(llama, token_ids(30)), logits) < most


def test_a_published_model():
    try:
        huggingface_hub.hf_hub_download(SMOL, "config.json")
    except (huggingface_hub.errors.LocalEntryNotFoundError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    model = LanguageModel(SMOL, "cpu")
    tokens = model.encode("The capital of France is Paris, and the capital of Italy is")
    logits = model.logits(tokens)
    assert mean_divergence(peer_logits(SMOL, tokens), logits) < 0.002
    assert [logits[-1].argmax()] == model.encode(" Rome")


def test_integer_sums_stay_close(llama):
    rounded, summed = (LanguageModel(llama, "cpu", mode, "i8").logits(token_ids(30)) for mode in ("fma", "int8"))
    assert 0 < mean_divergence(rounded, summed) < 1e-3


def test_an_f16_checkpoint(tmp_path):
    logits = LanguageModel(write_checkpoint(tmp_path, dtype="float16"), "cpu").logits(token_ids(30))
    assert mean_divergence(peer_logits(tmp_path, token_ids(30)), logits) < 1e-5
