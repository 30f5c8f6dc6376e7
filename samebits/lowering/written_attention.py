"""Product, scale, mask, softmax, product means `attention`, unless the model has "fma" and is not in bf16."""

import math
from typing import Any, NamedTuple

import numpy as np

from layouts.dtypes import FLOATS
from opspec.ops.elementwise import Elementwise
from opspec.ops.softmax import Softmax
from opspec.ops.transpose import Transpose
from samebits.ir.steps import Reshape, Value
from samebits.lowering.origins import either_order, operands_of, scalar_of, scaling_of
from samebits.lowering.tracer import Tracer

_MOST_STEPS = 4  # scales and masks between the first product and the softmax
_ABSORBING = -1e9  # adding a score to a fill below this leaves the fill


class Matrices(NamedTuple):
    """An operand of a product."""

    value: Value
    is_transposed: bool

    @property
    def transposed(self) -> "Matrices":
        return Matrices(self.value, not self.is_transposed)


class _Mask(NamedTuple):
    formula: str  # of the mask so far, x0, and the operands
    operands: tuple[Value, ...]


class _Scores(NamedTuple):
    q: Matrices
    k: Matrices
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()


def accumulate_mode(ops: Tracer, q: Value, k: Value, v: Value) -> str:
    """Tensor cores need one dtype for all three."""
    dtypes = {ops.precision or x.dtype if x.dtype == "f32" else x.dtype for x in (q, k, v)}
    return "hopper" if len(dtypes) == 1 and ops.accumulate_for(q, k, v) == "hopper" else "fma"


def record_product(ops: Tracer, result: Value, a: Matrices, b: Matrices) -> None:
    ops.origins[result] = _product_name(a.is_transposed, b.is_transposed), (a.value, b.value)


def as_attention(ops: Tracer, a: Matrices, b: Matrices, product: Value) -> Any:
    """What stands for the product of a and b, if one of them holds the weights of attention."""
    # Scores that are rounded to bf16's eight bits would be a model's largest error.
    if (
        (ops.accumulate == "fma" and ops.precision != "bf16")
        or product.is_static
        or min(a.value.rank, b.value.rank) < 2
    ):
        return None
    for weights, v, is_flipped in ((a, b, False), (b.transposed, a.transposed, True)):
        scores = _before_softmax(ops, _matrices(ops, weights))
        if scores is not None and (found := _scores(ops, scores, _MOST_STEPS)) is not None:
            y = _attend(ops, found, _matrices(ops, v), product.shape[:-2], product.dtype)
            return None if y is None else _matrices(ops, Matrices(y, is_flipped))
    return None


def _product_name(transpose_a: bool, transpose_b: bool) -> str:
    return "product " + "NT"[transpose_a] + "NT"[transpose_b]


def _matrices(ops: Tracer, x: Matrices) -> Value:
    """The operand as the product reads it. A transpose of a transpose is one transpose, or none."""
    value, rank = ops.as_written(x.value), x.value.rank
    if not x.is_transposed:
        return value
    step, order = ops.producers.get(value), [*range(rank - 2), rank - 1, rank - 2]
    if step and isinstance(step.op, Reshape) and step.inputs[0].shape[-2:] == value.shape[-2:]:
        before = ops.producers.get(step.inputs[0])
        if before and isinstance(before.op, Transpose):
            source = _matrices(ops, Matrices(step.inputs[0], True))
            if (merge := ops.producers.get(source)) and isinstance(merge.op, Reshape):
                source = merge.inputs[0]  # torch's exporter merges the batch axes for its transpose
            return ops.reshape(source, [value.shape[axis] for axis in order])
    if step and isinstance(step.op, Transpose) and not step.post and step.inputs[0].dtype == value.dtype:
        value, order = ops.as_written(step.inputs[0]), [step.op.order(rank)[axis] for axis in order]
    return value if order == sorted(order) else ops.transpose(value, order)  # type: ignore[no-any-return]


def _uncast(ops: Tracer, value: Value) -> Value:
    """Models take the softmax in f32, between two casts."""
    step = ops.producers.get(value := ops.as_written(value))
    is_cast = step and step.conversion and not step.post and step.inputs[0].dtype in FLOATS and value.dtype in FLOATS
    return ops.as_written(step.inputs[0]) if step and is_cast else value


