"""The definition of what follows the sums of a convolution or a matrix product: bias, post-ops, residual and store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts.dtypes import BYTES, INTEGERS, NUMPY, Array, integer_range
from opspec import PostOp
from opspec.integer_clamps import exact_bounds
from opspec.op import Problem
from refimpl.access.memory import Runs, store, writer
from refimpl.arithmetic.post import Chain, apply_chain, chain_of
from refimpl.arithmetic.scalars import f32
from refimpl.runtime.jit import jit


def finish(problem: Problem[Any], sums: Array, bias: Array | None, residual: Array | None = None) -> Array:
    """The output's values. `sums` is i32 or f32 in the output's shape, and `bias` broadcasts to it."""
    dtype, post = problem.output.dtype, problem.post
    if bias is not None and bias.dtype == np.int32:
        sums, bias = np.asarray(sums + bias), None  # wraps
    if sums.dtype == np.int32 and bias is None and residual is None and not post and dtype in INTEGERS:
        return np.asarray(sums.clip(*integer_range(dtype)) if dtype in BYTES else sums, NUMPY[dtype])
    if bounds := exact_bounds(problem):
        return np.asarray(sums.astype(np.int64).clip(*bounds), NUMPY[dtype])
    values = sums.astype(f32) + f32(0)  # a zero sum is +0
    if bias is not None:
        values = values + bias.astype(f32)
    if residual is not None:
        position = problem.op.residual_at
        values = _after_post_ops(problem, post[:position], values) + residual.astype(f32)
        return post_ops_and_store(problem, values, position)
    return post_ops_and_store(problem, values)


def post_ops_and_store(problem: Problem[Any], values: Array, first: int = 0) -> Array:
    """Takes f32 values through the post-ops from the `first` on, and rounds them to the output's dtype."""
    return _stored(_after_post_ops(problem, problem.post[first:], values), problem.output.dtype)


def _after_post_ops(problem: Problem[Any], post: Sequence[PostOp], values: Array) -> Array:
    if not post:
        return values
    axis = problem.feature_axis or 0
    features_last = np.moveaxis(np.atleast_1d(values), axis, -1).copy()
    _apply_to_rows(chain_of(post, problem.features), features_last.reshape(-1, problem.features))
    return np.moveaxis(features_last, -1, axis).reshape(values.shape)


@jit
def _apply_to_rows(chain: Chain, rows: Array) -> None:
    for row in range(len(rows)):
        apply_chain(chain, chain.table, rows[row], rows.shape[1])


def _stored(values: Array, dtype: str) -> Array:
    result, start = np.empty(values.shape, NUMPY[dtype]), np.zeros(1, np.int64)
    store(writer(result), 0, Runs(start, start, values.size, 1, 1), values.flatten())
    return result
