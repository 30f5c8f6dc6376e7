"""Reduced precision: which nodes of an f32 model must stay f32, so that f16 or bf16 does not change what it means.

A node is narrow unless the rule below finds a reason. The rule reads a survey: a trace in which only the factors of
products are narrow. It looks at steps, so it holds for every front end.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from layouts import ArgumentError
from layouts.dtypes import BYTES, FLOATS, NUMPY, Array, integer_range
from opspec import Affine, Clamp, Dequantize
from opspec.ops.attention import Attention
from opspec.ops.concat import Concat
from opspec.ops.elementwise import Elementwise, expression_of
from opspec.ops.gather import Gather
from opspec.ops.matmul import Matmul
from opspec.ops.mvn import Mvn
from opspec.ops.reduce import Reduce
from opspec.ops.softmax import Softmax
from opspec.selection import Selecting
from samebits.ir.steps import Step, Trace, Value
from samebits.lowering.tracer import Tracer, Width

PRECISIONS = ("f16", "bf16")

_INDICES = ("i32", "i64")
_SCALING = {"multiply", "divide", "fma"}
_OF_A_NORM = {"divide", "sqrt", "pow", "log"}
_PERIODIC = {"sin", "cos"}
_BOUNDED = {"sigmoid", "tanh", *_PERIODIC}
_MOST_COORDINATES = 4  # a product over so few indices transforms positions; over more, it is a layer


class Widths(NamedTuple):
    """What the rule has decided."""

    nodes: dict[str, Width]  # by name, for each node that computes something
    wide_inputs: set[Value]  # of the graph: some node needs them as they are


def choose_widths(survey: Tracer, inputs: Collection[Value], outputs: Iterable[Value]) -> Widths:
    rule = _Rule(survey, outputs)
    steps = survey.trace.steps
    nodes = {step.name: Width.WIDE for step in steps}  # what follows from constants alone is computed in f32
    nodes |= {step.name: Width.NARROW for step in steps if not all(y.is_static for y in step.outputs)}
    nodes |= {step.name: Width.WIDE for step in rule.wide} | {step.name: Width.FULL for step in rule.full}
    wide_values = rule.needed.intersection(inputs)
    wide_inputs = set(wide_values)
    for step in rule.steps:
        # At some shapes a view or a copy is left out, and the bits must not depend on that.
        if _only_moves(step) and step.inputs[0] in wide_values and nodes[step.name] is Width.NARROW:
            nodes[step.name] = Width.WIDE
        if nodes[step.name] is not Width.NARROW:
            wide_values.update(step.outputs)
    return Widths(nodes, wide_inputs)


class _Rule:
    def __init__(self, survey: Tracer, outputs: Iterable[Value]) -> None:
        self._survey, self._dtype = survey, NUMPY[str(survey.precision)]
        live = Trace(steps=survey.trace.steps)
        live.outputs = {str(number): value for number, value in enumerate([*outputs, *survey.parameters])}
        live.prune()
        self.steps = [step for step in live.steps if step.output not in survey.narrowed_from]
        self.wide: set[Step] = set()
        self.full: set[Step] = set()  # products that keep f32 factors
        self.needed: set[Value] = set()  # values that a wide step must get without rounding
        self._spread_forward(self._find_normalizations())
        self._spread_backward()

    def _operands(self, step: Step) -> list[Value]:
        return [self._survey.narrowed_from.get(value, value) for value in step.inputs]

    def _data(self, step: Step) -> list[Value]:
        """The f32 operands that vary."""
        return [value for value in self._operands(step) if value.dtype == "f32" and not value.is_static]

    def _find_normalizations(self) -> dict[Step, list[Value]]:
        """Marks their insides. Returns the steps that scale by a statistic, each with the data that it scales.

        A value's depth counts the sums between it and the last product. A normalization shows where a statistic meets
        data of less depth, or enters a root or a quotient. Pooling does neither.
        """
        depths: dict[Value, int] = defaultdict(int)
        meetings, scalings = set[Step](), dict[Step, list[Value]]()
        for step in self.steps:
            data = self._data(step)
            if step.is_compute_bound or not data:
                continue
            least, most = min(depths[x] for x in data), max(depths[x] for x in data)
            if isinstance(step.op, Elementwise) and least < most:
                meetings.add(step)
                if _functions(step) & _SCALING:
                    scalings[step] = [x for x in data if depths[x] == least]
            if step in meetings or (most and _functions(step) & _OF_A_NORM):
                self.wide.add(step)
            is_sum = isinstance(step.op, Reduce) and step.op.function in ("sum", "mean")
            depths.update(dict.fromkeys(step.outputs, least + is_sum))

        inside, read_outside = set[Value](), set[Value]()
        for step in reversed(self.steps):
            # Before the sum lie the squares, which only the normalization reads, and then the data, which others do.
            is_inside = any(
                y in inside and (depths[y] or y not in read_outside or _is_power(step)) for y in step.outputs
            )
            if is_inside and not step.is_compute_bound:
                self.wide.add(step)
            if step in self.wide:
                inside.update(self._data(step))
            if step in meetings or step not in self.wide:
                read_outside.update(self._data(step))
        return scalings

    def _spread_forward(self, scalings: Mapping[Step, list[Value]]) -> None:
        """From indices, and from constants out of range, to the next product or bounded result."""
        unsafe, indices = set[Value](), set[Value]()  # the second: what follows from indices and constants alone
        for step in self.steps:
            operands, data = self._operands(step), self._data(step)
            from_indices = [x in indices for x in (operands if step.output.is_static else data)]
            is_index = _reads_integers(step) or any(from_indices)
            is_index = is_index and all(x in indices for x in data)
            if step.output.is_static:
                is_unsafe = any(x in unsafe or (x.constant and self._is_out_of_range(x, step)) for x in operands)
            elif step.is_compute_bound:
                is_index, is_unsafe = self._judge_product(step, is_index, unsafe)
            else:
                constants = [x for x in operands if x.is_static and x.dtype == "f32"]
                is_unsafe = (
                    _reads_integers(step)
                    or not unsafe.isdisjoint(operands)
                    or any(self._is_out_of_range(x, step) for x in constants)
                    or any(x in indices and not self._is_exact(self._survey.known(x)) for x in constants)
                    or self._has_numbers_out_of_range(step)
                )
                if is_unsafe:
                    self.wide.add(step)
                if _is_bounded(step) or (step in scalings and unsafe.isdisjoint(scalings[step])):
                    is_index = is_unsafe = False
            floats = [y for y in step.outputs if y.dtype == "f32"]
            unsafe.update(floats if is_unsafe else ())
            indices.update(floats if is_index else ())

    def _judge_product(self, step: Step, of_indices: bool, unsafe: Collection[Value]) -> tuple[bool, bool]:
        """Whether its result counts as indices, and whether it is unsafe to round."""
        operands = self._operands(step)
        if isinstance(step.op, Attention):  # it takes its mask in f32, and its result is a mean of v
            return False, False
        if of_indices and isinstance(step.op, Matmul):
            self.full.add(step)
            depth = operands[0].shape[-2:][0 if step.op.transpose_a else -1]
            return depth <= _MOST_COORDINATES, depth <= _MOST_COORDINATES
        is_unsafe = any(x in unsafe for x in operands[2:])  # a bias that is a mask
        if is_unsafe or any(x.constant and x.dtype == "f32" and self._overflows(np.asarray(x)) for x in operands):
            self.full.add(step)
        return False, step in self.full

    def _spread_backward(self) -> None:
        """Parameters, angles and indices are f32 since the last product; a wide step's data, if it follows none."""
        behind_product: set[Value] = set()
        for step in self.steps:
            is_lookup = isinstance(step.op, Gather) and step.inputs[0].is_static
            if step.is_compute_bound or is_lookup or not behind_product.isdisjoint(self._operands(step)):
                behind_product.update(y for y in step.outputs if not y.is_static)
        exact = set(self._survey.parameters)
        self.needed.update(exact)
        for step in reversed(self.steps):
            if isinstance(step.op, Attention):
                masks = [x for x in self._operands(step)[3:] if x.dtype == "f32" and not x.is_static]
                self.needed.update(x for x in masks if x not in behind_product)
            if step.is_compute_bound and step not in self.full:
                continue
            data = self._data(step)
            if not exact.isdisjoint(step.outputs) or _makes_indices(step) or _takes_angles(step):
                exact.update(data)
                self.wide.add(step)
            if is_needed := not self.needed.isdisjoint(step.outputs):
                self.wide.add(step)
            if is_needed or step in self.full or (step in self.wide and not isinstance(step.op, Concat)):
                self.needed.update(x for x in data if x in exact or x not in behind_product)

    def _is_out_of_range(self, constant: Value, step: Step) -> bool:
        if constant.dtype != "f32" or step.is_compute_bound:
            return False
        values = self._survey.known(constant)
        return self._overflows(values) or self._vanishes(values, bool(_functions(step) & _SCALING))

    def _has_numbers_out_of_range(self, step: Step) -> bool:
        """The literals of an expression, and the parameters of post-ops."""
        if step.output.dtype != "f32" and not self._data(step):
            return False
        numbers: list[tuple[Any, bool]] = []
        if isinstance(step.op, Elementwise):
            numbers += [(each, False) for each in expression_of(step.problem()).details("literal")]
        for post in () if isinstance(step.op, Mvn) else step.post:
            if isinstance(post, Affine):
                numbers += [(post.scale, not np.any(post.shift)), (post.shift, False)]
            if isinstance(post, Dequantize) and step.inputs and step.inputs[0].dtype in BYTES:  # a mask's codes
                ends, zeros = integer_range(step.inputs[0].dtype), np.asarray(post.zero_point, np.float64)
                numbers += [(np.maximum(zeros - ends[0], ends[1] - zeros) * post.scale, False)]
            if isinstance(post, Clamp):  # a bound that no narrow value reaches is harmless
                low, high = post.parameters
                numbers += [(np.maximum(low, 0), False), (np.minimum(high, 0), False)]
        return any(self._overflows(np.asarray(x)) or self._vanishes(np.asarray(x), scales) for x, scales in numbers)

    def _overflows(self, values: Array) -> bool:
        return _largest(values) > float(ml_dtypes.finfo(self._dtype).max)

    def _vanishes(self, values: Array, are_factors: bool) -> bool:
        """A tiny term among larger ones is lost in any sum, but each factor counts by itself."""
        limits = ml_dtypes.finfo(self._dtype)
        if are_factors and np.any((values != 0) & (np.abs(values) < float(limits.smallest_subnormal))):
            return True
        return 0 < _largest(values) < float(limits.smallest_normal)

    def _is_exact(self, values: Array) -> bool:
        with np.errstate(all="ignore"):
            return np.array_equal(values.astype(self._dtype).astype(np.float32), values, equal_nan=True)


