"""Holds the reference to giving a part of an output the same bits in a call of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import refimpl
from layouts import Layout, Tensor
from layouts.dtypes import Array
from opspec.op import Op, Problem, describe
from validation.checks.compare import difference
from validation.ops import cases_module


class Part(NamedTuple):
    label: str
    op: Op
    inputs: Sequence[Array]
    place: Any  # in the whole output


def variance(problem: Problem[Any], inputs: Sequence[Array], results: Sequence[Array]) -> str | None:
    """Where a part differs. The variants follow, since each gives the reference's bits at every shape."""
    parts = getattr(cases_module(problem.op.name), "parts", None)
    for part in parts(problem, inputs) if parts else ():
        tensors = [Tensor.from_array(each) for each in part.inputs]
        alone = describe(part.op, [each.layout for each in tensors], dtype=problem.output.dtype, post=problem.post)
        result, expected = Tensor.allocate(alone.output), np.ascontiguousarray(results[0][part.place])
        refimpl.backend.plan(alone).run(tensors, [result])
        if fault := difference(Layout(expected.shape, expected.dtype), expected.reshape(-1), result.buffer):
            return f"with {part.label} alone, {fault}"
    return None
