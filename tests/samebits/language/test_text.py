"""From text and messages to tokens, and back."""

import json

import pytest
import transformers
from tokenizers import Tokenizer, models

from layouts import ArgumentError
from samebits import LanguageModel
from samebits.language.checkpoint import Checkpoint
from samebits.language.text import Text
from tests.samebits.language.checkpoints import token_ids

PIECES = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", *(f"<0x{n:02X}>" for n in range(4, 256))]
START, SPACE, WORD, UNKNOWN = 1, 3, 5, 999
ADDED = {"lstrip": False, "rstrip": False, "normalized": False, "single_word": False, "special": False}


def byte_tokens(text):
    return [byte + 2 for byte in text.encode()]


@pytest.fixture
def sentencepiece(edited):
    """A checkpoint with a tokenizer like those of Llama 2, Mistral and Mixtral."""
    vocabulary = {piece: n for n, piece in enumerate(PIECES)}
    transformers.LlamaTokenizer(vocab=vocabulary, merges=[("▁", "a")]).save_pretrained(folder := edited())
    return folder


def test_text_and_messages_get_the_tokens_that_transformers_gives(llama, lm):
    peer, messages = transformers.AutoTokenizer.from_pretrained(llama), [{"role": "user", "content": "<é> \n"}]
    assert lm.encode("naïve </s>") == peer("naïve </s>")["input_ids"]
    assert lm.encode(messages) == peer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize(
    "settings",
    [
        {"added_tokens_decoder": {"259": ADDED | {"content": "<b>"}, "258": ADDED | {"content": "<think>"}}},
        {"added_tokens_decoder": {"257": ADDED | {"content": "</s>", "rstrip": True, "special": True}}},
        {"split_special_tokens": True},
    ],
)
def test_the_settings_beside_a_tokenizer_count(edited, settings):
    path, text = edited() / "tokenizer_config.json", "a<think></s> <b>"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    peer = transformers.AutoTokenizer.from_pretrained(path.parent)
    assert Text(Checkpoint(path.parent, None)).encode(text) == peer(text)["input_ids"]


def test_a_tokenizer_saved_with_dropout_or_without_an_unknown_token(tmp_path):
    model = models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=0.9, unk_token="absent")
    Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    text = Text(Checkpoint(tmp_path, None))
    assert text.encode("aa" * 50) == [1] * 50
    with pytest.raises(ArgumentError, match="cannot encode"):
        text.encode("b")


def test_a_template_that_marks_the_assistant_for_training(edited):
    template = "{% for m in messages %}{% generation %}\n{{ m.content }}|{% endgeneration %}\n{% endfor %}"
    (folder := edited()).joinpath("chat_template.jinja").write_text(template)
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": None, "tool_calls": [{}]}]
    model = LanguageModel(folder, "cpu")
    assert model.encode(messages) == model.encode("a||")[1:]


@pytest.mark.parametrize(
    ("prompt", "tokens", "text"),
    [
        ([START, WORD], [WORD, WORD], " a a"),
        ([START, SPACE, *byte_tokens("😀"), START], [WORD], " a"),
        ([START], [SPACE, START, WORD], " a"),
        ([WORD], byte_tokens("\n😀😀")[:-1], "\n😀\ufffd\ufffd\ufffd"),
        ([WORD], [*byte_tokens("\né")[:-1], WORD], "\n\ufffd a"),
        ([WORD], [byte_tokens("é")[0], *[START, UNKNOWN] * 3, byte_tokens("é")[1]], "é"),
        ([WORD], byte_tokens("é")[1:] * 20_000, "\ufffd" * 20_000),
    ],
    ids=["space", "after bytes", "at the start", "cut short", "broken", "tokens without text", "in linear time"],
)
def test_an_answer_continues_its_prompt(sentencepiece, prompt, tokens, text):
    assert Text(Checkpoint(sentencepiece, None)).decode_answer(prompt, tokens) == text


def test_with_byte_level_tokens_an_answer_is_what_transformers_decodes(llama):
    peer, text = transformers.AutoTokenizer.from_pretrained(llama), Text(Checkpoint(llama, None))
    tokens = token_ids(2000) + text.encode("é😀</s>\ufffd語")[:-1]
    assert text.decode_answer(text.encode("é"), tokens) == peer.decode(tokens, skip_special_tokens=True)


def test_a_stream_of_broken_characters_is_the_text_of_its_receipt(sentencepiece):
    model = LanguageModel(sentencepiece, "cpu")
    tokens = list(model.stream(["a"], max_tokens=60, temperature=9, stop_tokens=[], receipts=True))
    receipt = tokens[-1].completion.receipt
    assert "".join(each.text for each in tokens) == receipt.text and "\ufffd" in receipt.text
    assert model.verify(receipt)
