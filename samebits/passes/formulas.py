"""Writes steps out in the language of elementwise expressions: each as the value of its output at a given index.

Every store that stood between two steps stays, as a conversion to its dtype, so the bits do not change.
"""

import ast
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from layouts import ArgumentError, Tensor
from layouts.dtypes import Array
from opspec.expression import MAX_STEPS, statements_of
from opspec.ops.concat import Concat
from opspec.ops.gather import Gather, as_elementwise
from opspec.scalar_functions import SCALAR_FUNCTIONS
from opspec.selection import Selecting
from samebits.ir.steps import Constant, Part, Reshape, Step, Value

Index = Sequence[str]

# {0} is the value, and the rest are parameters. A product with 1.0 turns a stored value back into a computed one.
POST_FORMULAS = {
    "affine": "fma({0}, {1}, {2})",
    "relu": "max({0}, 0.0)",
    "leaky_relu": "where({0} < 0.0, {0} * {1}, {0})",
    "clamp": "min(max({0}, {1}), {2})",
    "silu": "{0} * {dtype}(sigmoid({0}))",
    "dequantize": "({0} - {2}) * {1}",
    "round_to": "{dtype}({0}) * 1.0",
    **{name: name + ("({0})" if each.arity == 1 else "({0}, {1})") for name, each in SCALAR_FUNCTIONS.items()},
}


