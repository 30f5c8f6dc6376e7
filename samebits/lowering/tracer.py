"""A backend that runs nothing: each call of an op is checked and recorded as a step."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import axis_index, integers
from layouts.dtypes import NUMPY, Array
from layouts.tensor import BaseTensor
from opspec import Dequantize, Ops
from opspec.backend import Padding, Post
from opspec.op import Op, describe
from samebits.ir.steps import Constant, Part, Quantized, Reshape, Step, Trace, Value, steps_behind


class ValuesNeeded(ArgumentError):
    """The steps depend on what an input holds, and only its shape was given."""


class Tracer(Ops):
    """Nodes are lowered through this, with the functions that every backend has. Arrays become constants."""

    name = "tracer"
    tensor_type = Value

    def __init__(
        self, given: Mapping[str, BaseTensor | Layout], accumulate: str = "fma", precision: str | None = None
    ) -> None:
        super().__init__()
        layouts = {name: each if isinstance(each, Layout) else each.layout for name, each in given.items()}
        self.trace = Trace(inputs={name: Value(layout) for name, layout in layouts.items()})
        self.consulted: set[str] = set()  # the inputs whose contents shaped the steps
        self._given, self._accumulate, self.precision = given, accumulate, precision
        self.producers: dict[Value, Step] = {}
        self._known: dict[Value, Tensor] = {}
        self.begin("")

    def begin(self, node_name: str) -> None:
        """The steps from here on belong to this node."""
        self._node_name, self._node_varies = node_name, False

    def accumulate_for(self, x: Value, *weights: Value) -> str:
        """The model's `accumulate` where it applies, which is to f16 and bf16."""
        dtype = self.precision if x.dtype == "f32" and self._rounds_to_f16([x, *weights]) else x.dtype
        return self._accumulate if dtype in ("f16", "bf16") else "fma"

    def result_dtype(self, dtype: str, *sources: Value) -> str:
        """In an f16 model, an f32 result becomes f16 unless it follows from constants and shapes alone."""
        return (
            self.precision
            if self.precision and dtype == "f32" and not all(each.is_static for each in sources)
            else dtype
        )

    def value(self, operand: Any, argument: str = "x") -> Value:
        """A value as it is, and any other array or tensor as a constant."""
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Constant):
            is_bool = getattr(operand, "dtype", None) == np.bool_
            tensor = self.tensor(np.asanyarray(operand).view(np.uint8) if is_bool else operand, argument)
            forms = {} if tensor.packed is None else tensor.packed  # what never changes is read and hashed just once
            if Constant not in forms:
                forms[Constant] = Constant(Tensor(tensor.layout, tensor.raw()))
            operand = forms[Constant]
        return Value(operand.tensor.layout, operand)

    def known(self, operand: Any) -> Array:
        """A value's contents, worked out on the host. If they come from an input, each content gets its own plan."""
        value = self.value(operand)
        self._node_varies |= not value.is_static
        for step in steps_behind(value, self.producers, self._known.__contains__):
            results = evaluate(step, [self._contents(each) for each in step.inputs])
            self._known.update(zip(step.outputs, results, strict=True))
        return np.asarray(self._contents(value))

    def reshape(self, x: Any, shape: Sequence[int]) -> Value:
        """The same elements in row-major order. One size may be -1. Free, unless x must be made dense first."""
        x, sizes = self.value(x), integers(shape, "shape", -1)
        rest = math.prod(size for size in sizes if size != -1)
        resolved = tuple(x.layout.count // max(rest, 1) if size == -1 else size for size in sizes)
        if sizes.count(-1) > 1 or (-1 in sizes and not rest) or math.prod(resolved) != x.layout.count:
            raise ArgumentError(f"reshape: {list(x.shape)} cannot become {list(sizes)}; keep the number of elements")
        if resolved == x.shape and _can_stand_for_its_view(x):
            return x
        if not x.layout.is_dense:
            x = self.reorder(x, "plain")
            x.is_pinned = False
        return self._view(Reshape(), x, Layout(resolved, x.dtype))

    def view(self, x: Any, axis: int, start: int, stop: int) -> Value:
        """A part of x, for free."""
        x = self.value(x)
        layout = x.layout.view(axis, start, stop)
        if layout == x.layout and _can_stand_for_its_view(x):
            return x
        return self._view(Part(axis_index(axis, x.rank), int(start), int(stop)), x, layout)

    def cast(self, x: Any, dtype: str) -> Value:
        x = self.value(x)
        if x.constant is not None and x.is_static and x.dtype == "f32" and dtype in ("f16", self.precision):
            return self.value(x.constant.rounded_to(dtype))
        return x if x.dtype == dtype else self.reorder(x, dtype=dtype)

    def along(self, x: Value, axis: int, post: Post, dtype: str) -> Value:
        """Post-ops whose per-feature parameters follow any axis."""
        if axis == min(1, x.rank - 1):
            return self.reorder(x, post=post, dtype=dtype)
        shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        return self.reshape(self.reorder(self.reshape(x, shape), post=post, dtype=dtype), x.shape)

    def dequantize(self, source: Quantized, dtype: str) -> Value:
        """The result keeps `source` as its `quantized`, so that an integer op can take the codes instead."""
        codes, scale, zero_point, axis = source
        axis = axis if max(scale.size, zero_point.size) > 1 else min(1, codes.rank - 1)
        result = self.along(codes, axis, Dequantize(scale, zero_point), dtype)
        result.quantized = source
        return result

    def in_place_of(self, original: Value, values: Array, are_codes: bool) -> Value:
        """Given values, or the codes behind them, that later nodes treat just as they would the original."""
        source = original.quantized if are_codes else None
        like = original if source is None else source.codes
        with np.errstate(all="ignore"):
            value = self.value(values.astype(NUMPY[like.dtype], copy=False).reshape(like.shape))
        value.is_static = like.is_static
        return value if source is None else self.dequantize(source._replace(codes=value), original.dtype)

    def call(
        self,
        op_type: type[Op],
        parameters: tuple[Any, ...],
        operands: Sequence[Any],
        format: str | None = None,
        dtype: Any = None,
        padding: Padding = None,
        post: Post = None,
        out: Any = None,
    ) -> Any:
        try:
            if out is not None:
                raise ArgumentError("a graph owns its buffers; leave `out` out")
            values = [self.value(operand, op_type.input_name(i)) for i, operand in enumerate(operands)]
            inputs = self._in_model_precision(values, op_type)
            layouts = [value.layout for value in inputs]
            problem = describe(op_type(*parameters), layouts, format=format, dtype=dtype, padding=padding, post=post)
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"{op_type.name}: {error}") from None
        outputs = [Value(layout) for layout in problem.outputs]
        for output in outputs:
            output.is_pinned = format is not None or padding is not None
        self.record(Step(self._node_name, problem.op, inputs, outputs, problem.post))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def record(self, step: Step) -> None:
        for output in step.outputs:
            output.is_static = not self._node_varies and all(value.is_static for value in step.inputs)
            self.producers[output] = step
        self.trace.steps.append(step)

    def _rounds_to_f16(self, inputs: Sequence[Value]) -> bool:
        return any(value.dtype == self.precision for value in inputs)

    def _in_model_precision(self, inputs: list[Value], op_type: type[Op]) -> list[Value]:
        """In an f16 model a constant stays f32, as sizes and scales must, until it meets f16 data."""
        if not self._rounds_to_f16(inputs):
            return inputs
        return [
            self.cast(value, str(self.precision))
            if value.dtype == "f32" and op_type.input_name(i) not in op_type.f32_inputs
            else value
            for i, value in enumerate(inputs)
        ]

    def _view(self, op: Part | Reshape, x: Value, layout: Layout) -> Value:
        if x.constant is not None and x.is_static and isinstance(op, Reshape):
            return self.value(x.constant.tensor.with_layout(layout))
        result = Value(layout)
        self.record(Step(self._node_name, op, [x], [result]))
        return result

    def _contents(self, value: Value) -> Tensor:
        if value.constant is not None:
            return value.constant.tensor
        if value not in self._known:
            name = next(name for name, each in self.trace.inputs.items() if each is value)
            given = self._given[name]
            if isinstance(given, Layout):
                raise ValuesNeeded(f"the plan depends on what input {name!r} holds; give its values, not just a shape")
            self.consulted.add(name)
            self._known[value] = Tensor(given.layout, given.raw().copy())
        return self._known[value]

    def plan(self, *_: Any) -> NoReturn:
        raise ArgumentTypeError("this function works on tensors directly, so it cannot be part of a graph")

    allocate = resident = plan  # type: ignore[assignment]


def _can_stand_for_its_view(x: Value) -> bool:
    """Not a dequantized value: the next node would be an integer op at this shape, and a float one at others."""
    return x.quantized is None


def evaluate(step: Step, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Runs one step on the reference, whose bits are those of every backend."""
    if step.is_view:
        return [inputs[0].with_layout(step.output.layout)]
    import refimpl  # Numba takes a while to import, and many GPU models never need it

    plan = refimpl.backend.plan(step.problem())
    outputs = [refimpl.backend.allocate(value.layout) for value in step.outputs]
    plan.run(inputs, outputs)
    return outputs
