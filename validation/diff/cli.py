"""The `samebits-validate diff` command."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console

from layouts import ArgumentError
from layouts.text import printable
from opspec.ops.matmul import PRODUCT_MODES
from samebits.cli.input_files import named_path, read_inputs
from samebits.lowering.precision import PRECISIONS
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison
from validation.diff.drawing import require_picture_support, save_picture, text_maps
from validation.diff.findings import Verdict
from validation.diff.folders import compare_sources
from validation.diff.sources import Source, read_source
from validation.diff.values import Values, non_finite, read_values


def diff(console: Console, words: Sequence[str]) -> int:
    """Returns 0 if everything was compared and nothing differs, and 1 if something does. Otherwise it raises."""
    options = _parser().parse_args(words)
    try:
        return _diff(options, Verdict(console, options.skip))
    except ArgumentError as error:
        raise ArgumentError(printable(str(error))) from None


def _diff(options: argparse.Namespace, verdict: Verdict) -> int:
    first, second = options.first, options.second
    for path in (first, second):
        if not path.exists():
            raise ArgumentError(f"there is no file or folder {path}")
    if options.picture:
        require_picture_support(options.picture)
    limits = {name: value for name in ("ulps", "atol", "rtol") if (value := getattr(options, name)) is not None}
    tolerance, is_model = Tolerance(**limits), first.suffix.lower() in (".onnx", ".xml") and not first.is_dir()
    has_folder = first.is_dir() or second.is_dir()
    if (is_model or has_folder) and not (_holds_many(second) and (is_model or _holds_many(first))):
        raise ArgumentError(
            "give two tensor files, two dump folders, or an .onnx or .xml model, then a folder or an .npz"
        )
    if not is_model and (options.input or options.precision or options.accumulate):
        raise ArgumentError("--input, --precision and --accumulate need a model; use diff MODEL.onnx FOLDER")
    if is_model:
        _check_layers(options, tolerance if limits else None, verdict)
        return _concluded(options, verdict, "layer", "is wrong", is_ordered=True, counts_non_finite=True)
    if not has_folder:
        ours, theirs = read_values(first), read_values(second)
        if len(ours) == len(theirs) == 1:
            return _compare_tensors(options, [*ours.values(), *theirs.values()], tolerance, verdict)
        if ours.keys().isdisjoint(theirs):
            held = "; ".join(f"{path} holds {_held(arrays)}" for path, arrays in ((first, ours), (second, theirs)))
            raise ArgumentError(f"{held}. Give one array in each, or arrays of the same names")
        del ours, theirs
    expected, actual = (_opened(path, options, verdict) for path in (first, second))
    for finding in compare_sources(expected, actual, tolerance):
        verdict.add(finding)
    is_ordered = expected.is_ordered or actual.is_ordered
    return _concluded(options, verdict, "layer" if has_folder else "array", "differs", is_ordered)


def _holds_many(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".npz"


def _opened(path: Path, options: argparse.Namespace, verdict: Verdict) -> Source:
    source = read_source(path, options.skip, [file for _, file in map(named_path, options.input)])
    for note in source.notes:
        verdict.say(note)
    for finding in source.unusable:
        verdict.add(finding)
    return source


def _concluded(
    options: argparse.Namespace,
    verdict: Verdict,
    noun: str,
    verb: str,
    is_ordered: bool,
    counts_non_finite: bool = False,
) -> int:
    if not verdict.judged:
        raise ArgumentError("nothing could be compared; the dumps must be readable, and named after the same layers")
    verdict.conclude(noun, verb, is_ordered)
    _draw(options, verdict, verdict.first_wrong and verdict.first_wrong.comparison)
    if verdict.wrong or (counts_non_finite and verdict.non_finite):
        return 1
    if verdict.unjudged:
        raise ArgumentError(f"{verdict.unjudged} could not be compared; to do without, name them with --skip PATTERN")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits-validate diff",
        description="Compares two tensors or two dump folders, in any formats. Given a model and another engine's "
        "dumps, it recomputes each layer from that engine's own inputs and names the first that is wrong.",
        epilog="By default the bits must match; with a model, there is room for another order of summation.",
    )
    add = parser.add_argument
    add(
        "first",
        type=_named,
        help="what is expected: a dump, .npy, .npz or NIfTI file, a dump folder, or an .onnx or .xml model",
    )
    add("second", type=_named, help="what to check: such a file, a dump folder, or a folder of .npy files")
    add("--skip", action="append", default=[], metavar="PATTERN", help="leave out these layers, tensors or files")
    add("--ulps", type=int, metavar="N", help="allow this many steps of the dtype; 0 asks for equal bits")
    add("--atol", type=float, metavar="X", help="allow this difference")
    add("--rtol", type=float, metavar="X", help="allow this share of the tensor's largest expected magnitude")
    add("--draw", action="store_true", help="map the first tensor that differs, as text")
    add("--picture", type=Path, metavar="FILE.png", help="save that map as a picture")
    add("--input", action="append", default=[], metavar="[NAME=]FILE", help="a model's input, if no dump holds it")
    add("--precision", choices=PRECISIONS, help="recompute an f32 model in f16 or bf16")
    add("--accumulate", choices=PRODUCT_MODES, help="how dot products round (default: fma)")
    return parser


def _named(text: str) -> Path:
    if not text:  # as from a variable that is not set; it would stand for the current folder
        raise argparse.ArgumentTypeError("the name is empty")
    return Path(text)


def _held(arrays: Mapping[str, Values]) -> str:
    return "one array" if "" in arrays else ", ".join(arrays) or "no array"


def _compare_tensors(options: argparse.Namespace, pair: list[Values], tolerance: Tolerance, verdict: Verdict) -> int:
    sides = zip((options.first, options.second), pair, strict=True)
    comparison = Comparison.of(pair[0], pair[1], tolerance)
    if comparison.is_void:
        raise ArgumentError("nothing could be compared: every value is too small for six decimals; dump binary")
    verdict.say(comparison.summary())
    bad = [f"{path} has {text}" for path, values in sides if (text := non_finite(values.array))]
    for line in (*comparison.details(), *bad):
        verdict.say(f"  {line}")
    _draw(options, verdict, comparison)
    return int(comparison.count > 0)


def _check_layers(options: argparse.Namespace, tolerance: Tolerance | None, verdict: Verdict) -> None:
    from samebits.loading import read_graph
    from validation.diff.layers import Recomputation

    graph = read_graph(options.first)
    inputs = read_inputs(graph, options.input, lambda path: {key: x.array for key, x in read_values(path).items()})
    recomputation = Recomputation(graph, _opened(options.second, options, verdict).entries, tolerance)
    try:
        recomputation.run(inputs, options.accumulate or "fma", options.precision, verdict.add)
    except ArgumentError as error:
        if not verdict.wrong:
            raise
        verdict.stop(error)  # a wrong shape or index may be one that no later layer can take


def _draw(options: argparse.Namespace, verdict: Verdict, comparison: Comparison | None) -> None:
    if comparison is None or not comparison.count:
        if options.picture:
            verdict.say(f"there is nothing to draw, so {options.picture} was not written")
        return
    if options.draw:
        for line in ("", *text_maps(comparison.wrong)):
            verdict.say(line)
    if options.picture:
        save_picture(comparison.wrong, options.picture)
        verdict.say(f"saved {options.picture}")
