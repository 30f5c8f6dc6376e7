"""What `samebits run` does to a volume around the model: --normalize, --patch and --argmax."""

import argparse
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpu import DeviceError
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.nifti_axes import SPACE
from samebits import Model, sliding_window
from samebits.cli.input_files import InputFile
from samebits.cli.progress_bar import progress_bar
from samebits.ir import signature
from samebits.volumes.sliding import only_input, require_blendable
from samebits.volumes.windows import BLENDS

_WINDOW_OPTIONS = ("overlap", "blend", "batch")
_USUAL_PATCH = 128
_USUAL_STRIDES = (32, 64, 128)  # what a U-Net's sizes must be a multiple of


def add_volume_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("volumes")
    group.add_argument("--normalize", action="store_true", help="first give each feature mean 0 and variance 1")
    group.add_argument("--patch", type=_sizes, metavar="128,128,128", help="run on windows of this size, and blend")
    group.add_argument("--overlap", type=float, help="for --patch: of neighbouring windows (default: 0.5)")
    group.add_argument("--blend", choices=BLENDS, help="for --patch: the weights (default: gaussian)")
    group.add_argument("--batch", type=int, help="for --patch: windows at once; it changes no bit (default: 1)")
    group.add_argument("--argmax", action="store_true", help="give labels: the highest feature of each voxel")


def _sizes(text: str) -> tuple[int, ...]:
    words = re.split(r"[x,\s]+", text.strip("[]() "))
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; give one such as 128 or 128,128,96")
    return tuple(map(int, words))


def check_volume_options(options: argparse.Namespace) -> None:
    if not options.patch and _window_options(options):
        raise ArgumentError("--overlap, --blend and --batch need --patch")
    if options.patch and (options.dump or options.replace):
        raise ArgumentError("--dump and --replace are for one run of the model, so they do not go with --patch")


def require_features_first(options: argparse.Namespace, files: Mapping[str, InputFile]) -> None:
    """These options would take an axis of space for the features."""
    for path, _, axes in files.values() if options.normalize or options.patch or options.argmax else ():
        if axes and (axes[-1] is None or axes[-1] >= SPACE):
            raise ArgumentError(
                f"the model takes {path} with its features last; --normalize, --patch and --argmax need them on axis 1"
            )


def _window_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _WINDOW_OPTIONS if getattr(options, name) is not None}


def normalized(model: Model, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """There is no eps: the result must not depend on the scanner's unit, and a constant feature gives 0 anyway."""
    name, declared = only_input(model.graph, "--normalize")
    volume = inputs[name]
    if declared.dtype not in FLOATS:
        raise ArgumentError(f"--normalize gives floats, but input {name!r} is {declared.dtype}")
    if volume.ndim < 3 or not volume.size or (declared.shape is not None and volume.ndim != len(declared.shape)):
        raise ArgumentError(
            f"input {name!r} has shape {list(volume.shape)}; --normalize needs [batch, features, ...], "
            f"and the model {signature.described(declared)}"
        )
    if volume.dtype.kind not in "biuf" and volume.dtype != NUMPY["bf16"]:
        raise ArgumentTypeError(f"input {name!r} holds {volume.dtype}; --normalize needs real numbers")
    with np.errstate(over="ignore"):
        volume = np.asarray(volume, np.float32, order="C")
    largest = max(-float(volume.min()), float(volume.max()))
    if not largest * volume.size**0.5 < 2**62:  # MVN's sum of squares stays finite
        raise ArgumentError(
            f"input {name!r} holds NaN, infinity or a huge value, which --normalize would spread over the volume; "
            "replace them, as with np.nan_to_num(volume, posinf=0, neginf=0)"
        )
    return {**inputs, name: model.backend.mvn(volume, range(2, volume.ndim), eps=0, dtype=declared.dtype)}


def run_in_windows(model: Model, inputs: Mapping[str, Array], options: argparse.Namespace) -> dict[str, Array]:
    name, _ = only_input(model.graph, "--patch")
    if others := [other for other in inputs if other != name]:
        raise ArgumentError(f"--patch feeds input {name!r} alone, so leave out {others[0]!r}")
    with progress_bar() as show_windows:
        result = sliding_window(model, inputs[name], options.patch, progress=show_windows, **_window_options(options))
    return result if isinstance(result, dict) else {model.outputs[0]: result}


def labels(model: Model, name: str, scores: Array) -> Array:
    if scores.ndim < 2 or scores.shape[1] < 2:
        raise ArgumentError(
            f"--argmax needs two or more features on axis 1, but output {name!r} has {list(scores.shape)}"
        )
    if np.isnan(scores.max(initial=0)):
        raise ArgumentError(f"output {name!r} holds NaN, so it has no labels; is there NaN in the input?")
    scores = scores.view(np.uint8) if scores.dtype == np.bool_ else scores
    return model.backend.argmax(scores, 1, dtype="u8" if scores.shape[1] <= 256 else "i32")


@contextmanager
def pointing_to_patch(model: Model, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Where a volume's size is refused and windows of it would work, the error says so. A tuple stands for a shape."""
    try:
        yield
    except (ArgumentError, DeviceError, MemoryError) as error:
        if len(inputs) == len(model.graph.inputs) == 1:
            ((name, given),) = inputs.items()
            shape = given if isinstance(given, tuple) else given.shape
            if patch := _helpful_patch(model, name, shape, _is_out_of_memory(error)):
                advice = f"For a volume of any size, use `samebits run --patch {','.join(map(str, patch))}`"
                raise ArgumentError(f"{str(error) or 'out of memory'}\n{advice}") from None
        raise


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "allocate" in str(error)


def _helpful_patch(model: Model, name: str, shape: tuple[int, ...], is_too_large: bool) -> tuple[int, ...] | None:
    declared = model.graph.inputs[name]
    dims = (None,) * len(shape) if declared.shape is None else declared.shape
    if len(dims) != len(shape) or len(shape) < 3 or not all(shape):
        return None

    def fits(given: tuple[int, ...], must_blend: bool) -> bool:
        try:
            outputs = model.output_layouts({name: Layout(given, declared.held_dtype)})
            require_blendable(outputs if must_blend else {}, given)
        except (ArgumentError, ArgumentTypeError):
            return False
        return True

    if not is_too_large and fits(shape, must_blend=False):
        return None
    for stride in _USUAL_STRIDES:
        usual = [min(_USUAL_PATCH, -(-size // stride) * stride) for size in shape[2:]]
        patch = tuple(dim if isinstance(dim, int) else size for dim, size in zip(dims[2:], usual, strict=True))
        if fits((dims[0] if isinstance(dims[0], int) else 1, shape[1], *patch), must_blend=True):
            return patch
    return None
