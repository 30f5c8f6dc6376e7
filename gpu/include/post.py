"""Turns a post-op chain into the macros and the table that post.h reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.runtime.launch import Constant
from layouts.dtypes import Array
from opspec import LeakyRelu, PostOp, Quantize, RoundTo, Silu
from opspec.op import Problem
from opspec.scalar_functions import SCALAR_FUNCTIONS

TABLE_ROUNDING = 256  # rows; a kernel may load the parameters of features in the rest of its last tile


class PostCode(NamedTuple):
    defines: dict[str, Any]
    table: Constant | None


def post_code(problem: Problem[Any], residual_at: int | None = None) -> PostCode:
    """The kinds of step, and which parameters are per feature, are compiled in. Their values are not.

    With `residual_at`, `Post.residual` is added after that many steps.
    """
    shared: list[Array] = []
    varying: list[Array] = []
    expression, function = "x", ""
    ends_in_residual = residual_at is not None and residual_at >= len(problem.post)
    for number, step in enumerate(problem.post):
        if number == residual_at:
            expression += " + p.residual"
        is_last = number + 1 == len(problem.post) and not ends_in_residual
        function, parameters = _lower(step, problem.output.dtype if is_last else None)
        arguments = [expression]
        for values in parameters:
            table, name = (shared, "shared") if values.size == 1 else (varying, "own")
            arguments.append(f"p.{name}[{len(table)}]")
            table.append(values)
        if isinstance(step, (Quantize, RoundTo, Silu)):
            arguments.append(step.dtype.upper())
        expression = f"{'float' if function in SCALAR_FUNCTIONS else 'post'}_{function}({', '.join(arguments)})"
    if ends_in_residual:
        expression = f"({expression} + p.residual)"
    defines = {
        "POST_CHAIN(x, p)": expression,
        "POST_SHARED": len(shared),
        "POST_OWN": len(varying),
        "POST_ENDS_IN_CODES": function == "quantize_to_bits",
    }
    if not shared and not varying:
        return PostCode(defines, None)
    rows = np.ones((-(-problem.features // TABLE_ROUNDING) * TABLE_ROUNDING, len(varying)), np.float32)
    for column, values in enumerate(varying):
        rows[: problem.features, column] = values
    return PostCode(defines, Constant(np.concatenate([*shared, rows.reshape(-1)])))


def _lower(step: PostOp, stored_as: str | None) -> tuple[str, Sequence[Array]]:
    """The cheapest function that gives the step's bits. `stored_as` is the output's dtype, for the last step."""
    if isinstance(step, Quantize):
        scale, zero_point = step.parameters
        if np.all((scale > 2.0**-60) & (scale < 2.0**60)):  # no step of the short division can overflow or underflow
            function = "quantize_to_bits" if step.dtype == stored_as else "quantize_by_reciprocal"
            return function, (scale, np.float32(1) / scale, zero_point)
    if isinstance(step, LeakyRelu) and np.all((step.parameters[0] > 0) & (step.parameters[0] <= 1)):
        return "gentle_relu", step.parameters
    return step.name, step.parameters