def _largest(values: Array) -> float:
    """The greatest finite magnitude. Every float type holds the infinities."""
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest if np.isfinite(largest) else float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _functions(step: Step) -> set[str]:
    return (
        {each.function for each in expression_of(step.problem()).steps} if isinstance(step.op, Elementwise) else set()
    )


def _reads_integers(step: Step) -> bool:
    """Whether it makes floats of indices, sizes or positions."""
    if step.output.dtype != "f32" or any(isinstance(post, Dequantize) for post in step.post):
        return False
    if not isinstance(step.op, Elementwise):
        return bool(step.inputs) and step.inputs[0].dtype in _INDICES
    steps, integers = expression_of(step.problem()).steps, set[int]()
    for number, each in enumerate(steps):
        if each.function in ("operand", "element"):
            is_integer = step.inputs[each.detail].dtype in _INDICES
        else:
            sources = each.arguments[1:] if each.function == "where" else each.arguments
            is_integer = each.function == "position" or not integers.isdisjoint(sources)
        integers.update([number] * is_integer)
    return len(steps) - 1 in integers


def _makes_indices(step: Step) -> bool:
    return step.output.dtype in _INDICES and (step.conversion == "float" or isinstance(step.op, Elementwise))


def _takes_angles(step: Step) -> bool:
    """A sine depends on its argument's absolute error, and bf16 rounds a time step of 1000 by up to 2."""
    return not step.output.is_static and bool(_PERIODIC & (_functions(step) | {post.name for post in step.post}))


