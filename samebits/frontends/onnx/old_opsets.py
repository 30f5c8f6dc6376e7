"""What old opsets say differently, put into today's terms before a converter sees the node."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from layouts import ArgumentError
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

_NUMPY_BROADCASTING = 7  # the first opset that has it
_BINARY = ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Greater", "Less")
_LARGEST_F32 = float(np.finfo(np.float32).max)


def current_attributes(op_type: str, opset: int, given: Mapping[str, Any]) -> dict[str, Any]:
    attributes = dict(given)
    if opset < 6:
        attributes.pop("consumed_inputs", None)  # a hint about memory
    if opset < _NUMPY_BROADCASTING and op_type in (*_BINARY, "Gemm"):
        attributes.pop("broadcast", None)
        attributes.pop("axis", None)
    match op_type:
        case "BatchNormalization" if opset < 7:
            attributes["training_mode"] = not attributes.pop("is_test", 1)
        case "Cast" if opset < 6 and isinstance(attributes.get("to"), str):
            attributes["to"] = TensorProto.DataType.Value(attributes["to"])
        case "Clip" if 6 <= opset < 11:
            attributes = {"min": -_LARGEST_F32, "max": _LARGEST_F32} | attributes
        case "Concat" if opset < 4:
            attributes.setdefault("axis", 1)
        case "Upsample" if opset < 7 and {"height_scale", "width_scale"} <= attributes.keys():
            attributes["scales"] = [1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale")]
            if attributes.get("mode") == "bilinear":
                attributes["mode"] = "linear"
    return attributes


def with_broadcasting(
    op_type: str, opset: int, given: Mapping[str, Any], lower: Callable[..., Any]
) -> Callable[..., Any]:
    """Before opset 7 the second operand could start at any axis of the first, and PRelu's slopes were per channel."""
    if opset < _NUMPY_BROADCASTING and op_type in _BINARY and given.get("broadcast") and "axis" in given:
        return partial(_from_axis, given["axis"], lower)
    return partial(_per_channel, lower) if opset < _NUMPY_BROADCASTING and op_type == "PRelu" else lower


def _from_axis(axis: int, lower: Callable[..., Any], ops: Tracer, a: Value, b: Value) -> Any:
    if b.layout.count == 1:
        return lower(ops, a, b)
    after = a.rank - (axis + a.rank if axis < 0 else axis) - b.rank
    if not 0 <= after <= a.rank - b.rank:
        raise ArgumentError(f"the second operand does not fit into the first from axis {axis}")
    return lower(ops, a, ops.reshape(b, [*b.shape, *[1] * after]))


def _per_channel(lower: Callable[..., Any], ops: Tracer, x: Value, slope: Value) -> Any:
    return _from_axis(1, lower, ops, x, slope) if slope.rank == 1 and x.rank > 1 else lower(ops, x, slope)
