"""The residual of a convolution or a matrix product, for their oracles."""

from dataclasses import replace
from typing import Any

import numpy as np

from layouts.dtypes import Array
from opspec.op import Problem
from validation.checks.oracle import ULP, Estimate, final_bounds


def with_residual(problem: Problem[Any], estimate: Estimate, residual: Array) -> Estimate:
    """Carries the estimate through the post-ops that come before the residual, and adds that."""
    position = problem.op.residual_at
    before = replace(problem, post=problem.post[:position], outputs=(problem.output.replace(dtype="f32"),))
    low, high, known = final_bounds(estimate, before)
    value = np.where(low == high, low, (low + high) / 2) + residual.astype(np.float64)
    error = np.where(low == high, 0, (high - low) / 2) + ULP * np.nan_to_num(abs(value), posinf=0)
    return Estimate(
        value, np.where(known & (np.isnan(low) | np.isfinite(error)), np.nan_to_num(error), np.inf), position
    )
