"""The `samebits-validate diff` command."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.console import Console

from layouts import ArgumentError
from opspec.ops.conv import ACCUMULATE_MODES
from samebits.cli.input_files import read_inputs
from samebits.lowering.precision import PRECISIONS
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, Values, non_finite, read_values
from validation.diff.drawing import require_picture_support, save_picture, text_maps
from validation.diff.folders import Finding, compare_by_name, compare_folders, dumps_in


def diff(console: Console, words: Sequence[str]) -> int:
    """Returns 0 if nothing differs, and 1 if something does."""
    options = _parser().parse_args(words)
    first, second, verdict = options.first, options.second, _Verdict(console)
    for path in (first, second):
        if not path.exists():
            raise ArgumentError(f"there is no file or folder {path}")
    if options.picture:
        require_picture_support(options.picture)
    limits = {name: value for name in ("ulps", "atol", "rtol") if (value := getattr(options, name)) is not None}
    tolerance, is_model = Tolerance(**limits), first.suffix.lower() == ".onnx"
    if second.is_dir() != (is_model or first.is_dir()):
        raise ArgumentError("give two tensor files, two dump folders, or an .onnx model and then a dump folder")
    if not is_model and (options.input or options.precision or options.accumulate):
        raise ArgumentError("--input, --precision and --accumulate need a model; use diff MODEL.onnx FOLDER")
    if is_model:
        _check_layers(options, tolerance if limits else None, verdict)
    elif first.is_dir():
        verdict.add_all(compare_folders(first, second, tolerance, verdict.say))
    else:
        ours, theirs = read_values(first), read_values(second)
        if len(ours) == len(theirs) == 1:
            return _compare_tensors(options, [*ours.values(), *theirs.values()], tolerance, verdict)
        if ours.keys().isdisjoint(theirs):
            held = "; ".join(f"{path} holds {_held(arrays)}" for path, arrays in ((first, ours), (second, theirs)))
            raise ArgumentError(f"{held}. Give one array in each, or arrays of the same names")
        verdict.add_all(compare_by_name(first, second, ours, theirs, lambda values: values, tolerance))
    if not verdict.judged:
        raise ArgumentError("nothing could be compared; the dumps must be named after the same layers")
    verdict.conclude("layer" if second.is_dir() else "array", "is wrong" if is_model else "differs")
    _draw(options, verdict, verdict.first_wrong and verdict.first_wrong.comparison)
    return int(verdict.wrong > 0 or (is_model and verdict.first_non_finite is not None))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits-validate diff",
        description="Compares two tensors or two dump folders, in any formats. Given a model and another engine's "
        "dumps, it recomputes each layer from that engine's own inputs and names the first that is wrong.",
        epilog="By default the bits must match; with a model, there is room for another order of summation.",
    )
    add = parser.add_argument
    add("first", type=Path, help="what is expected: a dump, .npy, .npz or NIfTI file, a dump folder, or an .onnx model")
    add("second", type=Path, help="the file or dump folder to check")
    add("--ulps", type=int, metavar="N", help="allow this many steps of the dtype; 0 asks for equal bits")
    add("--atol", type=float, metavar="X", help="allow this difference")
    add("--rtol", type=float, metavar="X", help="allow this share of the tensor's largest expected magnitude")
    add("--draw", action="store_true", help="map the first tensor that differs, as text")
    add("--picture", type=Path, metavar="FILE.png", help="save that map as a picture")
    add("--input", action="append", default=[], metavar="[NAME=]FILE", help="a model's input, if no dump holds it")
    add("--precision", choices=PRECISIONS, help="recompute an f32 model in f16 or bf16")
    add("--accumulate", choices=ACCUMULATE_MODES, help="the rounding of f16 and bf16 dot products (default: fma)")
    return parser


class _Verdict:
    """Prints findings as they come, and keeps the tensors of the first wrong one only."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self.judged = self.wrong = self.unjudged = 0
        self.first_wrong: Finding | None = None
        self.first_non_finite: Finding | None = None

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(text, style=style, soft_wrap=True)

    def add(self, finding: Finding) -> None:
        mark = "WRONG" if finding.is_wrong else "ok" if finding.is_judged else "-"
        self.say(f"{mark:5} {finding.title}: {finding.text}", "red" if finding.is_wrong else None)
        self.judged += finding.is_judged
        self.unjudged += not finding.is_judged
        self.wrong += finding.is_wrong
        if finding.is_wrong and self.first_wrong is None:
            self.first_wrong = finding
        if finding.non_finite and self.first_non_finite is None:
            self.first_non_finite = finding._replace(comparison=None)

    def add_all(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def conclude(self, noun: str, verb: str) -> None:
        rest = f", {self.unjudged} not compared" if self.unjudged else ""
        self.say(f"\n{self.judged} compared, {self.wrong} wrong{rest}")
        if bad := self.first_non_finite:
            self.say(f"The first {noun} with NaN or infinity: {bad.title}\n  {bad.non_finite}", "yellow")
        if first := self.first_wrong:
            self.say(f"The first {noun} that {verb}: {first.title}", "bold red")
            for line in (first.text, *(first.comparison.details() if first.comparison else ())):
                self.say(f"  {line}")


def _held(arrays: Mapping[str, Values]) -> str:
    return "one array" if "" in arrays else ", ".join(arrays) or "no array"


def _compare_tensors(options: argparse.Namespace, pair: list[Values], tolerance: Tolerance, verdict: _Verdict) -> int:
    sides = zip((options.first, options.second), pair, strict=True)
    comparison = Comparison.of(pair[0], pair[1], tolerance)
    verdict.say(comparison.summary())
    bad = [f"{path} has {text}" for path, values in sides if (text := non_finite(values.array))]
    for line in (*comparison.details(), *bad):
        verdict.say(f"  {line}")
    _draw(options, verdict, comparison)
    return int(comparison.count > 0)


def _check_layers(options: argparse.Namespace, tolerance: Tolerance | None, verdict: _Verdict) -> None:
    from samebits.frontends.onnx import read_onnx  # importing onnx takes a while
    from validation.diff.layers import Recomputation

    graph = read_onnx(options.first)
    inputs = read_inputs(graph, options.input, lambda path: {key: x.array for key, x in read_values(path).items()})
    recomputation = Recomputation(graph, dumps_in(options.second, verdict.say), tolerance)
    for path in recomputation.unmatched():
        verdict.add(Finding(path.name, "the model has no layer of that name"))
    recomputation.run(inputs, options.accumulate or "fma", options.precision, verdict.add)


def _draw(options: argparse.Namespace, verdict: _Verdict, comparison: Comparison | None) -> None:
    if comparison is None or not comparison.count:
        if options.picture:
            verdict.say(f"there is nothing to draw, so {options.picture} was not written")
        return
    if options.draw:
        verdict.say("\n".join(["", *text_maps(comparison.wrong)]))
    if options.picture:
        save_picture(comparison.wrong, options.picture)
        verdict.say(f"saved {options.picture}")
