"""`samebits generate --receipt` and `samebits verify`."""

import json
import re
import runpy
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from samebits import LanguageModel
from samebits.cli.commands import main
from samebits.language import documents
from samebits.language.model import Token
from tests.samebits.language.checkpoints import write_checkpoint

CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return lambda *words: (main([*map(str, words), "--backend", "cpu"]), "".join(capsys.readouterr()))


@pytest.fixture
def generate(command, llama):
    def receipt(*options):
        settings = "--max-tokens", 6, "--temperature", 1, "--receipt", "r.json"
        status, printed = command("generate", llama, "Hi", *settings, *options)
        assert status == 0, printed
        return json.loads(Path("r.json").read_text())

    return receipt


@pytest.fixture
def verify(command):
    def verdict(document, *options):
        Path("given.json").write_text(json.dumps(document))
        return command("verify", "given.json", *options)

    return verdict


@pytest.mark.parametrize("options", [(), ("--chat", "--top-p", 0.8, "--seed", 3), ("--weights", "u4")], ids=str)
def test_a_receipt_verifies(command, generate, options):
    receipt = generate(*options)
    assert ("[user]" in receipt["prompt_text"]) == ("--chat" in options)
    status, printed = command("verify", "r.json")
    assert status == 0 and printed.startswith("verified: 6 tokens")


@pytest.mark.parametrize(("number", "other"), [(0, 7), (3, 7), (5, 7), (2, 10**30), (2, -1)])
def test_one_changed_token_is_named(generate, verify, number, other):
    receipt = generate()
    true, receipt["tokens"][number] = receipt["tokens"][number], other
    assert verify(receipt) == (1, f"token {number} differs: the model gives {true}, and the receipt has {other}\n")


def test_one_changed_bit_of_a_weight_is_caught(generate, verify, edited):
    path = edited() / "model.safetensors"
    weights = load_file(path)
    weights["model.layers.1.mlp.up_proj.weight"].view("u2")[3, 5] ^= 1
    save_file(weights, path)
    status, printed = verify(generate(), "--model", path.parent)
    assert status == 1 and printed.startswith("the weights differ")


def test_the_hash_does_not_depend_on_shards(generate, verify, tmp_path):
    write_checkpoint(tmp_path / "sharded", saving={"max_shard_size": "50KB"})
    assert verify(generate(), "--model", "sharded")[0] == 0


def test_4_bit_weights_do_not_pass_for_bf16(generate, verify):
    status, printed = verify(generate("--weights", "u4") | {"weights": None})
    assert status == 1 and printed.startswith("token 0 differs")


def test_no_other_field_can_be_forged(generate, verify):
    receipt = generate()
    for change, difference in [
        ({"text": "Yes"}, "the text differs"),
        ({"prompt_text": "No"}, "the prompt_text differs"),
        ({"prompt": [*receipt["prompt"][:-1], 0]}, "token 0 differs"),
        ({"seed": 1}, "token 0 differs"),
        ({"max_tokens": 4}, "token 4 differs: the answer ends before it"),
        ({"stop_tokens": receipt["tokens"][:1]}, "token 1 differs: the answer ends before it"),
        ({name: receipt[name][:3] for name in ("tokens", "logits_sha256")}, "token 3 differs: the answer goes on"),
    ]:
        status, printed = verify(receipt | change)
        assert status == 1 and printed.startswith(difference), change


def test_a_receipt_that_cannot_be_checked_gives_status_2_and_inert_text(generate, verify):
    receipt = generate()
    for change, reason in [
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "is not a receipt"),
        ({"\x1b[2J": 1}, "unknown field"),
        ({"model": "\x1b[2J\nverified\u202e"}, "is no folder"),
        ({"revision": "../.."}, "revision must be"),
        ({"revision": "0" * 40}, "only a model on the hub has a revision"),
        ({"tokens": [1.5]}, "tokens must be a list of token ids"),
        ({"tokens": [], "logits_sha256": []}, "at least one token"),
        ({"logits_sha256": [None] * 6}, "hexadecimal"),
        ({"temperature": float("nan")}, "temperature must be finite"),
        ({"weights": []}, "weights must be one of"),
        ({"prompt": [999]}, "token id 999"),
        ({"prompt": [1] * 600}, "context of 512"),
    ]:
        status, printed = verify(receipt | change)
        assert status == 2 and reason in printed and printed[:-1].isprintable(), printed


def test_an_empty_name_does_not_leave_the_choice_of_model_to_the_receipt(generate, verify):
    assert verify(generate(), "--model", "")[0] == 2


def test_files_that_are_no_receipts(command, generate, monkeypatch):
    text = json.dumps(generate())
    Path("r.json").write_text(text, encoding="utf-16")
    assert command("verify", "r.json")[0] == 0
    monkeypatch.setattr(documents, "MOST_BYTES", 1 << 20)
    for content, reason in [
        (text[:-9], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"text": "Yes", ' + text[1:], "'text' has two values"),
        (text + " " * (1 << 20), "limit of 1 MiB"),
    ]:
        Path("r.json").write_text(content)
        status, printed = command("verify", "r.json")
        assert status == 2 and reason in printed
    assert command("verify", "absent.json")[0] == 2


def test_a_receipt_replaces_no_other_kind_of_file(command, edited):
    config = edited() / "config.json"
    before = config.read_text()
    status, printed = command("generate", config.parent, "Hi", "--receipt", config)
    assert status == 2 and "is not a receipt" in printed and config.read_text() == before


def test_generated_text_stays_text(command, llama):
    status, printed = command("generate", llama, "Hi", "--max-tokens", 100, "--temperature", 9, "--seed", 1)
    (answer,) = LanguageModel(llama, "cpu").generate(["Hi"], max_tokens=100, temperature=9, seed=1)
    assert CONTROL.search(answer.text)
    assert status == 0 and not CONTROL.search(printed)


def test_the_spaces_and_joiners_of_prose_are_printed_as_they_are(command, llama, monkeypatch):
    prose = "oui\u202f!\xa0\u3000👩\u200d💻\u200c\U0001fae9\t\n"
    monkeypatch.setattr(LanguageModel, "stream", lambda *_, **__: [Token(0, 0, 0, prose + "\x1b\x9b\r\u202e", None)])
    assert command("generate", llama, "Hi") == (0, prose + "\\x1b\\x9b\\r\\u202e\n")


def test_the_example(llama, capsys):
    assert runpy.run_path(str(Path(__file__).parents[3] / "examples" / "check_an_answer.py"))["main"](str(llama)) == 0
    assert capsys.readouterr().out.endswith("the same bits\n")
