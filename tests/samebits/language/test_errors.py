import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from layouts import ArgumentError, ArgumentTypeError
from samebits import LanguageModel

MIXTRAL = {"model_type": "mixtral", "architectures": None}


@pytest.mark.parametrize(
    ("prompts", "settings", "reason"),
    [
        (["a", ""], {}, "prompt 1: the prompt is empty"),
        ([[]], {}, "the prompt is empty"),
        ([[1, 258]], {}, "token id 258 at position 1 is out of range; give 0 to 257"),
        ([[-1]], {}, "token id -1"),
        ([[1.0]], {}, "a token id must be an integer"),
        ([1, 2], {}, "a prompt is text, or a list"),
        ("text", {}, "prompts must be a list"),
        (["\udc80"], {}, "not valid Unicode"),
        ([[1] * 500], {"max_tokens": 13}, "500 tokens and 13 new ones are more than the model's context of 512"),
        (["a"], {"max_tokens": 0}, "max_tokens must be at least 1"),
        (["a"], {"temperature": -1}, "temperature must be at least 0"),
        (["a"], {"top_k": 0}, "top_k must be at least 1"),
        (["a"], {"top_p": 1.5}, "top_p must be above 0 and at most 1"),
        (["a"], {"stop_tokens": [1, 258]}, "stop token 258 at position 1 is out of range"),
        (["a"], {"seed": [1, 2]}, "seed has 2 numbers"),
        (["a"], {"seed": 2**64}, "seed must be below"),
        ([[{"content": "a"}]], {}, "message 0 must be like"),
        ([[{"role": "user", "content": "a"}, {"role": "user", "contents": "a"}]], {}, "message 1 must be like"),
        ([[{"role": "user", "content": [{"type": "text", "text": "a"}]}]], {}, "message 0 must be like"),
        ([[{"role": "tool", "content": "a"}]], {}, "no tools here"),
    ],
)
def test_a_bad_call_is_refused_and_the_next_works(lm, prompts, settings, reason):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=reason):
        lm.stream(prompts, **settings)
    assert len(lm.generate(["a"], max_tokens=1)[0].tokens) == 1


def test_the_ends_of_what_is_allowed(lm):
    assert lm.generate([]) == []
    assert len(lm.generate(np.ones((1, 510), np.int64), max_tokens=2, stop_tokens=[])[0].tokens) == 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model_type": "gemma2"}, "model_type must be one of .* not 'gemma2'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification.* is not supported"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu' is not supported"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, "rope_type must be one of .* not 'yarn'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config .*gptq"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"layer_types": ["linear_attention"] * 2}, "layer_types"),
        ({"model_type": "qwen3_moe", "architectures": None}, "norm_topk_prob"),
        (MIXTRAL | {"num_local_experts": 2, "num_experts_per_tok": 3}, "num_experts_per_tok must be at most 2"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be at most"),
        ({"num_hidden_layers": 3}, "has no tensor 'model.layers.2"),
        ({"num_hidden_layers": 1}, "has a tensor 'model.layers.1"),
        ({"intermediate_size": 64}, r"is \[96, 64\], but config.json calls for \[64, 64\]"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be a number"),
    ],
)
def test_a_setting_is_refused_by_name(edited, settings, reason):
    with pytest.raises(ArgumentError, match=reason):
        LanguageModel(edited(**settings), "cpu")


def test_broken_files(edited):
    path = edited() / "model.safetensors"
    weights = load_file(path)
    weights["model.norm.weight"][0] = np.nan
    save_file(weights, path)
    with pytest.raises(ArgumentError, match="the logits are not finite"):
        LanguageModel(path.parent, "cpu").generate(["a"], temperature=1)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ArgumentError, match="not a whole safetensors file"):
        LanguageModel(path.parent, "cpu")
    path.rename(path.with_name("pytorch_model.bin"))
    with pytest.raises(ArgumentError, match="read only from safetensors"):
        LanguageModel(path.parent, "cpu")
    path.with_name("model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../b.safetensors"}}))
    with pytest.raises(ArgumentError, match="in its own folder"):
        LanguageModel(path.parent, "cpu")


def test_without_a_tokenizer_ids_still_work(edited, lm):
    (folder := edited()).joinpath("tokenizer.json").unlink()
    model = LanguageModel(folder, "cpu")
    (answer,) = model.generate([[1, 2]], max_tokens=3)
    assert (answer.text, answer.tokens) == (None, lm.generate([[1, 2]], max_tokens=3)[0].tokens)
    with pytest.raises(ArgumentError, match="give token ids"):
        model.generate(["a"])


def test_a_template_runs_in_the_sandbox(edited):
    (folder := edited()).joinpath("chat_template.jinja").write_text("{{ messages.__class__.__name__ }}")
    with pytest.raises(ArgumentError, match=r"the chat template failed: .* is unsafe"):
        LanguageModel(folder, "cpu").encode([{"role": "user", "content": "a"}])


def test_a_batch_shrinks_to_the_memory_and_a_cache_that_cannot_fit_is_refused(llama, lm, monkeypatch):
    expected = [each.tokens for each in lm.generate(["a", "b"], max_tokens=3)]
    monkeypatch.setattr("samebits.language.cache._room", lambda *_: (40_000, 40_000))
    model = LanguageModel(llama, "cpu")
    with pytest.raises(ArgumentError, match="a cache for 384 tokens takes 96"):
        model.generate(["a"], max_tokens=300)
    tokens = list(model.stream(["a", "b"], max_tokens=3))
    assert [each.prompt for each in tokens] == [0, 0, 0, 1, 1, 1]
    assert [each.completion.tokens for each in tokens[2::3]] == expected
