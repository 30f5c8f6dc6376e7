"""A sequence's bits depend on neither the batch, the chunks, the cache, earlier calls nor the device."""

import hashlib
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import gpu
from samebits import LanguageModel
from samebits.language.receipts import logits_digest
from samebits.runtime.executable import Executable
from tests.samebits.language.checkpoints import token_ids, write_checkpoint

PROMPTS = [token_ids(length, length) for length in (1, 70, 9, 300, 2)]
LIMITS = [9, 3, 12, 5, 7]
SAMPLED = {"temperature": 0.9, "top_k": 40, "top_p": 0.9}


def bits(completion):
    return completion.tokens, completion.logprobs.tobytes(), completion.receipt


@pytest.mark.parametrize("settings", [{}, {"temperature": 1.3}, SAMPLED], ids=str)
def test_alone_or_in_a_batch_that_sequences_join_and_leave(llama, lm, settings):
    batched = LanguageModel(llama, "cpu", batch_size=3, prefill_chunk=24)
    together = batched.generate(PROMPTS, max_tokens=LIMITS, seed=range(5), receipts=True, **settings)
    for seed, (prompt, limit, completion) in enumerate(zip(PROMPTS, LIMITS, together, strict=True)):
        (alone,) = lm.generate([prompt], max_tokens=limit, seed=seed, receipts=True, **settings)
        assert bits(alone) == bits(completion)
        assert lm.verify(completion.receipt)


@pytest.mark.parametrize(("accumulate", "weights"), [("fma", None), ("hopper", "u4"), ("int8", None)])
def test_a_mixture_decoded_in_a_batch_or_prefilled(tmp_path, accumulate, weights):
    write_checkpoint(tmp_path, "mixtral", num_local_experts=4, sliding_window=6)
    model = LanguageModel(tmp_path, "cpu", accumulate, weights, prefill_chunk=5)
    answer, _ = model.generate([PROMPTS[2], PROMPTS[0]], max_tokens=6, receipts=True)
    logits = model.logits(PROMPTS[2] + answer.tokens)[8:-1]
    assert list(map(logits_digest, logits)) == answer.receipt.logits_sha256
    assert logits.argmax(1).tolist() == answer.tokens


def test_a_device_gives_the_bits_of_the_reference(llama, lm):
    prompts, settings = [PROMPTS[2], PROMPTS[0], PROMPTS[4]], {"max_tokens": [6, 2, 4], "receipts": True, **SAMPLED}
    on_device = LanguageModel(llama, "gpu", batch_size=2).generate(prompts, **settings)
    assert list(map(bits, on_device)) == list(map(bits, lm.generate(prompts, **settings)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("kind", "weights"), [("qwen3", None), ("mixtral", None), ("mixtral", "u4"), ("llama", "i8")])
@pytest.mark.parametrize("accumulate", ["hopper", "int8"])
def test_the_reference_verifies_a_batch_of_32_from_tensor_cores(tmp_path, kind, weights, accumulate):
    write_checkpoint(tmp_path, kind, head_dim=64)
    on_gpu, on_cpu = (LanguageModel(tmp_path, backend, accumulate, weights) for backend in ("gpu", "cpu"))
    answers = on_gpu.generate([token_ids(1 + 9 * n, n) for n in range(32)], max_tokens=20, receipts=True, **SAMPLED)
    assert [on_cpu.verify(each.receipt).difference for each in answers] == [None] * 32
    assert on_gpu.verify(answers[-1].receipt)


def test_a_device_that_runs_ahead_stops_where_the_reference_does(llama, lm):
    prompts, settings = [PROMPTS[2], PROMPTS[0], PROMPTS[4]], {"max_tokens": [6, 9, 4], **SAMPLED}
    free = lm.generate(prompts, **settings)
    settings["stop_tokens"] = [free[0].tokens[1], free[1].tokens[6]]
    on_device = LanguageModel(llama, "gpu", batch_size=2).generate(prompts, **settings)
    assert list(map(bits, on_device)) == list(map(bits, lm.generate(prompts, **settings)))
    assert [len(each.tokens) for each in on_device[:2]] == [2, 7]


def test_a_new_token_is_one_replay_with_no_plan_allocation_or_upload(llama, monkeypatch):
    tokens = LanguageModel(llama, "gpu").stream([[1], [2]], max_tokens=6, stop_tokens=[], **SAMPLED)
    next(tokens)
    calls, driver = Counter(), gpu.backend.device.driver

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: calls.update([name]) or original(*given, **named))

    for name in ("allocate", "allocate_unpooled", "upload", "replay"):
        count(driver, name)
    count(gpu.backend, "plan")
    count(Executable, "run")
    assert len(list(tokens)) == 11
    assert calls == {"run": 4}  # the second step had started


def test_streams_keep_apart_and_one_that_is_dropped_harms_nothing(lm):
    settings = {"max_tokens": 30, "temperature": 1.0, "stop_tokens": []}
    expected = [lm.generate([prompt], **settings)[0] for prompt in ("é", "b")]
    next(lm.stream(["c"], **settings))
    steps = list(zip(lm.stream(["é"], **settings), lm.stream(["b"], **settings), strict=True))
    for tokens, completion in zip(zip(*steps, strict=True), expected, strict=True):
        assert [each.token for each in tokens] == completion.tokens
        assert "".join(each.text for each in tokens) == completion.text
        assert [each.completion is not None for each in tokens] == [False] * 29 + [True]


def test_a_stop_token_ends_the_tokens_and_is_no_part_of_the_text(edited, lm):
    (free,) = lm.generate(["a"], max_tokens=8, temperature=1)
    (folder := edited()).joinpath("generation_config.json").write_text(f'{{"eos_token_id": [{free.tokens[4]}]}}')
    (stopped,) = LanguageModel(folder, "cpu").generate(["a"], max_tokens=8, temperature=1)
    assert stopped.tokens == free.tokens[:5]
    assert stopped.text == lm.generate(["a"], max_tokens=4, temperature=1)[0].text


def test_logprobs_are_from_before_temperature(lm):
    (answer,) = lm.generate([[5]], max_tokens=6, temperature=3, top_k=9)
    expected = torch.from_numpy(lm.logits([5, *answer.tokens])).log_softmax(1)[range(6), answer.tokens]
    assert answer.logprobs.dtype == np.float32
    np.testing.assert_allclose(answer.logprobs, expected, atol=1e-5)


def test_the_bits_that_receipts_hold_are_frozen(edited):
    path, weights = edited() / "model.safetensors", {}
    for name, like in load_file(path).items():  # from a hash, which no library's version changes
        codes = np.frombuffer(hashlib.shake_256(name.encode()).digest(like.size), np.int8).reshape(like.shape)
        weights[name] = (codes / 512 + ("norm" in name)).astype(like.dtype)
    save_file(weights, path)
    (answer,) = LanguageModel(path.parent, "cpu").generate([[1, 2, 3]], max_tokens=4, receipts=True, **SAMPLED)
    found = answer.receipt.weights_sha256[:16], answer.tokens, answer.receipt.logits_sha256[-1]
    assert found == ("12de5de12d2d4e85", [172, 251, 215, 141], "89ce2c335d06bec3ce038afa54495b3b")
