"""The function that runs in the place of a graph of Dynamo's."""

import contextlib
import gc
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import gpu
from layouts import ArgumentError
from layouts.dtypes import NUMPY
from opspec.checks import flag, one_of
from opspec.ops.matmul import PRODUCT_MODES
from samebits.frontends.torch.export import export
from samebits.frontends.torch.guards import SizeGuards
from samebits.frontends.torch.traced import Traced
from samebits.frontends.torch.weights import Snapshot
from samebits.loading import load
from samebits.lowering.precision import PRECISIONS
from samebits.runtime.model import Model

EXPORTS_KEPT = 8  # for one set of weights; they differ in Python numbers among the arguments, or in sizes

_exporting = threading.Lock()  # the exporter changes global state


class Options(NamedTuple):
    precision: str | None = None
    accumulate: str = "fma"
    frozen: bool = False


def compile_graph(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Every error waits for the call: Dynamo may answer one that is raised here by running PyTorch's kernels."""
    try:
        return _Compiled(Traced(module), _checked(options or {}, mode)).run
    except Exception as error:
        reason = error

    def refuse(*arguments: Any) -> Any:
        raise reason.with_traceback(None)

    return refuse


def _checked(given: Mapping[str, Any], mode: str | None) -> Options:
    if mode is not None:
        raise ArgumentError(f"samebits has no mode {mode!r}; its options are {', '.join(Options._fields)}")
    options = Options(**{one_of(name, Options._fields, "an option"): value for name, value in given.items()})
    if options.precision is not None:
        one_of(options.precision, PRECISIONS, "precision")
    one_of(options.accumulate, PRODUCT_MODES, "accumulate")
    flag(options.frozen, "frozen")
    return options


class _Export(NamedTuple):
    model: Model
    numbers: str
    guards: SizeGuards


class _Instance(NamedTuple):
    """What is kept for one set of weights. Dynamo shares a graph between all modules of a class."""

    snapshot: Snapshot | None
    exports: deque[_Export]
    watchers: list[Any]  # weak references, which drop all this with the first of the weights


class _Compiled:
    def __init__(self, traced: Traced, options: Options) -> None:
        self._traced, self._options = traced, options
        self._instances: dict[tuple[int, ...], _Instance] = {}

    def run(self, *arguments: Any) -> tuple[Any, ...]:
        self._traced.refuse_gradients(arguments)
        tensors = self._tensors(arguments)
        return tuple(
            next(tensors).to(result) if isinstance(result, torch.device) else self._traced.number(result, arguments)
            for result in self._traced.results
        )

    def _tensors(self, arguments: Sequence[Any]) -> Iterator[Any]:
        """It is lazy, so a graph that only computes sizes is never exported."""
        model = self._model(arguments)
        given = (arguments[place].detach() for place in self._traced.inputs)
        yield from _as_tensors(list(model.run(dict(zip(model.graph.inputs, given, strict=True))).values()))

    def _model(self, arguments: Sequence[Any]) -> Model:
        exports = self._instance([arguments[place] for place in self._traced.weights]).exports
        values = (arguments[place] for place in self._traced.numbers)
        numbers = repr([each.item() if isinstance(each, torch.Tensor) else each for each in values])  # 0.0 is not -0.0
        for each in tuple(exports):
            if each.numbers == numbers and each.guards.allow(arguments[place] for place in self._traced.inputs):
                return each.model
        if self._is_captured():
            raise ArgumentError("a module cannot be compiled in a CUDA graph's capture; call it twice before that")
        exports.appendleft(new := self._export(numbers, arguments))
        return new.model

    def _instance(self, weights: Sequence[Any]) -> _Instance:
        key, instances = tuple(map(id, weights)), self._instances
        is_checked = bool(weights) and not self._options.frozen
        if is_checked and self._is_captured():
            raise ArgumentError(
                "a CUDA graph would replay old weights after a change; "
                'to promise that there is none, compile with options={"frozen": True}'
            )
        instance = instances.get(key)
        if instance is None or (instance.snapshot is not None and not instance.snapshot.matches(weights)):
            del instance
            instances.pop(key, None)  # its memory is free for the new one
            watchers = [weakref.ref(weight, lambda _: instances.pop(key, None)) for weight in weights]
            snapshot = Snapshot(weights) if is_checked else None
            instance = instances[key] = _Instance(snapshot, deque(maxlen=EXPORTS_KEPT), watchers)
        return instance

    def _export(self, numbers: str, arguments: Sequence[Any]) -> _Export:
        """Some modules export only at fixed sizes: `chunk` of an axis that may change gives a sequence."""
        if any(self._traced.inputs.values()):
            with contextlib.suppress(ArgumentError):
                return self._loaded(numbers, arguments, fix_sizes=False)
        return self._loaded(numbers, arguments, fix_sizes=True)

    def _loaded(self, numbers: str, arguments: Sequence[Any], fix_sizes: bool) -> _Export:
        traced, options = self._traced, self._options
        with _exporting:
            exported, guards = export(traced, arguments, fix_sizes)
        gc.collect()  # the exporter's copies of the weights, and a model that this one replaces, are in cycles
        backend = gpu.on(str(traced.device)) if traced.device.type == "cuda" else "cpu"
        model = load(exported, backend, precision=options.precision, accumulate=options.accumulate)
        return _Export(model, numbers, guards)

    def _is_captured(self) -> bool:
        return self._traced.device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _as_tensors(outputs: Sequence[Any]) -> list[Any]:
    """Each with memory of its own, even where the exporter has found two to be equal."""
    tensors, addresses = [], set()
    for output in outputs:
        tensor = _from_numpy(output) if isinstance(output, np.ndarray) else output
        tensors.append(tensor.clone() if tensor.data_ptr() in addresses else tensor)
        addresses.add(tensor.data_ptr())
    return tensors


def _from_numpy(array: Any) -> Any:
    if array.dtype == NUMPY["bf16"]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
