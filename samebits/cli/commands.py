"""The `samebits` command."""

import argparse
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gpu
from layouts import ArgumentError, ArgumentTypeError
from layouts.dumps import parse_dump_name
from layouts.files import check_writable, write_arrays
from opspec.ops.conv import ACCUMULATE_MODES
from samebits import Dump, Model, load
from samebits.cli.devices import show_devices
from samebits.cli.input_files import is_volume, named_path, next_input, read_inputs
from samebits.lowering.precision import PRECISIONS
from samebits.passes import SWITCHES


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, and 2 for bad input or a device that cannot be used."""
    options = _parsed(argv)
    try:
        options.command(options)
        sys.stdout.flush()
    except (ArgumentError, ArgumentTypeError, gpu.DeviceError, MemoryError) as error:
        print(f"samebits: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again as it exits
        return 141
    except KeyboardInterrupt:
        print("samebits: interrupted", file=sys.stderr)
        return 130
    return 0


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    """argparse does not take input files that follow an option."""
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("-") or "inputs" not in options]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        options.inputs = [*options.inputs, *rest]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits", description="Runs ONNX models with the same bits on every device."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("devices", help="list the OpenCL devices").set_defaults(command=show_devices)

    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", type=Path, metavar="MODEL", help="an ONNX file")
    shared.add_argument("--backend", choices=("auto", "cpu", "gpu"), default="auto", help="cpu is the reference")
    shared.add_argument("--device", help="an OpenCL device: gpu, cpu or a part of its name")
    shared.add_argument("--precision", choices=PRECISIONS, help="run an f32 model in f16 or bf16")
    shared.add_argument("--accumulate", choices=ACCUMULATE_MODES, default="fma", help="for f16 and bf16 dot products")
    shared.add_argument("--no-optimize", action="store_true", help="turn every pass off")
    shared.add_argument("--disable", action="append", choices=SWITCHES, default=[], help="turn one pass off")
    files = "an .npy, .npz, .nii or .nii.gz file; NAME=FILE says which input it is"

    run = commands.add_parser("run", parents=[shared], help="run a model and print each output's hash")
    run.add_argument("inputs", nargs="*", metavar="INPUT", help=files)
    run.add_argument("-o", "--output", type=Path, help="an .npz file, or for one output .npy, .nii or .nii.gz")
    run.add_argument("--dump", type=Path, metavar="FOLDER", help="write layers' tensors here")
    run.add_argument("--dump-layer", action="append", default=[], metavar="PATTERN", help="just these, with inputs")
    run.add_argument("--dump-text", action="store_true", help="write text, not raw binary")
    run.add_argument("--replace", action="append", default=[], metavar="[LAYER=]DUMP", help="in place of an input")
    run.set_defaults(command=_run)

    plan = commands.add_parser("plan", parents=[shared], help="show each node's kernel, formats, fusions and memory")
    plan.add_argument("inputs", nargs="*", metavar="INPUT", help=files)
    plan.add_argument("--shape", action="append", default=[], metavar="[NAME=]1,3,64,64", help="in place of a file")
    plan.add_argument("--measure", action="store_true", help="time each node")
    plan.add_argument("--memory", action="store_true", help="show the memory pool too")
    plan.set_defaults(command=_plan)
    return parser


def _run(options: argparse.Namespace) -> None:
    if options.dump is None and (options.dump_layer or options.dump_text):
        raise ArgumentError("--dump-layer and --dump-text need --dump FOLDER")
    model = _load(options)
    if options.output:
        check_writable(options.output, len(model.outputs))
    inputs, files = read_inputs(model.graph, options.inputs), [named_path(text)[1] for text in options.inputs]
    if options.output and options.output.exists() and any(map(options.output.samefile, [options.model, *files])):
        raise ArgumentError(f"{options.output} is also an input; write to another file")
    replace: dict[str, list[Path]] = {}
    for layer, path in map(named_path, options.replace):
        replace.setdefault(layer or parse_dump_name(path).layer, []).append(path)
    dump = options.dump and Dump(options.dump, options.dump_layer, options.dump_text)
    outputs = model.run(inputs, dump=dump, replace=replace or None)
    if options.output:
        write_arrays(options.output, outputs, like=next(filter(is_volume, files), None))
    for name, array in outputs.items():
        print(f"{name}  {array.dtype} {list(array.shape)}  sha256 {hashlib.sha256(array.tobytes()).hexdigest()}")


def _plan(options: argparse.Namespace) -> None:
    model = _load(options)
    inputs: dict[str, Any] = read_inputs(model.graph, options.inputs)
    for text in sorted(options.shape, key=lambda text: "=" not in text):
        name, _, sizes = text.rpartition("=")
        words = sizes.strip("[]() ").replace("x", " ").replace(",", " ").split()
        if not all(word.isdecimal() for word in words):
            raise ArgumentError(f"--shape {text}: give sizes such as 1,3,64,64")
        inputs[name or next_input(model.graph, inputs, f"--shape {text}")] = tuple(map(int, words))
    for name, declared in model.graph.inputs.items():
        if name not in inputs and declared.shape is not None:
            inputs[name] = _example_shape(declared.shape)
            if inputs[name] != declared.shape:
                print(f"assuming {name} has shape {list(inputs[name])}; --shape gives another")
    print(model.plan(inputs, measure=options.measure))
    if options.memory:
        print(f"\n{model.pool}")


def _example_shape(dims: Sequence[Any]) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else 64 if axis else 1 for axis, dim in enumerate(dims))


def _load(options: argparse.Namespace) -> Model:
    if options.device and options.backend == "cpu":
        raise ArgumentError("--device names an OpenCL device, which --backend cpu does not use; give one of them")
    return load(
        options.model,
        gpu.on(options.device) if options.device else options.backend,
        optimize=not options.no_optimize,
        accumulate=options.accumulate,
        precision=options.precision,
        disable=options.disable,
    )
