"""Post-ops on an f32 tile. A chain is data, so that no kernel compiles again for a new one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from layouts.dtypes import DTYPES, FLOATS, INTEGERS, Array, integer_range
from opspec import PostOp
from opspec.scalar_functions import SCALAR_FUNCTIONS
from refimpl.arithmetic.intrinsics import call_at, fma
from refimpl.arithmetic.scalar_loops import loop_address
from refimpl.arithmetic.scalars import f32, from_bf16, from_f16, maximum, minimum, sigmoid, to_bf16, to_f16, to_integer
from refimpl.runtime.jit import entry_point, jit

_NAMES = ("affine", "relu", "leaky_relu", "clamp", "scalar", "silu", "quantize", "dequantize", "fake_quantize")
AFFINE, RELU, LEAKY_RELU, CLAMP, SCALAR, SILU, QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE, ROUND_TO = range(10)
F32, F16, BF16 = (DTYPES.index(name) for name in FLOATS)


class Chain(NamedTuple):
    steps: Array  # one row per step: kind, first parameter, dtype, its least and greatest integer, loop address
    table: Array  # f32 [parameter, feature]
    function: int


def chain_of(post: Sequence[PostOp], features: int) -> Chain:
    steps, rows = [], list[Array]()
    for step in post:
        dtype = getattr(step, "dtype", "f32")
        limits = integer_range(dtype) if dtype in INTEGERS else (0, 0)
        name, loop = ("scalar", loop_address(step.name)) if step.name in SCALAR_FUNCTIONS else (step.name, 0)
        steps.append(((*_NAMES, "round_to").index(name), len(rows), DTYPES.index(dtype), *limits, loop))
        rows += step.parameters
    table = np.empty((len(rows), features), np.float32)
    for row, values in zip(table, rows, strict=True):
        row[:] = values
    argument_types = types.int64[:, ::1], types.float32[:, ::1], types.float32[::1], types.int64
    function = entry_point(_apply, *argument_types) if post else 0
    return Chain(np.array(steps, np.int64).reshape(-1, 6), table, function)


@jit
def apply_chain(chain: Chain, parameters: Array, values: Array, count: int) -> None:
    """Runs the chain on values[:count]. Column i of the C-ordered `parameters` is the table's for value i's feature."""
    if len(chain.steps):
        call_at(chain.function, (chain.steps, parameters, values, np.int64(count)))


@jit
def _apply(steps: Array, parameters: Array, values: Array, count: int) -> None:
    for step in range(len(steps)):
        kind, first, dtype, low, high = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3], steps[step, 4]
        own = parameters[first:]
        if kind == AFFINE:
            for i in range(count):
                values[i] = fma(values[i], own[0, i], own[1, i])
        elif kind == RELU:
            for i in range(count):
                values[i] = maximum(values[i], f32(0))
        elif kind == LEAKY_RELU:
            for i in range(count):
                scaled = values[i] * own[0, i]
                values[i] = scaled if values[i] < 0 else values[i]
        elif kind == CLAMP:
            for i in range(count):
                values[i] = minimum(maximum(values[i], own[0, i]), own[1, i])
        elif kind == SCALAR:
            call_at(steps[step, 5], (values, own[0] if len(own) else values, count))
        elif kind == SILU and dtype == F16:
            for i in range(count):
                values[i] = values[i] * from_f16(to_f16(sigmoid(values[i])))
        elif kind == SILU and dtype == BF16:
            for i in range(count):
                values[i] = values[i] * from_bf16(to_bf16(sigmoid(values[i])))
        elif kind == SILU:
            for i in range(count):
                values[i] = values[i] * sigmoid(values[i])
        elif kind == QUANTIZE:
            for i in range(count):
                values[i] = quantize(values[i], own[0, i], own[1, i], f32(low), f32(high))
        elif kind == DEQUANTIZE:
            for i in range(count):
                values[i] = (values[i] - own[1, i]) * own[0, i]
        elif kind == FAKE_QUANTIZE:
            for i in range(count):
                values[i] = fake_quantize(values[i], own[0, i], own[1, i], own[2, i], own[3, i], own[4, i])
        else:
            _round_to(values, count, dtype, low, high)


@jit
def quantize(x: f32, scale: f32, zero_point: f32, low: f32, high: f32) -> f32:
    code = np.rint((x if x == x else f32(0)) / scale) + zero_point
    return min(max(code, low), high)


@jit
def fake_quantize(x: f32, in_low: f32, in_high: f32, out_low: f32, out_high: f32, steps: f32) -> f32:
    between = np.rint((x - in_low) / (in_high - in_low) * steps) / steps * (out_high - out_low) + out_low
    return out_low if x <= in_low else out_high if x > in_high else between


@jit
def _round_to(values: Array, count: int, dtype: int, low: int, high: int) -> None:
    if dtype == F16:
        for i in range(count):
            values[i] = from_f16(to_f16(values[i]))
    elif dtype == BF16:
        for i in range(count):
            values[i] = from_bf16(to_bf16(values[i]))
    elif dtype != F32:
        for i in range(count):
            values[i] = f32(to_integer(values[i], low, high))
