"""Recomputes each layer of a model from another engine's own inputs, so that one fault cannot blame later layers.

Every dump ends as one of three things: judged, found equal to a tensor that was, or reported as not compared.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.ieee import ieee_arithmetic
from layouts.text_dumps import LAST_DECIMAL
from samebits.ir import signature
from samebits.ir.graph import Graph, Node
from samebits.ir.steps import Port, Value
from samebits.lowering.resolve import resolve
from samebits.lowering.tracer import Tracer, ValuesNeeded
from validation.checks.tolerance import Tolerance
from validation.diff.allowance import Allowance, fits
from validation.diff.claims import Claim, Claims
from validation.diff.comparison import Comparison
from validation.diff.findings import Finding
from validation.diff.fusion import Followers, unfinished
from validation.diff.sources import Entry
from validation.diff.values import Values, non_finite

_NEEDS_INPUT = "not compared: it needs the model's input; pass --input"


class _Fit(NamedTuple):
    """The tensor that a dump is most like."""

    tensor: str
    comparison: Comparison
    lack: str = ""  # what part of its node it does not hold


class Recomputation:
    def __init__(self, graph: Graph, entries: Iterable[Entry], tolerance: Tolerance | None) -> None:
        self._graph, self._claims, self._allowance = graph, Claims(graph, entries), Allowance(graph, tolerance)
        self._nodes = {node.name: node for node in graph.nodes}
        self._varying = set[str]()  # the tensors that are not constants
        self._values: dict[str, Value] = {}
        self._parts: list[tuple[str, Value]] = []  # dumps that hold only a part of their node's work
        self._operands: dict[tuple[str, int], Value] = {}  # as each node has read them
        self._followers = Followers(graph, self._values, lambda name: bool(self._claims.outputs[name]))
        self._by_order: dict[tuple[str, str], Entry] = {}
        self._report: Callable[[Finding], None] = lambda _: None

    def run(
        self, inputs: Mapping[str, Array], accumulate: str, precision: str | None, report: Callable[[Finding], None]
    ) -> None:
        self._report = report
        fed = [name for name in self._graph.optional_inputs if name in inputs or self._claims.outputs[name]]
        given = {name: self._model_input(name, inputs.get(name)) for name in (*self._graph.inputs, *fed)}
        self._varying.update(given)
        for node in self._graph.nodes:
            if not self._varying.isdisjoint(node.inputs):
                self._varying.update(node.outputs)
        ops, trial = (Tracer(given, accumulate, precision) for _ in range(2))
        signature.check_layouts(self._graph, {name: x.layout for name, x in ops.trace.inputs.items()}, {}, precision)
        self._values.update({name: ops.value(constant) for name, constant in self._graph.constants.items()})
        self._values.update(ops.trace.inputs)
        with ieee_arithmetic():
            for name, tensor in given.items():
                self._check_input(ops, name, tensor)
            if self._claims.unnamed:
                self._by_order = self._claims.paired_by_order(self._output_counts(trial))
            resolve(self._graph, ops, self._at_port)
            self._report_the_rest(ops)

    def _model_input(self, name: str, given: Array | None) -> Tensor | Layout:
        """Its values, or failing those its declared shape: the layers behind a later dump can still be checked."""
        declared, dumps = signature.accepted(self._graph)[name], self._claims.outputs[name]
        while given is None and (claim := dumps.pop(0) if dumps else self._taken_as_read(name)):
            theirs = self._read(claim.entry, f"input {name}")
            given = None if theirs is None else theirs.array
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
            held = given.astype(NUMPY[declared.held_dtype], copy=False)
            if declared.held_dtype not in FLOATS and not np.array_equal(held, given):
                raise ArgumentError(f"the model's input {name!r} is {declared.dtype}, but its values here are not")
        return Tensor.from_array(held.reshape(shape))

    def _check_input(self, ops: Tracer, name: str, tensor: Tensor | Layout) -> None:
        if isinstance(tensor, Tensor) and (bad := non_finite(np.asarray(tensor))):
            self._report(Finding(f"input {name}", "as given", (name,), non_finite=bad))
        for claim in self._claims.outputs[name]:
            self._check_copy(ops, claim, self._values[name], f"input {name}", "it is not the input that was given")

    def _output_counts(self, ops: Tracer) -> dict[str, int]:
        with contextlib.suppress(ArgumentError):  # the walk itself will report it
            resolve(self._graph, ops)
        return {layer: math.prod(value.shape) for layer, port, value in ops.trace.ports if port == "dst0"}

    def _at_port(self, ops: Tracer, port: Port) -> Value:
        node, number, value = self._nodes[port.layer], int(port.port[3:]), port.value
        title = f"{node.name} ({node.kind}) {port.port}"
        if port.port.startswith("dst"):
            value = self._values[node.outputs[number]] = self._output(ops, node, node.outputs[number], value, title)
            return value
        if claim := self._claims.inputs.pop((node.name, number), None):
            if node.inputs[number] in self._varying:
                value = self._check_copy(ops, claim, value, title, "it has changed since it was written")
            elif (theirs := self._read(claim.entry, title)) is not None and not self._equals(ops, value, theirs):
                self._claims.copies.append(claim.entry)  # engines repack their weights
        self._operands[node.name, number] = value
        return value

    def _output(self, ops: Tracer, node: Node, tensor: str, value: Value, title: str) -> Value:
        """Reports on each dump of a node's output, and returns the engine's version of it."""
        claims = self._claims.outputs[tensor]
        if tensor == node.outputs[0]:
            claims[:0] = list(self._unnamed(ops, node, value))
        if not claims and tensor in self._varying and (claim := self._taken_as_read(tensor)):
            theirs = self._read(claim.entry, title)
            if theirs is not None and (claim.is_exact or self._may_be(ops, value, theirs)):
                return self._judged(ops, node, tensor, value, claim, theirs, title, may_move_on=False)
            if theirs is not None:
                self._claims.copies.append(claim.entry)
        result = value
        for claim in claims:
            if (theirs := self._read(claim.entry, title)) is None:
                continue
            may_move_on = claim is claims[-1] and not (claim.entry.is_ours or claim.fused_into or node.outputs[1:])
            result = self._judged(ops, node, tensor, result, claim, theirs, title, may_move_on)
        return result

    def _may_be(self, ops: Tracer, value: Value, theirs: Values) -> bool:
        """An engine's layer may read an earlier tensor than its node does, as when a MatMul takes over a Transpose."""
        return fits(value, theirs, may_fold=True) and bool(
            self._equals(ops, value, theirs) or not self._original(ops, theirs)
        )

    def _unnamed(self, ops: Tracer, node: Node, value: Value) -> Iterator[Claim]:
        """Takes the dumps like `MVN_36` that are this node's: by their values, or failing that by their order."""
        for type in self._claims.types_for(node):
            entries, expected = self._claims.unnamed[type], self._by_order.get((node.name, type))
            tried = sorted(entries, key=lambda entry: entry is not expected)
            found = next((entry for entry in tried if self._is_right(ops, node, value, entry)), expected)
            if found is not None and found in entries:
                entries.remove(found)
                yield Claim(found, may_be_partial=True)

    def _is_right(self, ops: Tracer, node: Node, value: Value, entry: Entry) -> bool:
        try:
            claim, theirs = Claim(entry, may_be_partial=True), entry.read()
            fit = fits(value, theirs, True) and self._best_fit(ops, node, node.outputs[0], value, claim, theirs, True)
        except ArgumentError:
            return False
        return isinstance(fit, _Fit) and not fit.comparison.count

    def _judged(
        self,
        ops: Tracer,
        node: Node,
        tensor: str,
        value: Value,
        claim: Claim,
        theirs: Values,
        title: str,
        may_move_on: bool,
    ) -> Value:
        names = (*claim.entry.names, node.name, tensor, claim.fused_into or node.name)
        title += f", fused into {claim.fused_into}" if claim.fused_into else ""
        bad = non_finite(theirs.array) if tensor in self._varying else None
        try:
            fit = self._best_fit(ops, node, tensor, value, claim, theirs, may_move_on)
        except ValuesNeeded:
            self._report(Finding(title, _NEEDS_INPUT, names, non_finite=bad))
            return value if claim.may_be_partial else self._adopted(ops, value, theirs)
        if fit is None:
            self._report(Finding(title, _shapes(value, theirs), names, True, None, bad))
        elif fit.tensor != tensor:
            self._claims.outputs[fit.tensor].append(Claim(claim.entry, claim.is_exact, fused_into=node.name))
        else:
            self._report(Finding.of(f"{title}, {fit.lack}" if fit.lack else title, fit.comparison, names, bad))
            if fit.lack:
                self._parts.append((f"{tensor} {fit.lack}", self._adopted(ops, value, theirs)))
            elif not fit.comparison.is_void and tensor in self._varying:
                return self._adopted(ops, value, theirs)
        return value

    def _best_fit(
        self, ops: Tracer, node: Node, tensor: str, value: Value, claim: Claim, theirs: Values, may_move_on: bool
    ) -> _Fit | None:
        """The first form that the dump is right as, or else the nearest: engines split nodes, and fuse them."""

        def forms() -> Iterator[tuple[str, Value, str]]:
            yield tensor, value, ""
            if claim.may_be_partial:
                operands = [self._operands.get((node.name, number)) for number in range(len(node.inputs))]
                yield from ((tensor, form, lack) for lack, form in unfinished(ops, node, operands))
            if may_move_on and (claim.entry.port or not claim.is_exact or claim.entry.layer != tensor):
                yield from ((name, form, "") for name, form in self._followers.of(ops, tensor, value))

        best, least = None, math.inf
        for name, form, lack in forms():
            comparison = self._allowance.compared(ops, form, theirs, may_fold=not claim.is_exact)
            if comparison is not None and not comparison.count:
                return _Fit(name, comparison, lack)
            if comparison is not None and (distance := comparison.distance()) < least:
                best, least = _Fit(name, comparison, lack), distance
        return best

    def _check_copy(self, ops: Tracer, claim: Claim, value: Value, title: str, fault: str) -> Value:
        """A second dump of a tensor, which is reported only if it disagrees. Returns what it holds."""
        if (theirs := self._read(claim.entry, title)) is None:
            return value
        names = (*claim.entry.names, title.rpartition(" (")[0] or title)
        try:
            comparison = self._allowance.compared(ops, value, theirs, may_fold=not claim.is_exact)
        except ValuesNeeded:
            self._report(Finding(title, _NEEDS_INPUT, names))
            return self._adopted(ops, value, theirs)
        if comparison is None or comparison.count:
            if not claim.is_exact and claim.entry.port.startswith("src") and self._original(ops, theirs):
                return value  # the engine has its operands in another order
            if comparison is None and not claim.is_exact:
                self._claims.copies.append(claim.entry)
                return value
            text = f"{fault}: {comparison.summary() if comparison else _shapes(value, theirs)}"
            self._report(Finding(title, text, names, True, comparison))
        return value if comparison is None or comparison.is_void else self._adopted(ops, value, theirs)

    def _report_the_rest(self, ops: Tracer) -> None:
        for entry in self._claims.copies:
            if (theirs := self._read(entry, entry.file)) is None:
                continue
            if (fit := self._original(ops, theirs)) is None:
                text = "not compared: it equals no tensor of the model; it is wrong, repacked or the engine's own"
                self._report(Finding(entry.file, text, entry.names, non_finite=non_finite(theirs.array)))
            elif not entry.port.startswith("src"):
                self._report(Finding.of(f"{entry.title}, a copy of {fit.tensor}", fit.comparison, entry.names))
        for entry in (entry for entries in self._claims.unnamed.values() for entry in entries):
            text = "not compared: neither its name nor its values tell which of the model's layers it is"
            if self._read(entry, entry.file) is not None:
                self._report(Finding(entry.file, text, entry.names))
        for entry in self._claims.unknown:
            self._report(
                Finding(entry.file, "not compared: the model has no layer or tensor of that name", entry.names)
            )

    def _original(self, ops: Tracer, theirs: Values) -> _Fit | None:
        """The latest tensor that holds these values. A matrix of weights may have been transposed."""
        for name, value in (*reversed(self._values.items()), *self._parts):
            is_matrix = name not in self._varying and value.rank == 2 and fits(value, theirs, may_fold=True)
            for array in (theirs.array, theirs.array.reshape(value.shape[::-1]).T) if is_matrix else (theirs.array,):
                if comparison := self._equals(ops, value, theirs._replace(array=array)):
                    return _Fit(name, comparison)
        return None

    def _equals(self, ops: Tracer, value: Value, theirs: Values) -> Comparison | None:
        try:
            comparison = self._allowance.compared(ops, value, theirs, may_fold=True)
        except ValuesNeeded:
            return None
        return None if comparison is None or comparison.count else comparison

    def _taken_as_read(self, tensor: str) -> Claim | None:
        """For a tensor that was dumped only as a later layer's input."""
        ports = ((node.name, number) for node, number in self._followers.readers[tensor])
        return next((self._claims.inputs.pop(port) for port in ports if port in self._claims.inputs), None)

    def _read(self, entry: Entry, title: str) -> Values | None:
        try:
            return entry.read()
        except ArgumentError as error:
            self._report(Finding(title, f"not compared: {error}", (*entry.names, title.rpartition(" (")[0] or title)))
            return None

    def _adopted(self, ops: Tracer, value: Value, theirs: Values) -> Value:
        """The engine's values in place of ours. Codes stay codes, so that an integer layer stays one."""
        if not fits(value, theirs, may_fold=True):
            return value
        codes = self._allowance.codes_in(value, theirs)
        if value.quantized is not None and codes is None and self._equals(ops, value, theirs):
            return value
        return ops.in_place_of(value, codes.array if codes else _with_lost_digits(ops, value, theirs), bool(codes))


def _with_lost_digits(ops: Tracer, value: Value, theirs: Values) -> Array:
    """Ours where text agrees with them, or a layer that magnifies its input would be blamed for the text's rounding."""
    if not theirs.is_text or value.dtype not in FLOATS:
        return theirs.array
    try:
        ours = ops.known(value).astype(np.float64)
    except ValuesNeeded:
        return theirs.array
    written = theirs.array.reshape(ours.shape).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(ours - written) <= LAST_DECIMAL, ours, written)


def _shapes(value: Value, theirs: Values) -> str:
    return f"the dump has shape {list(theirs.array.shape)}, and the model gives {list(value.shape)}"
