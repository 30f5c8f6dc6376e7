"""Dumps of layers' inputs and outputs, and dumps that are loaded in place of an input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Tensor
from layouts.dump_record import RunRecorder
from layouts.dumps import name_in_files, parse_dump_name, read_dump, write_dump
from layouts.tensor import BaseTensor
from opspec.checks import flag
from samebits.ir.graph import Graph
from samebits.ir.signature import one_or_more
from samebits.ir.steps import Port, Step, Tap, Trace, Value
from samebits.lowering.tracer import Tracer

PathLike = str | os.PathLike[str]
Replacements = Mapping[str, PathLike | Sequence[PathLike]]


@dataclass(frozen=True)
class Dump:
    """Where a run writes its layers, as raw binary or as text.

    `layers` are names or shell patterns. Their inputs and outputs are written, and so are not fused away. With none,
    the plan stays as it is, and each layer's output that still reaches memory is written.
    """

    folder: PathLike
    layers: str | Sequence[str] = ()
    text: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.folder, (str, os.PathLike)):
            raise ArgumentTypeError(f"Dump: folder must be a path, not {type(self.folder).__name__}")
        vars(self).update(layers=one_or_more(self.layers, str, "Dump: layers", "names"), text=flag(self.text, "text"))


class Taps:
    """An input that comes from a dequantize is dumped and replaced as its codes, which are what the layer reads."""

    def __init__(self, graph: Graph, dump: Dump | None, replace: Replacements | None) -> None:
        if dump is not None and not isinstance(dump, Dump):
            raise ArgumentTypeError(f"dump must be a samebits.Dump, not {type(dump).__name__}")
        if replace is not None and not isinstance(replace, Mapping):
            raise ArgumentTypeError(f"replace must be a dict from layers to dump files, not {type(replace).__name__}")
        self._dump, self._dumped, self._files = dump, set[str](), dict[tuple[str, str], Path]()
        self._recorder: RunRecorder | None = None
        nodes = {node.name: node for node in graph.nodes}
        for pattern in () if dump is None else dump.layers:
            matches = [pattern] if pattern in nodes else [name for name in nodes if fnmatchcase(name, pattern)]
            if not matches:
                raise ArgumentError(f"dump: no layer matches {pattern!r}; `samebits plan` lists the names")
            self._dumped.update(matches)
        shortened = {name_in_files(name): name for name in nodes} if replace else {}
        for given, paths in (replace or {}).items():
            layer = given if given in nodes else shortened.get(given, given)
            if layer not in nodes:
                raise ArgumentError(f"replace: there is no layer {layer!r}; `samebits plan` lists the names")
            for position, path in enumerate(one_or_more(paths, (str, os.PathLike), "replace", "dump files")):
                port = parse_dump_name(path).port
                number = int(port[3:]) if port.startswith("src") else position
                if not any(nodes[layer].inputs[number : number + 1]):
                    raise ArgumentError(f"replace: layer {layer!r} has no input {number} for {path}")
                if (other := self._files.setdefault((layer, f"src{number}"), Path(path))) != Path(path):
                    raise ArgumentError(f"replace: {other} and {path} are both input {number} of layer {layer!r}")

    def hook(self, ops: Tracer, port: Port) -> Value:
        value, is_input = port.value, port.port.startswith("src")
        if (path := self._files.get((port.layer, port.port))) is not None:
            value = _loaded(ops, path, value)
        if port.layer in self._dumped:
            shown = value.quantized.codes if is_input and value.quantized else value
            ops.record(Step(port.layer, Tap(port.port), [shown], []))
        return value

    def add_surviving(self, trace: Trace) -> None:
        """After the passes, starts the record, and taps the outputs that are left if no layers were chosen."""
        self._start_record()
        if self._dump is None or self._dumped:
            return
        taps: dict[Value, list[Step]] = {}
        for layer, port, value in trace.ports:
            if port.startswith("dst"):
                taps.setdefault(value, []).append(Step(layer, Tap(port), [value], []))
        followed = ([step, *(tap for value in step.outputs for tap in taps.get(value, ()))] for step in trace.steps)
        trace.steps = [step for steps in followed for step in steps]

    def _start_record(self) -> None:
        """Even a run that dumps nothing starts one, or the last run's dumps would pass for its own."""
        if self._dump is not None:
            with _writing(self._dump.folder):
                self._recorder = RunRecorder(Path(self._dump.folder))

    def write(self, layer: str, port: str, tensor: BaseTensor) -> None:
        assert self._dump is not None and self._recorder is not None
        # Padding in the pool holds whatever came before. Zeros make the files of two runs comparable.
        clean = Tensor.from_array(np.asarray(tensor), tensor.format, tensor.padding)
        with _writing(self._dump.folder):
            self._recorder.add(write_dump(self._dump.folder, layer, port, clean, text=self._dump.text), layer)


@contextmanager
def _writing(folder: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise ArgumentError(f"dump: {folder} cannot be written: {reason}") from None


def _loaded(ops: Tracer, path: Path, original: Value) -> Value:
    tensor, source = read_dump(path), original.quantized
    expected = source.codes if source and source.codes.dtype == tensor.dtype else original
    sizes = [[size for size in shape if size != 1] for shape in (tensor.shape, expected.shape)]
    if tensor.dtype != expected.dtype or sizes[0] != sizes[1]:
        raise ArgumentError(f"{path} holds {tensor.layout}, but that input is {expected.dtype} {list(expected.shape)}")
    return ops.in_place_of(original, np.asarray(tensor), are_codes=expected is not original)
