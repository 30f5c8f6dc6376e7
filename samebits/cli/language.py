"""`samebits generate` and `samebits verify`."""

import argparse
import os
import unicodedata
from pathlib import Path
from typing import Any

import gpu
from layouts import ArgumentError
from layouts.saving import check_replaceable
from layouts.text import printable
from opspec.ops.matmul import PRODUCT_MODES
from samebits.language.model import LanguageModel
from samebits.language.receipts import Receipt
from samebits.language.weights import COMPRESSIONS


def add_language_commands(commands: Any) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--backend", choices=("auto", "cpu", "gpu"), default="auto", help="cpu is the reference")
    shared.add_argument("--device", help="an OpenCL device: gpu, cpu or a part of its name")

    generate = commands.add_parser("generate", parents=[shared], help="continue a text with a language model")
    generate.add_argument("model", metavar="MODEL", help="a Hugging Face id, or a folder")
    generate.add_argument("prompt", metavar="PROMPT")
    generate.add_argument("--chat", action="store_true", help="send it as a user's message, in the model's template")
    generate.add_argument("--max-tokens", type=int, default=64, help="new tokens at most (default: 64)")
    generate.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    generate.add_argument("--top-k", type=int, help="sample from this many tokens")
    generate.add_argument("--top-p", type=float, help="sample from the likeliest tokens with this much probability")
    generate.add_argument("--seed", type=int, default=0)
    generate.add_argument("--weights", choices=COMPRESSIONS, help="compress the weights as they load")
    generate.add_argument("--accumulate", choices=PRODUCT_MODES, default="fma", help="how dot products round")
    generate.add_argument("--revision", help="a branch, tag or commit on the hub")
    generate.add_argument("--receipt", type=Path, metavar="FILE", help="write a JSON file that `verify` can check")
    generate.set_defaults(command=_generate)

    verify = commands.add_parser("verify", parents=[shared], help="compute a receipt's answer again, and compare")
    verify.add_argument("receipt", type=Path, metavar="RECEIPT")
    verify.add_argument("--model", help="a Hugging Face id or a folder, in place of the one that the receipt names")
    verify.set_defaults(command=_verify)


def _generate(options: argparse.Namespace) -> None:
    if not options.prompt:
        raise ArgumentError("the prompt is empty; give some text")
    if options.receipt:
        _check_receipt_path(options.receipt)
    model = LanguageModel(
        options.model, _backend(options), options.accumulate, options.weights, revision=options.revision
    )
    prompt = [{"role": "user", "content": options.prompt}] if options.chat else options.prompt
    settings = {name: getattr(options, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
    for token in model.stream([prompt], receipts=bool(options.receipt), **settings):
        if token.completion and token.completion.receipt:
            token.completion.receipt.save(options.receipt)
        print("".join(map(_shown, token.text)), end="", flush=True)
    print()


def _verify(options: argparse.Namespace) -> int:
    receipt = Receipt.load(options.receipt)
    name, revision = (receipt.model, receipt.revision) if options.model is None else (options.model, None)
    model = LanguageModel(name, _backend(options), receipt.accumulate, receipt.weights, revision=revision)
    verdict = model.verify(receipt)
    claim = f"{len(receipt.tokens)} tokens of {name!r}" + (f" in {receipt.weights}" if receipt.weights else "")
    print(printable(verdict.difference or f"verified: {claim} have the same bits here"))
    return 0 if verdict else 1


def _shown(character: str) -> str:
    """Prose needs more than names do: its spaces, its joiners, and characters that are newer than Python's tables."""
    is_prose = character in "\n\t\N{ZWNJ}\N{ZWJ}" or unicodedata.category(character) in ("Zs", "Cn")
    return character if is_prose else printable(character)


def _check_receipt_path(path: Path) -> None:
    """A slip of the hand must not replace a checkpoint's file, or any other that is no receipt."""
    check_replaceable(path)
    if os.path.isfile(path) and os.path.getsize(path):
        try:
            Receipt.load(path)
        except ArgumentError:
            raise ArgumentError(f"{path} exists and is not a receipt; write to another file") from None


def _backend(options: argparse.Namespace) -> Any:
    if options.device and options.backend == "cpu":
        raise ArgumentError("--device names an OpenCL device, which --backend cpu does not use; give one of them")
    return gpu.on(options.device) if options.device else options.backend
