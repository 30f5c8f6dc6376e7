"""A backend that runs nothing: each call of an op is checked and recorded as a step."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import axis_index, integers
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.tensor import BaseTensor
from opspec import Dequantize, Ops
from opspec.backend import Padding, Post
from opspec.op import Op, Problem, describe
from opspec.ops.elementwise import Elementwise
from opspec.ops.gather import Gather
from opspec.ops.matmul import Gemm
from opspec.ops.pad import Pad
from opspec.ops.reduce import Reduce
from opspec.ops.reorder import Reorder
from samebits.ir.steps import Constant, Part, Quantized, Reshape, Step, Trace, Value, steps_behind


class ValuesNeeded(ArgumentError):
    """The steps depend on what an input holds, and only its shape was given."""


class Width(enum.Enum):
    """How a node of a model with reduced precision treats f32."""

    NARROW = "reads and writes the narrow type"
    WIDE = "stays f32, but for the factors of its products"
    FULL = "stays f32, products too"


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
        self._given, self.accumulate, self.precision = given, accumulate, precision
        self.producers: dict[Value, Step] = {}
        self.origins: dict[Value, tuple[str, tuple[Value, ...]]] = {}  # see origins.py
        self._known: dict[Value, Tensor] = {}
        self.parameters: set[Value] = set()  # values that vary, and were read on the host
        self.with_default_dtype: set[Step] = set()  # nobody has asked these to saturate
        self.narrowed_from: dict[Value, Value] = {}
        self._widened_from: dict[Value, Value] = {}
        self._other_width: dict[Value, Value] = {}
        self.begin("")

    def twin(self) -> "Tracer":
        """A new tracer for the same inputs and settings."""
        other = Tracer(self._given, self.accumulate, self.precision)
        other.consulted = self.consulted
        return other

    def begin(self, node_name: str, width: Width = Width.NARROW) -> None:
        """The steps from here on belong to this node."""
        self._node_name, self._node_varies, self._width = node_name, False, width

    @property
    def keeps_f32(self) -> bool:
        """Whether this node is one that reduced precision leaves in f32."""
        return self._width is not Width.NARROW

    def accumulate_for(self, x: Value, *weights: Value) -> str:
        """The model's `accumulate` where it applies, which is to f16 and bf16. Only `matrix_product` takes "int8"."""
        is_narrow = x.dtype in ("f16", "bf16") or self._narrows_factors([x, *weights])
        return "hopper" if is_narrow and self.accumulate == "hopper" else "fma"

    def result_dtype(self, dtype: str, *sources: Value) -> str:
        """In a narrow node, an f32 result becomes narrow unless it follows from constants and shapes alone."""
        if self.precision is None or self.keeps_f32 or dtype != "f32":
            return dtype
        return dtype if all(each.is_static for each in sources) else self.precision

    def narrowed(self, x: Value) -> Value:
        """An f32 value in the model's precision, and any other as it is."""
        if x.dtype != "f32" or self.precision is None:
            return x
        if x not in self._other_width:
            self._other_width[x] = narrow = self.cast(x, self.precision)
            narrow.quantized, self.narrowed_from[narrow] = x.quantized, x
        return self._other_width[x]

    def widened(self, x: Value) -> Value:
        """A value of the model's precision in f32, and any other as it is."""
        if x.dtype != self.precision:
            return x
        if x not in self._other_width:
            self._other_width[x] = wide = self.cast(x, "f32")
            wide.quantized, self._widened_from[wide], self._other_width[wide] = x.quantized, x, x
        return self._other_width[x]

    def as_written(self, x: Value) -> Value:
        """The value from before the conversions that reduced precision has put in."""
        while (source := self.narrowed_from.get(x, self._widened_from.get(x))) is not None:
            x = source
        return x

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
        if not value.is_static:
            self._node_varies = True
            self.parameters.add(value)
        for step in steps_behind(value, self.producers, self._known.__contains__):
            results = evaluate(step, [self._contents(each) for each in step.inputs])
            self._known.update(zip(step.outputs, results, strict=True))
        return np.asarray(self._contents(value))

    def is_known(self, value: Value) -> bool:
        """Whether the host has worked it out."""
        return value in self._known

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
            op = op_type(*parameters)
            if isinstance(op, Pad):  # as an expression it fuses, and the rule of reduced precision sees its value
                op.results([values[0].layout])
                op = op.as_elementwise(values[0].layout)
            inputs = self._in_model_precision(op, values)
            layouts = [value.layout for value in inputs]
            problem = describe(op, layouts, format=format, dtype=dtype, padding=padding, post=post)
            if self.keeps_f32:
                inputs, problem = self._with_wide_result(problem, inputs, values[:1] if dtype is None else [])
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"{op_type.name}: {error}") from None
        outputs = [Value(layout) for layout in problem.outputs]
        for output in outputs:
            output.is_pinned = format is not None or padding is not None
        self.record(Step(self._node_name, problem.op, inputs, outputs, problem.post))
        if dtype is None:
            self.with_default_dtype.add(self.trace.steps[-1])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def record(self, step: Step) -> None:
        for output in step.outputs:
            output.is_static = not self._node_varies and all(value.is_static for value in step.inputs)
            self.producers[output] = step
        self.trace.steps.append(step)

    def _narrows_factors(self, factors: Sequence[Value]) -> bool:
        if self.precision is None or self._width is Width.FULL or factors[0].dtype not in FLOATS:
            return False
        floats = {each.dtype for each in factors}.intersection(FLOATS)
        is_constant = floats == {"f32"} and all(each.is_static for each in factors)
        return floats <= {"f32", self.precision} and not is_constant

    def _in_model_precision(self, op: Op, inputs: list[Value]) -> list[Value]:
        """A constant stays f32, as sizes and scales must, until it meets narrow data or enters a product."""
        if self.precision is None:
            return inputs
        meets_narrow = any(value.dtype == self.precision for value in inputs)
        if op.cost_class == "compute":
            narrows = self._narrows_factors(inputs[:2])
        elif not self.keeps_f32:
            narrows = meets_narrow or (isinstance(op, Gather) and inputs[0].is_static and not inputs[1].is_static)
        else:
            return list(map(self.widened, inputs)) if any(value.dtype == "f32" for value in inputs) else inputs
        if not narrows:
            return inputs
        names = op.roles([x.layout for x in inputs]) if isinstance(op, Gemm) else map(op.input_name, range(len(inputs)))
        return [x if name in op.f32_inputs else self.narrowed(x) for x, name in zip(inputs, names, strict=True)]

    def _with_wide_result(
        self, problem: Problem[Op], inputs: list[Value], followed: Sequence[Value]
    ) -> tuple[list[Value], Problem[Op]]:
        """`followed` holds the first operand as it was given, unless the call asks for a dtype."""
        if isinstance(problem.op, (Elementwise, Reduce, Reorder)):  # they compute in f32, so they need no wide copy
            count = len(inputs) if isinstance(problem.op, Elementwise) else 1
            inputs = [self._widened_from.get(value, value) for value in inputs[:count]] + inputs[count:]
            return inputs, replace(problem, inputs=tuple(value.layout for value in inputs))
        if problem.output.dtype == self.precision and any(value.dtype == "f32" for value in followed):
            return inputs, replace(problem, outputs=(problem.output.replace(dtype="f32"), *problem.outputs[1:]))
        return inputs, problem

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
