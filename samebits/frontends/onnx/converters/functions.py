"""Scalar functions, and the activations that are built on them."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from layouts import ArgumentError
from opspec import Affine, Apply
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.activations import applied, sign
from samebits.lowering.arithmetic import ADD, arithmetic, is_infinite
from samebits.lowering.powers import power
from samebits.lowering.tracer import Tracer

_POST_OPS = {
    "Tanh": "tanh",
    "Sin": "sin",
    "Cos": "cos",
    "HardSwish": "hard_swish",
    "Softplus": "softplus",
    "Mish": "mish",
}
_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}

for _name, _function in _POST_OPS.items():
    converter(_name)(partial(applied, _function))
converter("Pow")(power)
converter("Sign")(sign)


@converter("Log")
def log(ops: Tracer, x: Value) -> Any:
    return arithmetic("log(x0)", ops, x)


def _why_not_gelu(attributes: Mapping[str, Any]) -> str | None:
    return None if attributes.get("approximate", "none") in _GELUS else 'approximate must be "none" or "tanh"'


@converter("Gelu", refuses=_why_not_gelu)
def gelu(ops: Tracer, x: Value, *, approximate: str = "none") -> Any:
    return applied(_GELUS[approximate], ops, x)


@converter("Elu")
def elu(ops: Tracer, x: Value, *, alpha: float = 1.0) -> Any:
    return ops.reorder(x, post=Apply("elu", alpha))


@converter("Selu")
def selu(ops: Tracer, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    return ops.reorder(x, post=[Apply("elu", alpha), Affine(gamma, -0.0)])


@converter("Softsign")
def softsign(ops: Tracer, x: Value) -> Any:
    return arithmetic("x0 / (1 + abs(x0))", ops, x)


@converter("IsInf")
def is_inf(ops: Tracer, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return is_infinite(ops, x, bool(detect_negative), bool(detect_positive))


@converter("Mean")
def mean(ops: Tracer, first: Value, *rest: Value) -> Any:
    total = reduce(partial(arithmetic, ADD, ops), (ops.cast(x, "f32") for x in rest), ops.cast(first, "f32"))
    return ops.elementwise(f"x0 / {1 + len(rest)}", total, dtype=ops.result_dtype(first.dtype, first, *rest))


def _why_not_dropout(attributes: Mapping[str, Any]) -> str | None:
    is_training = (attributes["opset"] < 7 and not attributes.get("is_test")) or 2 in attributes["fed"]
    return "training mode is not supported; export the model in evaluation mode" if is_training else None


@converter("Dropout", refuses=_why_not_dropout)
def dropout(
    ops: Tracer,
    x: Value,
    given_ratio: Value | None = None,
    training: Value | None = None,
    *,
    opset: int,
    outputs: int,
    ratio: float = 0.5,
    seed: int = 0,
    is_test: int = 0,
) -> Any:
    """Before opset 10 the mask has the dtype of x."""
    if training is not None and np.any(ops.known(training)) and (given_ratio is None or np.any(ops.known(given_ratio))):
        raise ArgumentError("training mode is not supported; export the model in evaluation mode")
    return x if outputs < 2 else (x, ops.elementwise("1", shape=x.shape, dtype="u8" if opset >= 10 else x.dtype))