def _is_power(step: Step) -> bool:
    functions = _functions(step)
    return bool(functions & {"exp", "pow"}) or ("multiply" in functions and len(set(step.inputs)) == 1)


def _is_bounded(step: Step) -> bool:
    return isinstance(step.op, (Mvn, Softmax)) or any(post.name in _BOUNDED for post in step.post[-1:])


def _only_moves(step: Step) -> bool:
    return step.is_view or step.conversion == "copy" or (isinstance(step.op, Selecting) and not step.post)


def refuse_overflow(inputs: Iterable[Any], outputs: Mapping[str, Any]) -> None:
    """For an f16 model whose outputs are on the host. An overflow inside it most often ends as NaN."""
    for name, output in outputs.items():
        if _holds_nan(np.asarray(output)) and all(np.isfinite(np.asarray(each)).all() for each in inputs):
            raise ArgumentError(
                f"output {name!r} holds NaN though every input is finite: a value inside the model has probably "
                'passed 65504, the limit of f16. Use precision="bf16", which has the range of f32'
            )


def _holds_nan(array: Any) -> bool:
    if array.dtype == np.float32:
        return bool(np.isnan(array.max(initial=0)))  # one pass, and no mask as large as the output
    return any(array.dtype == NUMPY[each] for each in FLOATS) and bool(np.isnan(array).any())
