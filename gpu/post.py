"""Turns a post-op chain into the macros and the table that post.h reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.launch import Constant
from layouts.dtypes import BYTES, Array
from opspec import PostOp, Quantize, RoundTo
from opspec.op import Problem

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
    expression = "x"
    for number, step in enumerate(problem.post):
        if number == residual_at:
            expression += " + p.residual"
        function, parameters = _lower(step)
        arguments = [expression]
        for values in parameters:
            table, name = (shared, "shared") if values.size == 1 else (varying, "own")
            arguments.append(f"p.{name}[{len(table)}]")
            table.append(values)
        if isinstance(step, (Quantize, RoundTo)):
            arguments.append(step.dtype.upper())
        expression = f"post_{function}({', '.join(arguments)})"
    last = problem.post[-1] if problem.post else None
    if residual_at is not None and residual_at >= len(problem.post):
        expression, last = f"({expression} + p.residual)", None
    defines = {
        "POST_CHAIN(x, p)": expression,
        "POST_SHARED": len(shared),
        "POST_OWN": len(varying),
        "POST_ENDS_IN_CODES": isinstance(last, Quantize) and last.dtype == problem.output.dtype in BYTES,
    }
    if not shared and not varying:
        return PostCode(defines, None)
    rows = np.ones((-(-problem.features // TABLE_ROUNDING) * TABLE_ROUNDING, len(varying)), np.float32)
    for column, values in enumerate(varying):
        rows[: problem.features, column] = values
    return PostCode(defines, Constant(np.concatenate([*shared, rows.reshape(-1)])))


def _lower(step: PostOp) -> tuple[str, Sequence[Array]]:
    if isinstance(step, Quantize):
        scale, zero_point = step.parameters
        if np.all((scale > 2.0**-60) & (scale < 2.0**60)):  # no step of the short division can overflow or underflow
            return "quantize_by_reciprocal", (scale, np.float32(1) / scale, zero_point)
    return step.name, step.parameters