def _before_softmax(ops: Tracer, weights: Value) -> Value | None:
    weights = _uncast(ops, weights)
    if guarded := operands_of(ops, weights, "select"):  # where(isnan(p), 0, p): a query that sees no key gives zeros
        condition, zero, weights = guarded
        test = ops.producers.get(condition)
        if not (test and isinstance(test.op, Elementwise) and test.op.expression == "x0 != x0"):
            return None
        if ops.as_written(test.inputs[0]) is not weights or scalar_of(ops, zero) != 0:
            return None
    step = ops.producers.get(weights)
    if step and isinstance(step.op, Softmax) and step.op.axis in (-1, weights.rank - 1) and not step.post:
        return _uncast(ops, step.inputs[0])
    return None


def _scores(ops: Tracer, value: Value, steps: int) -> _Scores | None:
    for flags in ((False, False), (False, True), (True, False), (True, True)):
        if factors := operands_of(ops, value, _product_name(*flags)):
            q, k = map(Matrices, factors, flags)
            return _Scores(q, k.transposed) if min(q.value.rank, k.value.rank) > 1 else None
    if not steps:
        return None
    if scaling := scaling_of(ops, value):
        found = _scores(ops, scaling[0], steps - 1)
        return found._replace(scale=found.scale * scaling[2]) if found and not found.masks else None
    candidates = [(scores, _Mask("x0 + x1", (mask,))) for scores, mask in either_order(ops, value, "add")]
    if selected := operands_of(ops, value, "select"):
        condition, yes, no = selected
        for scores, fill, formula in ((yes, no, "where(x1, x0, x2)"), (no, yes, "where(x1, x2, x0)")):
            if (scalar_of(ops, fill) or 0) <= _ABSORBING:
                candidates.append((scores, _Mask(formula, (condition, fill))))
    for scores, mask in candidates:
        if scores.shape[-2:] == value.shape[-2:] and (found := _scores(ops, scores, steps - 1)):
            return found._replace(masks=(*found.masks, mask))
    return None


def _unscaled(ops: Tracer, x: Matrices) -> tuple[Value, float]:
    """Exporters multiply q and k by the root of the scale."""
    value, _, factor = scaling_of(ops, x.value) or (x.value, None, 1.0)
    return _matrices(ops, x._replace(value=value)), factor


def _mask(ops: Tracer, masks: tuple[_Mask, ...]) -> Value | None:
    """All of them as one that is added."""
    total = None
    for formula, operands in masks:
        if total is None and len(operands) == 1:
            total = operands[0]
        else:
            given = [ops.value(np.float32(0)) if total is None else total, *operands]
            total = ops.elementwise(formula, *(ops.cast(x, "f32") if x.dtype in FLOATS else x for x in given))
    return total


def _attend(ops: Tracer, scores: _Scores, v: Value, batch: tuple[int, ...], dtype: str) -> Any:
    (q, q_scale), (k, k_scale) = _unscaled(ops, scores.q), _unscaled(ops, scores.k)
    scale = scores.scale * q_scale * k_scale
    if not abs(scale) <= 2.0**127 or not q.shape[-1] or not math.prod(batch[-1:]):  # the op refuses these
        return None
    outer, heads = math.prod(batch[:-1]), math.prod(batch[-1:])

    def with_four_axes(x: Value) -> Value:
        whole = x if x.shape[:-2] == batch else ops.expand(x, (*batch, *x.shape[-2:]))
        return whole if whole.rank == 4 else ops.reshape(whole, (outer, heads, *x.shape[-2:]))

    mask = _mask(ops, scores.masks)
    if mask is not None and mask.rank > 3 and len(batch) > 2:
        mask = with_four_axes(mask)
    q, k, v = (with_four_axes(x) for x in (q, k, v))
    y = ops.attention(q, k, v, mask=mask, scale=scale, accumulate=accumulate_mode(ops, q, k, v), dtype=dtype)
    return ops.reshape(y, (*batch, *y.shape[2:]))
