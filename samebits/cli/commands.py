"""The `samebits` command."""

import argparse
import hashlib
import io
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import gpu
from layouts import ArgumentError, ArgumentTypeError
from layouts.dtypes import NUMPY, Array
from layouts.dumps import parse_dump_name
from layouts.files import check_writable, is_nifti, write_arrays
from layouts.nifti import Origin
from layouts.text import printable
from opspec.ops.matmul import PRODUCT_MODES
from samebits import Dump, Graph, Model, __version__, load
from samebits.cli import volumes
from samebits.cli.cropping import crops
from samebits.cli.devices import show_devices
from samebits.cli.input_files import InputFile, named_path, read_input_files
from samebits.cli.language import add_language_commands
from samebits.cli.progress_bar import progress_bar
from samebits.cli.random_inputs import random_input
from samebits.cli.shapes import Shape, missing_shapes
from samebits.ir import signature
from samebits.lowering.precision import PRECISIONS
from samebits.passes import SWITCHES


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 for a receipt that differs, and 2 for bad input or a device that cannot be used."""
    options = _parsed(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = options.command(options) or 0
        print(end="", flush=True)  # sys.stdout is None if it was closed
    except (ArgumentError, ArgumentTypeError, gpu.DeviceError, MemoryError) as error:
        lines = f"samebits: {str(error) or 'out of memory'}".split("\n")
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except OSError as error:  # such as a full disk behind standard output
        print(printable(f"samebits: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("samebits: interrupted", file=sys.stderr)
        return 130
    return status


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    """argparse does not take input files that follow an option."""
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("-") or "inputs" not in options]:
        parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    if rest:
        options.inputs = [*options.inputs, *rest]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits", description="Runs ONNX, OpenVINO and language models with the same bits on every device."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("devices", help="list the OpenCL devices").set_defaults(command=show_devices)

    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", type=Path, metavar="MODEL", help="an ONNX file, or the .xml of an OpenVINO IR")
    shared.add_argument("--backend", choices=("auto", "cpu", "gpu"), default="auto", help="cpu is the reference")
    shared.add_argument("--device", help="an OpenCL device: gpu, cpu or a part of its name")
    shared.add_argument("--precision", choices=PRECISIONS, help="run an f32 model in f16 or bf16")
    shared.add_argument("--accumulate", choices=PRODUCT_MODES, default="fma", help="how dot products round")
    shared.add_argument("--no-optimize", action="store_true", help="turn every pass off")
    shared.add_argument("--disable", action="append", choices=SWITCHES, default=[], help="turn one pass off")
    files = "an .npy, .npz, .nii or .nii.gz file; NAME=FILE says which input it is"
    shape = "an input's shape, or AXIS=SIZE for a dynamic axis"

    run = commands.add_parser("run", parents=[shared], help="run a model and print each output's hash")
    run.add_argument("inputs", nargs="*", metavar="INPUT", help=files)
    run.add_argument("--random", action="store_true", help="fill the other inputs with the same numbers everywhere")
    run.add_argument("--seed", type=int, help="for --random (default: 0)")
    run.add_argument("--shape", action="append", default=[], metavar="[NAME=]1,3,64,64", help=f"for --random: {shape}")
    run.add_argument("-o", "--output", type=Path, help="an .npz file, or for one output .npy, .nii or .nii.gz")
    run.add_argument("--dump", type=Path, metavar="FOLDER", help="write layers' tensors here")
    run.add_argument("--dump-layer", action="append", default=[], metavar="PATTERN", help="just these, with inputs")
    run.add_argument("--dump-text", action="store_true", help="write text, not raw binary")
    run.add_argument("--replace", action="append", default=[], metavar="[LAYER=]DUMP", help="in place of an input")
    volumes.add_volume_options(run)
    run.set_defaults(command=_run)

    plan = commands.add_parser("plan", parents=[shared], help="show each node's kernel, formats, fusions and memory")
    plan.add_argument("inputs", nargs="*", metavar="INPUT", help=files)
    plan.add_argument("--shape", action="append", default=[], metavar="[NAME=]1,3,64,64", help=shape)
    plan.add_argument("--measure", action="store_true", help="time each node")
    plan.add_argument("--memory", action="store_true", help="show the memory pool too")
    plan.set_defaults(command=_plan)
    add_language_commands(commands)
    return parser


def _run(options: argparse.Namespace) -> None:
    if options.dump is None and (options.dump_layer or options.dump_text):
        raise ArgumentError("--dump-layer and --dump-text need --dump FOLDER")
    if not options.random and (options.shape or options.seed is not None):
        raise ArgumentError("--shape and --seed need --random")
    volumes.check_volume_options(options)
    model, paths = _load(options), [named_path(text)[1] for text in options.inputs]
    if options.output:
        check_writable(options.output, model.outputs)
    files = read_input_files(model.graph, options.inputs, volume_dtype="f32" if options.normalize else None)
    volumes.require_features_first(options, files)
    if options.output and os.path.exists(options.output) and any(map(options.output.samefile, [options.model, *paths])):
        raise ArgumentError(f"{options.output} is also an input; write to another file")
    inputs = _inputs(model, files, options)
    outputs = volumes.run_in_windows(model, inputs, options) if options.patch else _run_whole(model, inputs, options)
    if options.argmax:
        outputs = {name: volumes.labels(model, name, scores) for name, scores in outputs.items()}
    if options.output:
        origin = _origin(model.graph, files, paths)
        if origin and is_nifti(options.output) and not options.patch:
            origin = origin._replace(is_cropped=crops(model, inputs, origin.axes, options.precision))
        write_arrays(options.output, outputs, origin)
    for name, array in outputs.items():
        digest = hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest()
        print(f"{printable(name)}  {array.dtype} {list(array.shape)}  sha256 {digest}")


def _inputs(model: Model, files: Mapping[str, InputFile], options: argparse.Namespace) -> dict[str, Array]:
    inputs = {name: file.array for name, file in files.items()} if options.normalize else _arrays(model.graph, files)
    if options.random:
        inputs |= _random_inputs(model, missing_shapes(model.graph, inputs, options.shape), options)
    elif missing := [name for name in model.inputs if name not in inputs]:
        raise ArgumentError(
            f"input {missing[0]!r} is missing; give a file that holds {model.inputs[missing[0]]}, or use --random"
        )
    return volumes.normalized(model, inputs) if options.normalize else inputs


def _run_whole(model: Model, inputs: Mapping[str, Array], options: argparse.Namespace) -> dict[str, Array]:
    replace: dict[str, list[Path]] = {}
    for layer, path in map(named_path, options.replace):
        replace.setdefault(layer or parse_dump_name(path).layer, []).append(path)
    dump = options.dump and Dump(options.dump, options.dump_layer, options.dump_text)
    with volumes.pointing_to_patch(model, inputs), progress_bar():
        return model.run(inputs, dump=dump, replace=replace or None)


def _arrays(graph: Graph, files: Mapping[str, InputFile]) -> dict[str, Array]:
    """np.save often leaves float64, which no model takes."""
    for name, (path, array, _) in files.items():
        if array.dtype.newbyteorder("=") not in (*NUMPY.values(), bool):
            dtype = signature.accepted(graph)[name].dtype
            advice = f"save it with .astype('{NUMPY.get(dtype, dtype)}')"
            raise ArgumentTypeError(f"{path} holds {array.dtype}, but input {name!r} is {dtype}; {advice}")
    return {name: file.array for name, file in files.items()}


def _random_inputs(model: Model, shapes: Mapping[str, Shape], options: argparse.Namespace) -> dict[str, Array]:
    declared, seed = signature.accepted(model.graph), options.seed or 0
    layouts = {name: signature.declared_layout(declared[name], shape) for name, shape in shapes.items()}
    if not options.patch:
        with volumes.pointing_to_patch(model, shapes):
            signature.check_layouts(model.graph, layouts, {}, None)  # before the work of filling them
    return {name: random_input(name, shape, declared[name].dtype, seed) for name, shape in shapes.items()}


def _origin(graph: Graph, files: Mapping[str, InputFile], paths: Sequence[Path]) -> Origin | None:
    """The first NIfTI file on the command line."""
    is_resampled = any(node.kind in ("Interpolate", "Resize", "Upsample") for node in graph.nodes)
    in_order = sorted(files.values(), key=lambda file: paths.index(file.path))
    return next((Origin(file.path, file.axes, is_resampled) for file in in_order if file.axes), None)


def _plan(options: argparse.Namespace) -> None:
    model = _load(options)
    arrays = _arrays(model.graph, read_input_files(model.graph, options.inputs))
    inputs = {**arrays, **missing_shapes(model.graph, arrays, options.shape)}
    with volumes.pointing_to_patch(model, inputs), progress_bar():
        plan = model.plan(inputs)
    print(model.plan(inputs, measure=True) if options.measure else plan)  # drawing the bar would disturb the timing
    if options.memory:
        print(f"\n{model.pool}")


def _load(options: argparse.Namespace) -> Model:
    if options.device and options.backend == "cpu":
        raise ArgumentError("--device names an OpenCL device, which --backend cpu does not use; give one of them")
    with progress_bar():  # a model without dynamic axes is planned as it loads
        return load(
            options.model,
            gpu.on(options.device) if options.device else options.backend,
            optimize=not options.no_optimize,
            accumulate=options.accumulate,
            precision=options.precision,
            disable=options.disable,
        )