class Composer:
    """The outputs of the `inlined` steps are computed on the spot. Any other value becomes one of the `operands`."""

    def __init__(self, inlined: Mapping[Value, Step], shape: tuple[int, ...]) -> None:
        self.operands: list[Value] = []
        self._inlined, self._shape = inlined, shape
        self._own = [f"i{axis}" for axis in range(len(shape))]
        self._names: dict[str, str] = {}
        self._values: dict[tuple[Value, tuple[str, ...]], str] = {}

    def expression(self, root: Step) -> str:
        """What enters the root's post-ops and its store."""
        result = self._computed(root, self._own)
        return "; ".join([*(f"{name} = {text}" for text, name in self._names.items()), result])

    def _let(self, text: str) -> str:
        if len(self._names) > MAX_STEPS:
            raise ArgumentError("the expression is too long")
        return text if text.isalnum() else self._names.setdefault(text, f"t{len(self._names)}")

    def _at(self, value: Value, index: Index) -> str:
        key = (value, tuple(index))
        if key not in self._values:
            step = self._inlined.get(value)
            self._values[key] = self._operand(value, index) if step is None else self._stored(step, index)
        return self._values[key]

    def _operand(self, value: Value, index: Index) -> str:
        if value not in self.operands:
            self.operands.append(value)
        name = f"x{self.operands.index(value)}"
        places = zip(index[::-1], value.shape[::-1], self._own[::-1], self._shape[::-1], strict=False)
        is_broadcast = value.rank <= len(self._shape) and all(n == 1 or (i, n) == (own, m) for i, n, own, m in places)
        return name if is_broadcast or not index else self._let(f"{name}[{', '.join(index)}]")

    def _stored(self, step: Step, index: Index) -> str:
        result = self._computed(step, index)
        if step.is_view:
            return result
        result = self._let(f"{result} * 1.0") if step.post else result
        for post in step.post:
            parameters = [self._parameter(values, index) for values in post.parameters]
            result = self._let(POST_FORMULAS[post.name].format(result, *parameters, dtype=getattr(post, "dtype", "")))
        return self._let(f"{step.output.dtype}({result})")

    def _parameter(self, values: Array, index: Index) -> str:
        if values.size == 1:
            return repr(float(values[0]))
        feature = min(1, len(index) - 1)
        constant = Constant(Tensor.from_array(np.reshape(values, [-1, *[1] * (len(index) - feature - 1)])))
        return self._operand(Value(constant.tensor.layout, constant), index[feature:])

    def _computed(self, step: Step, index: Index) -> str:
        op, x = step.op, step.inputs[0] if step.inputs else step.output
        if isinstance(op, Part):
            return self._at(x, [self._let(f"{i} + {op.start}") if a == op.axis else i for a, i in enumerate(index)])
        if isinstance(op, Reshape):
            return self._at(x, list(self._reshaped(index, step.output.shape, x.shape)))
        if isinstance(op, Selecting):
            return self._at(x, self._selected(op, x, index))
        if isinstance(op, Concat):
            return self._joined(step.inputs, index)
        if step.conversion is not None:
            wraps = step.conversion == "wrap" and step.output.dtype != "i64"
            return self._let(f"wrap_{step.output.dtype}({self._at(x, index)})") if wraps else self._at(x, index)
        text = (as_elementwise(step.problem()).op if isinstance(op, Gather) else op).expression
        return self._substituted(text, step.inputs, index)

    def _selected(self, op: Selecting, x: Value, index: Index) -> Index:
        selection = op.selection(x.layout)
        source = [str(first) for first in selection.first]
        for number, (axis, step) in enumerate(selection.moves):
            if axis is not None:
                moved = (
                    index[number] if (source[axis], step) == ("0", 1) else f"{index[number]} * {step} + {source[axis]}"
                )
                source[axis] = self._let(f"({moved}) % {x.shape[axis]}" if selection.wraps(x.layout, number) else moved)
        return source

    def _reshaped(self, index: Index, shape: Sequence[int], source: Sequence[int]) -> Iterator[str]:
        """Each axis of the source is a digit of the flat index, to which only some axes of the result contribute."""
        for axis, size in enumerate(source):
            unit = math.prod(source[axis + 1 :])
            terms = [(i, n, math.prod(shape[a + 1 :])) for a, (i, n) in enumerate(zip(index, shape, strict=True))]
            terms = [(i, n, s) for i, n, s in terms if n > 1 and s % (unit * size) and unit % (n * s)]
            if size == 1 or [term[1:] for term in terms] == [(size, unit)]:
                yield terms[0][0] if size > 1 else "0"
            else:
                yield self._let(f"({' + '.join(f'{i} * {s}' for i, _, s in terms)}) // {unit} % {size}")

    def _joined(self, parts: Sequence[Value], index: Index) -> str:
        """Along the last axis. Each part is computed everywhere, which is safe because subscripts are clamped."""
        result, parts = "", [part for part in parts if part.layout.count]
        for part, start in zip(parts, itertools.accumulate((p.shape[-1] for p in parts), initial=0), strict=False):
            own = self._at(part, [*index[:-1], self._let(f"{index[-1]} - {start}")])
            result = self._let(f"where({index[-1]} < {start}, {result}, {own})") if result else own
        return result

    def _substituted(self, text: str, inputs: Sequence[Value], index: Index) -> str:
        names = {f"i{axis}": i for axis, i in enumerate(index)}

        def written(node: ast.expr) -> str:
            if isinstance(node, ast.Subscript):
                x = inputs[int(ast.unparse(node.value)[1:])]
                given = map(written, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
                return self._at(x, [self._in_range(x, axis, i) for axis, i in enumerate(given)])
            if isinstance(node, ast.Name) and node.id not in names and node.id[1:].isdigit() and node.id[0] == "x":
                x = inputs[int(node.id[1:])]
                return self._at(
                    x, ["0" if n == 1 else i for n, i in zip(x.shape, index[len(index) - x.rank :], strict=True)]
                )
            if isinstance(node, ast.Name):
                return names.get(node.id, node.id)
            for field, child in ast.iter_fields(node):
                if field in ("left", "right", "operand"):
                    setattr(node, field, ast.Name(written(child)))
                elif field in ("args", "comparators"):
                    setattr(node, field, [ast.Name(written(each)) for each in child])
            return self._let(ast.unparse(node))

        for statement in statements_of(text):
            assert isinstance(statement, (ast.Assign, ast.Expr))
            result = written(statement.value)
            names.update((ast.unparse(target), result) for target in getattr(statement, "targets", ()))
        return result

    def _in_range(self, x: Value, axis: int, index: str) -> str:
        """What a subscript does to an index by itself, and an inlined step does not."""
        size = x.shape[axis]
        if x not in self._inlined or (index in self._own and self._shape[self._own.index(index)] <= size):
            return index
        return self._let(f"min(max(where({index} < 0, {index} + {size}, {index}), 0), {size - 1})")
