"""Recomputes each layer of a model from another engine's own inputs, so that one fault cannot blame later layers."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import BYTES, FLOATS, NUMPY, Array
from layouts.ieee import ieee_arithmetic
from samebits.ir import signature
from samebits.ir.graph import Graph, Node
from samebits.ir.steps import Port, Value
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer, ValuesNeeded
from validation.checks.tolerance import Tolerance
from validation.diff.comparison import Comparison, Values, name_of, non_finite, read_dumped, same_shape
from validation.diff.folders import Finding, renamed

# Room for another order of summation, and for roundings between fused layers.
_USUAL = {
    "f32": Tolerance(rtol=1e-4),
    "f16": Tolerance(rtol=4e-3),
    "bf16": Tolerance(rtol=3e-2),
    **dict.fromkeys(BYTES, Tolerance(ulps=1)),
}
_LONGEST_FUSION = 4  # layers after the one that a dump is named for
_FUSABLE = ("Add", "BatchNormalization", "Clip", "LeakyRelu", "Mul", "QuantizeLinear", "Relu", "Sigmoid")


class Recomputation:
    """Without a `tolerance`, each dump gets the usual one for its dtype."""

    def __init__(self, graph: Graph, dumps: dict[tuple[str, str], Path], tolerance: Tolerance | None) -> None:
        self._graph, self._tolerance = graph, tolerance
        self._nodes = {node.name: node for node in graph.nodes}
        self._dumps = renamed(dumps, {*self._nodes, *graph.inputs})
        self._readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        self._varying = set(graph.inputs)  # the tensors that are not constants
        for node in graph.nodes:
            if not self._varying.isdisjoint(node.inputs):
                self._varying.update(node.outputs)
            for number, name in enumerate(node.inputs):
                self._readers[name].append((node, number))
        self._values: dict[str, Value] = {}
        self._dumped_as: dict[str, Path] = {}  # the tensors that now hold the engine's values
        self._fused_into: dict[str, str] = {}
        self._report: Callable[[Finding], None] = lambda _: None

    def unmatched(self) -> list[Path]:
        known = {*self._nodes, *self._graph.inputs}
        return [path for (layer, _), path in self._dumps.items() if layer not in known]

    def run(
        self, inputs: Mapping[str, Array], accumulate: str, precision: str | None, report: Callable[[Finding], None]
    ) -> None:
        given = {name: self._model_input(name, inputs.get(name)) for name in self._graph.inputs}
        tracer, self._report = Tracer(given, accumulate, precision), report
        signature.check_layouts(self._graph, {name: x.layout for name, x in tracer.trace.inputs.items()}, {}, precision)
        for name, tensor in given.items():
            if isinstance(tensor, Tensor) and (bad := non_finite(np.asarray(tensor))):
                report(Finding(f"input {name}", "as given", non_finite=bad))
        with ieee_arithmetic():
            resolve(self._graph, tracer, self._at_port)

    def _model_input(self, name: str, given: Array | None) -> Tensor | Layout:
        """Its values, or failing those its declared shape: the layers behind a later dump can still be checked."""
        declared = self._graph.inputs[name]
        ports = [(name, "dst0"), *((node.name, f"src{number}") for node, number in self._readers[name])]
        if given is None:
            given = next((read_dumped(self._dumps[port]).array for port in ports if port in self._dumps), None)
        if given is None:
            if declared.shape is None or not all(isinstance(dim, int) for dim in declared.shape):
                raise ArgumentError(f"no dump holds the model's input {name!r}; give it with --input {name}=FILE")
            return signature.declared_layout(declared, declared.shape)
        shape = list(given.shape)
        while declared.shape is not None and len(shape) > len(declared.shape) and shape[-1] == 1:
            shape.pop()
        if declared.shape is not None and (len(shape), len(declared.shape)) == (4, 5):
            shape.insert(2, 1)  # a text dump does not tell a depth of 1 from none
        with np.errstate(all="ignore"):
            return Tensor.from_array(given.astype(NUMPY[declared.held_dtype], copy=False).reshape(shape))

    def _at_port(self, ops: Tracer, port: Port) -> Value:
        node, number = self._nodes[port.layer], int(port.port[3:])
        if port.port.startswith("dst"):
            value = self._values[node.outputs[number]] = self._judged(ops, node, port)
            return value
        path = self._dumps.get((node.name, port.port))
        if path is None or node.inputs[number] not in self._varying:  # engines repack their weights
            return port.value
        theirs = read_dumped(path)
        if self._dumped_as.get(node.inputs[number], path) != path:
            comparison = self._compared(ops, port.value, theirs)
            if comparison is not None and comparison.count:
                text = f"it has changed since it was written: {comparison.summary()}"
                self._report(Finding(f"{node.name} ({node.kind}) {port.port}", text, True, comparison))
        return self._adopted(ops, port.value, theirs)

    def _judged(self, ops: Tracer, node: Node, port: Port) -> Value:
        """Reports on a layer's output, and returns the engine's version of it."""
        value, name = port.value, node.outputs[int(port.port[3:])]
        varies = name in self._varying
        path = self._dumps.get((node.name, port.port)) or (self._as_read(name) if varies else None)
        if path is None:
            return value
        theirs, title = read_dumped(path), f"{node.name} ({node.kind}) {port.port}"
        if node.name in self._fused_into:
            title += f", fused into {self._fused_into[node.name]}"
        bad = non_finite(theirs.array) if varies else None
        try:
            comparison = self._compared(ops, value, theirs)
            if (comparison is None or comparison.count) and self._moves_on(ops, node, value, theirs, comparison, path):
                return value
        except ValuesNeeded:
            self._report(Finding(title, "not checked: it needs the model's input; pass --input", non_finite=bad))
            return self._adopted(ops, value, theirs)
        if comparison is None:
            shapes = f"the dump has shape {list(theirs.array.shape)}, and the layer gives {list(value.shape)}"
            self._report(Finding(title, shapes, True, None, bad))
            return value
        self._report(Finding(title, comparison.summary(), comparison.count > 0, comparison, bad))
        self._dumped_as[name] = path
        return self._adopted(ops, value, theirs) if varies else value

    def _as_read(self, name: str) -> Path | None:
        """A tensor that was dumped only as a later layer's input."""
        return next(filter(None, (self._dumps.get((node.name, f"src{n}")) for node, n in self._readers[name])), None)

    def _compared(self, ops: Tracer, value: Value, theirs: Values) -> Comparison | None:
        if not same_shape(value.shape, theirs.array.shape):
            return None
        if _holds_codes(value, theirs):
            assert value.quantized is not None
            value = value.quantized.codes
        ours = ops.known(value)
        if theirs.is_text and value.dtype not in FLOATS and _is_whole(theirs.array):
            theirs = Values(theirs.array.astype(np.int64))
        dtypes = value.dtype, name_of(theirs.array)
        usual = max((_USUAL.get(each, Tolerance()) for each in dtypes), key=lambda each: (each.rtol, each.ulps))
        return Comparison.of(Values(ours), theirs, self._tolerance or usual)

    def _moves_on(
        self, ops: Tracer, node: Node, value: Value, theirs: Values, own: Comparison | None, path: Path
    ) -> bool:
        """Hands a dump to a later layer that it fits better: the engine has fused that layer into this one."""
        if node.name in self._fused_into or (node.name, "dst0") not in self._dumps or len(node.outputs) > 1:
            return False
        best, fewest = node, theirs.array.size if own is None else own.count
        for follower, result in self._followers(ops, node, value):
            if (comparison := self._compared(ops, result, theirs)) is not None and comparison.count < fewest:
                best, fewest = follower, comparison.count
        if best is not node:
            self._dumps[best.name, "dst0"], self._fused_into[best.name] = path, node.name
        return best is not node

    def _followers(self, ops: Tracer, node: Node, value: Value) -> Iterator[tuple[Node, Value]]:
        """The elementwise layers in line behind a layer that have no dump of their own, with their outputs."""
        known = {node.outputs[0]: value}
        for _ in range(_LONGEST_FUSION):
            for reader, _number in self._readers[node.outputs[0]]:
                if reader.kind in _FUSABLE and (reader.name, "dst0") not in self._dumps:
                    operands = [known.get(name) or self._earlier(ops, name) for name in reader.inputs]
                    if all(each is not None or not name for each, name in zip(operands, reader.inputs, strict=True)):
                        node = reader
                        break
            else:
                return
            result = node.lower(ops, *operands)
            known[node.outputs[0]] = ops.value(result[0] if isinstance(result, (tuple, list)) else result)
            yield node, known[node.outputs[0]]

    def _earlier(self, ops: Tracer, name: str) -> Value | None:
        return ops.value(self._graph.constants[name]) if name in self._graph.constants else self._values.get(name)

    def _adopted(self, ops: Tracer, value: Value, theirs: Values) -> Value:
        """The engine's values in place of ours. Codes stay codes, so that an integer layer stays one."""
        if not same_shape(value.shape, theirs.array.shape):
            return value
        are_codes = _holds_codes(value, theirs)
        if value.quantized is not None and not are_codes:
            with contextlib.suppress(ValuesNeeded):
                comparison = self._compared(ops, value, theirs)
                if comparison is not None and not comparison.count:
                    return value
        return ops.in_place_of(value, theirs.array, are_codes)


def _holds_codes(value: Value, theirs: Values) -> bool:
    """Whether the dump of a dequantized value is of the 8-bit codes that it stands for."""
    return value.quantized is not None and name_of(theirs.array) in BYTES


def _is_whole(array: Array) -> bool:
    return bool(np.all(np.isfinite(array)) and np.all(array == np.rint(array)))
