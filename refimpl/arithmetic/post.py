"""Post-ops on an f32 tile. A chain is data, so that no kernel compiles again for a new one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts.dtypes import INTEGERS, Array, integer_range
from opspec import PostOp
from opspec.scalar_functions import SCALAR_FUNCTIONS
from refimpl.arithmetic import scalar_functions
from refimpl.arithmetic.intrinsics import address_of, call_at, fma
from refimpl.arithmetic.scalar_loops import loop_address
from refimpl.arithmetic.scalars import f32, from_bf16, from_f16, maximum, minimum, sigmoid, to_bf16, to_f16, to_integer
from refimpl.runtime.jit import jit


class Chain(NamedTuple):
    steps: Array  # one row per step: the address of its loop, and its first parameter
    table: Array  # f32 [parameter, feature]


def chain_of(post: Sequence[PostOp], features: int) -> Chain:
    steps, rows = [], list[Array]()
    for step in post:
        function, *constants = _function_of(step)
        steps.append((loop_address(function, "ff" + "f" * len(step.parameters), *constants, in_place=True), len(rows)))
        rows += step.parameters
    table = np.empty((len(rows), features), np.float32)
    for row, values in zip(table, rows, strict=True):
        row[:] = values
    return Chain(np.array(steps, np.int64).reshape(-1, 2), table)


@jit
def apply_chain(chain: Chain, parameters: Array, values: Array, count: int) -> None:
    """Runs the chain on values[:count]. Column i of the C-ordered `parameters` is the table's for value i's feature."""
    pitch = parameters.strides[0]
    for step in range(len(chain.steps)):
        own = address_of(parameters) + chain.steps[step, 1] * pitch
        addresses = address_of(values), own, own + pitch, own + 2 * pitch, own + 3 * pitch, own + 4 * pitch
        call_at(chain.steps[step, 0], (count, addresses))


def _function_of(step: PostOp) -> tuple[Any, ...]:
    """It takes a value, the step's parameters, and any constants that follow it here."""
    if step.name in SCALAR_FUNCTIONS:
        return (getattr(scalar_functions, step.name),)
    if (dtype := getattr(step, "dtype", "f32")) in INTEGERS:
        return {"quantize": quantize, "round_to": _round_to_integer}[step.name], *integer_range(dtype)
    return (_ON_FLOATS[step.name, dtype],)


@jit
def relu(x: f32) -> f32:
    return maximum(x, f32(0))


@jit
def leaky_relu(x: f32, slope: f32) -> f32:
    return x * slope if x < 0 else x


@jit
def clamp(x: f32, low: f32, high: f32) -> f32:
    return minimum(maximum(x, low), high)


@jit
def silu(x: f32) -> f32:
    return x * sigmoid(x)


@jit
def _silu_f16(x: f32) -> f32:
    return x * _round_to_f16(sigmoid(x))


@jit
def _silu_bf16(x: f32) -> f32:
    return x * _round_to_bf16(sigmoid(x))


@jit
def quantize(x: f32, scale: f32, zero_point: f32, low: int, high: int) -> f32:
    code = np.rint((x if x == x else f32(0)) / scale) + zero_point
    return min(max(code, f32(low)), f32(high))


@jit
def dequantize(x: f32, scale: f32, zero_point: f32) -> f32:
    return (x - zero_point) * scale


@jit
def fake_quantize(x: f32, in_low: f32, in_high: f32, out_low: f32, out_high: f32, steps: f32) -> f32:
    between = np.rint((x - in_low) / (in_high - in_low) * steps) / steps * (out_high - out_low) + out_low
    return out_low if x <= in_low else out_high if x > in_high else between


@jit
def _round_to_f16(x: f32) -> f32:
    return from_f16(to_f16(x))


@jit
def _round_to_bf16(x: f32) -> f32:
    return from_bf16(to_bf16(x))


@jit
def _round_to_integer(x: f32, low: int, high: int) -> f32:
    return f32(to_integer(x, low, high))


_ON_FLOATS = {
    ("affine", "f32"): fma,
    ("relu", "f32"): relu,
    ("leaky_relu", "f32"): leaky_relu,
    ("clamp", "f32"): clamp,
    ("silu", "f32"): silu,
    ("silu", "f16"): _silu_f16,
    ("silu", "bf16"): _silu_bf16,
    ("dequantize", "f32"): dequantize,
    ("fake_quantize", "f32"): fake_quantize,
    ("round_to", "f32"): f32,
    ("round_to", "f16"): _round_to_f16,
    ("round_to", "bf16"): _round_to_bf16,
}
