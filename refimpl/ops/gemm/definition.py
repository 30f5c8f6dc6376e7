"""The definition of matmul and grouped GEMM, as plain loops. `matmul.py` computes the same bits faster."""

from collections.abc import Callable, Sequence

import numpy as np

from layouts.dtypes import BYTES, FLOATS, NUMPY, Array
from opspec.compressed import byte_type, codes_per_byte
from opspec.op import Problem
from opspec.ops.matmul import INT8_RUN, Gemm, Matmul
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.sums import STEP, Rule, add_step, in_whole_steps
from refimpl.ops.epilogue import finish
from refimpl.runtime.jit import jit

Sums = Callable[[Problem[Gemm], Array, Array, Array | None, Array | None], Array]  # as `_sums`


def evaluate(problem: Problem[Gemm], inputs: Sequence[Array], sums_of: Sums | None = None) -> list[Array]:
    """Takes and gives logical values."""
    op, sums_of = problem.op, sums_of or _sums
    given = dict(zip(op.roles(problem.inputs), inputs, strict=True))
    return [_matmul(problem, op, given, sums_of) if isinstance(op, Matmul) else _grouped_gemm(problem, given, sums_of)]


def work(problem: Problem[Gemm]) -> int:
    """About how many products `evaluate` takes, and how many elements it converts."""
    _, _, depth = problem.op.sizes(problem.op.roles(problem.inputs))
    return problem.output.count * (depth + STEP) + sum(layout.count for layout in problem.inputs)


def _matmul(problem: Problem[Gemm], op: Matmul, given: dict[str, Array], sums_of: Sums) -> Array:
    a, b = given["a"], given["weights"]
    a = a[None] if a.ndim == 1 else a.swapaxes(-1, -2) if op.transpose_a else a
    b = b[None] if b.ndim == 1 else b if op.transpose_b else b.swapaxes(-1, -2)
    sums = sums_of(problem, a, b, given.get("scales"), given.get("zero_points"))
    return finish(problem, sums.reshape(problem.output.shape), given.get("bias"), given.get("residual"))


def _grouped_gemm(problem: Problem[Gemm], given: dict[str, Array], sums_of: Sums) -> Array:
    a, y, start = given["a"], np.zeros(problem.output.shape, NUMPY[problem.output.dtype]), 0
    for expert, offset in enumerate(given["offsets"].tolist()):
        end = min(max(start, offset), len(a))
        if end > start:
            own = {role: given[role][expert] for role in given.keys() - {"a", "offsets"}}
            sums = sums_of(problem, a[start:end], own["weights"], own.get("scales"), own.get("zero_points"))
            y[start:end] = finish(problem, sums, own.get("bias"))
        start = end
    return y


def _sums(problem: Problem[Gemm], a: Array, weights: Array, scales: Array | None, zero_points: Array | None) -> Array:
    """a [..., M, K] times weights [..., N, K]: i32 if the sums are exact, else f32."""
    op, dtype = problem.op, problem.inputs[0].dtype
    groups = 1 if scales is None else scales.shape[-1]
    a = _in_groups(a.astype(f32), groups) - f32(op.zero_point)
    if op.code_type and codes_per_byte(op.code_type) == 2:
        pairs = np.stack([_low_nibble(weights, op.code_type), _low_nibble(weights >> 4, op.code_type)], -1)
        weights = pairs.reshape(*weights.shape[:-1], -1)
        zero_points = None if zero_points is None else _low_nibble(zero_points, op.code_type)
    zeros = np.array(op.weight_zero_point)[:, None] if zero_points is None else zero_points
    weights = _in_groups(weights.astype(f32), groups) - zeros.astype(f32)[..., None]

    if scales is not None and dtype in FLOATS and op.accumulate == "int8":
        return _int8_sums(_in_runs(a), _in_runs(weights), scales.astype(f32))
    rule = Rule.of(dtype, op.accumulate)
    if scales is None:
        return _dots(rule, a[..., 0, :], weights[..., 0, :]).astype(np.int32 if dtype in BYTES else f32)
    if dtype in FLOATS:  # the weights are rounded to the dtype of a, and the groups make one chain
        weights = (weights * scales.astype(f32)[..., None]).astype(NUMPY[dtype]).astype(f32)
        return _dots(rule, *(values.reshape(*values.shape[:-2], -1) for values in (a, weights))).astype(f32)
    exact = np.stack([_dots(rule, a[..., group, :], weights[..., group, :]) for group in range(groups)], -1)
    return _scaled_totals(exact, scales[..., None, :, :])


def _int8_sums(a: Array, steps: Array, weight_scales: Array) -> Array:
    """a [..., M, runs, 32] times steps [..., N, runs, 32], whose scales are [..., N, groups]."""
    largest = abs(a).max(-1, keepdims=True)
    scales = np.where(np.isfinite(largest), largest / f32(127), f32(np.nan))
    codes = np.where(scales > 0, np.rint(a / scales).clip(-127, 127), 0)
    exact = np.einsum("...mrk,...nrk->...mnr", codes.astype(np.int32), steps.astype(np.int32))
    by_run = np.repeat(weight_scales, a.shape[-2] // weight_scales.shape[-1], -1)
    return _scaled_totals(exact, scales[..., None, :, 0] * by_run[..., None, :, :])


def _scaled_totals(exact: Array, scales: Array) -> Array:
    totals, scales = np.empty(exact.shape[:-1], f32), np.broadcast_to(scales, exact.shape)
    exact, scales = (np.array(values, f32, order="C").reshape(-1, exact.shape[-1]) for values in (exact, scales))
    _add_scaled_groups(exact, scales, totals.reshape(-1))
    return totals


def _in_runs(groups: Array) -> Array:
    values = groups.reshape(*groups.shape[:-2], -1)
    values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % INT8_RUN)])
    return _in_groups(values, values.shape[-1] // INT8_RUN)


def _in_groups(values: Array, groups: int) -> Array:
    return values.reshape(*values.shape[:-1], groups, values.shape[-1] // groups)


def _low_nibble(values: Array, code_type: str) -> Array:
    return (values << 4).view(NUMPY[byte_type(code_type)]) >> 4


def _dots(rule: Rule, a: Array, weights: Array) -> Array:
    batch = np.broadcast_shapes(a.shape[:-2], weights.shape[:-2])
    a, weights = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in map(in_whole_steps, (a, weights)))
    sums = np.empty((*batch, a.shape[-2], weights.shape[-2]))
    for index in np.ndindex(batch):
        _multiply(rule, a[index].copy(), weights[index].copy(), sums[index])
    return sums


@jit
def _multiply(rule: Rule, a: Array, weights: Array, sums: Array) -> None:
    for m, n in np.ndindex(sums.shape):
        c = 0.0
        for k in range(0, a.shape[1], STEP):
            c = add_step(rule, c, a[m, k : k + STEP], weights[n, k : k + STEP])
        sums[m, n] = c


@jit
def _add_scaled_groups(sums: Array, scales: Array, totals: Array) -> None:
    for output in range(len(totals)):
        c = f32(0)
        for group in range(sums.shape[1]):
            c = fma(sums[output, group], scales[output, group], c)
        totals[output] = c
