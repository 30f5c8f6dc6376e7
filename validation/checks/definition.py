"""Holds the blocked CPU kernel of a tuned op to the plain loops that define it, byte for byte."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from layouts.ieee import ieee_arithmetic
from opspec.op import Problem
from validation.checks.compare import difference
from validation.ops import cases_module

WORK_BUDGET = 100_000_000  # scalar steps for one case: a few tenths of a second


def defined_outputs(problem: Problem[Any], inputs: Sequence[Array]) -> list[Array] | None:
    """None for an op whose CPU kernel is its definition, and for a case past the budget."""
    definition = getattr(cases_module(problem.op.name), "DEFINITION", None)
    if definition is None or definition.work(problem) > WORK_BUDGET:
        return None
    with ieee_arithmetic(), np.errstate(all="ignore"):
        return list(definition.evaluate(problem, inputs))


def departure(problem: Problem[Any], inputs: Sequence[Array], results: Sequence[Array]) -> str | None:
    """Where the CPU kernel's results differ from the definition's."""
    for expected, result in zip(defined_outputs(problem, inputs) or (), results, strict=False):
        if fault := difference(Layout(result.shape, result.dtype), expected.reshape(-1), result.reshape(-1)):
            return f"against the definition, {fault}"
    return None
