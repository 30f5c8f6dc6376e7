"""Matmul and grouped GEMM: what their cases and oracles share.

With u = 2^-23, a float sum of K products is claimed to lie within (K + 16) u of the sum of their magnitudes, where that
sum is far from overflow. The hopper rule aligns a subnormal factor as the least normal number, so it counts as that.
Integer sums are exact. With "int8", each activation may also be off by 1/254 of the largest in its run.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts import Layout
from layouts.dtypes import BYTES, FLOATS, NUMPY, Array, integer_range
from opspec.compressed import CODE_RANGES, byte_type, codes_per_byte
from opspec.op import Problem
from opspec.ops.matmul import INT8_RUN, Gemm
from validation.cases import draw
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import ULP, Estimate, factor_sizes, stored_as
from validation.ops._epilogue import with_residual


class Form(NamedTuple):
    """What kernels compile in."""

    a: str
    weights: str  # a dtype, or the code type where there is a `group`
    y: str
    accumulate: str = "fma"
    post: Sequence[str] = ()
    group: int | None = None  # groups are an odd multiple of this long; 0 gives each row one
    has_zero_points: bool = False
    bias: str | None = None  # by default the usual one, which shares its programs with no bias at all
    residual: str | None = None
    residual_at: int | None = None
    scales: str | None = None  # by default as the activations, or f32

    @property
    def bias_type(self) -> str:
        return self.bias or (self.a if self.a in FLOATS else "i32" if self.group is None else "f32")


def draw_sizes(dice: Dice, form: Form, matrices: int, rows: int) -> tuple[int, int]:
    """N and K, the less the more rows there are. Emulated tensor cores work on whole tiles, and are slow."""
    columns = draw.size(dice, 300 if matrices * max(rows, 32) < 300 else 70, (4, 32, 128, 256))
    most = 560 if matrices * max(rows, 32) * max(columns, 128) < 12_000 else 140
    if form.accumulate == "int8" and columns * matrices * rows < 2000 and dice.chance(0.5):
        most = 2300  # several rounds of the streamed kernel
    if form.group:
        size = (
            form.group * dice.choice((1, 1, 3))
            if dice.chance(0.93) or form.accumulate == "int8"
            else dice.choice((2, 6, 8))
        )
        return columns, size * dice.integer(2, max(2, most // size))
    depth = draw.size(dice, most, (16, 64, 128, 256))
    return columns, depth if form.group is None else depth + -depth % dice.choice((64, 64, 2))


def draw_parameters(dice: Dice, form: Form, columns: int) -> dict[str, Any]:
    parameters: dict[str, Any] = {"accumulate": form.accumulate}
    is_exact = form.a in BYTES or form.accumulate == "int8"
    if form.a in BYTES and dice.chance(0.6):
        parameters["zero_point"] = dice.integer(*integer_range(form.a))
    if form.weights not in FLOATS and not form.has_zero_points and is_exact and dice.chance(0.4):
        count, (low, high) = dice.choice((1, columns)), CODE_RANGES[form.weights]
        zeros = np.random.RandomState(dice.seed()).randint(low, high + 1, count)
        parameters["weight_zero_point"] = zeros.tolist()
    if form.group is not None:
        parameters |= {"code_type": form.weights, "has_zero_points": form.has_zero_points}
    return parameters


def weight_parts(dice: Dice, form: Form, shape: tuple[int, ...]) -> list[tuple[tuple[int, ...], str]]:
    """The shapes and dtypes of the weights, their scales and their zero points."""
    if form.group is None:
        return [(shape, form.weights)]
    *rows, depth = shape
    sizes = [size for size in (form.group, 3 * form.group) if size and depth % size == 0 and size < depth]
    groups = (*rows, depth // (dice.choice(sizes or [2]) if form.group else depth))
    pairs = codes_per_byte(form.weights)
    codes = ((*rows, depth // pairs), "u8" if pairs == 2 else form.weights)
    scales = (groups, form.scales or (form.a if form.a in FLOATS else "f32"))
    return [codes, scales] + [(groups, byte_type(form.weights))] * form.has_zero_points


def draw_layout(dice: Dice, shape: tuple[int, ...], dtype: str) -> Layout:
    return draw.layout(dice, shape, dtype) if dice.chance(0.3) else Layout(shape, dtype)


def draw_values(dice: Dice, layouts: Sequence[Layout]) -> list[Data]:
    """Mostly ordinary floats: one NaN would hide the rest of a sum."""
    wild = dice.chance(0.4)
    return [
        draw.data(dice) if wild and dice.chance(0.6) else Data("normal" if x.dtype in FLOATS else "bits", dice.seed())
        for x in layouts
    ]


def named(problem: Problem[Gemm], inputs: Sequence[Array]) -> dict[str, Array]:
    return dict(zip(problem.op.roles(problem.inputs), inputs, strict=True))


def estimate(
    problem: Problem[Gemm], given: dict[str, Array], multiply: Callable[[Array, Array], Array], bias: Array | None
) -> Estimate | Array:
    """`given` has its weights as [..., N, K]. `multiply` takes float64 activations and such weights."""
    op, a = problem.op, given["a"].astype(np.float64) - problem.op.zero_point
    weights = _weights(op, given, problem.inputs[0].dtype)
    value = multiply(a, weights)
    size = multiply(*(factor_sizes(x, problem.inputs[0].dtype, op.accumulate) for x in (a, weights)))
    if problem.inputs[0].dtype in BYTES and not op.code_type:
        if bias is not None and bias.dtype == np.int32:
            value, bias = (value.astype(np.int64) + bias).astype(np.int32), None
        y = problem.output.dtype
        if bias is None and not problem.post and "residual" not in given and y not in FLOATS:
            return np.asarray(value.astype(np.int64).clip(*integer_range(y)).astype(NUMPY[y]))
        value, error = stored_as(np.asarray(value, np.float64), "f32"), np.zeros(np.shape(value))
    elif op.accumulate == "int8" and problem.inputs[0].dtype in FLOATS:
        error = _int8_error(a, -2 if getattr(op, "transpose_a", False) and a.ndim > 1 else -1, weights, given, multiply)
    else:
        steps = weights.shape[-1] + 16
        error = np.where(size < 2.0**120, steps * (ULP * size + 2.0**-149), np.inf)
    if bias is not None:
        value = value + bias.astype(np.float64)
    claim = Estimate(value, np.where(np.isfinite(value), error + ULP * abs(value), error))
    return with_residual(problem, claim, given["residual"]) if "residual" in given else claim


def _int8_error(
    a: Array, axis: int, weights: Array, given: dict[str, Array], multiply: Callable[[Array, Array], Array]
) -> Array:
    """An activation is off by half a step of its run. The scales' product may underflow, or overflow on its own."""
    depth, scales = a.shape[axis], abs(given["scales"].astype(np.float64))
    largest = np.maximum.reduceat(abs(a), range(0, depth, INT8_RUN), axis).take(np.arange(depth) // INT8_RUN, axis)
    size = multiply(largest, abs(weights) + np.repeat(scales, depth // scales.shape[-1], -1))
    rounding = multiply(largest / 254 + 2.0**-142, abs(weights))
    return np.where(size < 2.0**120, rounding + (depth + 16) * (ULP * size + 2.0**-134), np.inf)


def _weights(op: Gemm, given: dict[str, Array], a_type: str) -> Array:
    codes = given["weights"]
    if codes.dtype.kind not in "iu":
        return codes.astype(np.float64)
    zeros = given.get("zero_points", np.array(op.weight_zero_point)[:, None]).astype(np.int64)
    if op.code_type in ("u4", "i4"):
        codes = np.stack([codes % 16, codes // 16], -1).reshape(*codes.shape[:-1], -1).astype(np.int64)
        low = CODE_RANGES[op.code_type][0]
        codes, zeros = (codes - low) % 16 + low, (zeros - low) % 16 + low
    if not op.code_type:
        return (codes - zeros).astype(np.float64)
    scales, zeros = (np.repeat(x, codes.shape[-1] // x.shape[-1], -1) for x in (given["scales"], zeros))
    weights = (codes - zeros) * scales.astype(np.float64)
    return stored_as(weights, a_type) if a_type in FLOATS and op.accumulate != "int8" else weights
