"""Turns a post-op chain into the macros and the table that post.h reads."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.include.post_shortcuts import bound_after, bound_of_residual, has_short_division, tabled_steps
from gpu.runtime.launch import Constant
from layouts.dtypes import Array, integer_range
from opspec import Dequantize, FakeQuantize, LeakyRelu, PostOp, Quantize, RoundTo, Silu
from opspec.op import Problem
from opspec.scalar_functions import SCALAR_FUNCTIONS

TABLE_ROUNDING = 256  # rows; a kernel may load the parameters of features in the rest of its last tile


class PostCode(NamedTuple):
    defines: dict[str, Any]
    table: Constant | None


def post_code(
    problem: Problem[Any],
    residual_at: int | None = None,
    decoding: Dequantize | None = None,
    bound: float = math.inf,
    has_table: bool = False,
) -> PostCode:
    """The kinds of step, and which parameters are per feature, are compiled in. Their values are not.

    With `residual_at`, `Post.residual` is added after that many steps, once it has been through `decoding`.
    `bound` is the greatest magnitude that enters the chain, and `has_table` says that the kernel sets `Post.table`.
    """
    shared: list[Array] = [*decoding.parameters] if decoding else []
    addend = "post_dequantize(p.residual, p.shared[0], p.shared[1])" if decoding else "p.residual"
    varying: list[Array] = []
    expression, function, lookup, defines = "x", "", "", dict[str, Any]()
    ends_in_residual = residual_at is not None and residual_at >= len(problem.post)
    tabled = tabled_steps(problem.post, residual_at) if has_table else range(0)
    levels = {
        number: parameters
        for number, pair in enumerate(itertools.pairwise(problem.post), 1)
        if number not in (residual_at, tabled.stop) and (parameters := _as_level(*pair))
    }
    for number, step in enumerate(problem.post):
        if number == residual_at:
            expression, bound = f"{expression} + {addend}", bound + bound_of_residual(decoding)
        if number + 1 in levels:
            continue
        is_last = number + 1 == len(problem.post) and not ends_in_residual
        gives_index = isinstance(step, Quantize) and number + 1 == tabled.start
        stored_as = step.dtype if gives_index else problem.output.dtype if is_last else None  # type: ignore[attr-defined]
        function, parameters = _lower(step, stored_as, levels.get(number))
        arguments = [
            f"post_nan_to_zero({expression})" if isinstance(step, Quantize) and math.isinf(bound) else expression
        ]
        for values in parameters:
            table, name = (shared, "shared") if values.size == 1 else (varying, "own")
            arguments.append(f"p.{name}[{len(table)}]")
            table.append(values)
        if isinstance(step, (Quantize, RoundTo, Silu)) and number not in levels:
            arguments.append(step.dtype.upper())
        expression = f"{'float' if function in SCALAR_FUNCTIONS else 'post'}_{function}({', '.join(arguments)})"
        bound = bound_after(step, bound)
        if gives_index:
            lookup, expression = f"p.table[as_uint({expression}) & 0xFF]", f"to_float({str(stored_as).upper()}, x)"
        elif number + 1 == tabled.stop:
            defines["POST_TABLE_ENTRY(x, p)"], expression = expression, lookup
    if ends_in_residual:
        expression = f"({expression} + {addend})"
    defines |= {
        "POST_CHAIN(x, p)": expression,
        "POST_SHARED": len(shared),
        "POST_OWN": len(varying),
        "POST_ENDS_IN_CODES": function.endswith("_to_bits"),
    }
    if not shared and not varying:
        return PostCode(defines, None)
    rows = np.ones((-(-problem.features // TABLE_ROUNDING) * TABLE_ROUNDING, len(varying)), np.float32)
    for column, values in enumerate(varying):
        rows[: problem.features, column] = values
    return PostCode(defines, Constant(np.concatenate([*shared, rows.reshape(-1)])))


def _lower(step: PostOp, stored_as: str | None, level: Sequence[Array] | None) -> tuple[str, Sequence[Array]]:
    """The cheapest function that gives the step's bits. `stored_as` is the dtype whose bits it may give at once."""
    if isinstance(step, Quantize):
        if level:
            return "level_to_bits" if step.dtype == stored_as else "level", level
        scale, zero_point = step.parameters
        if has_short_division(step):
            function = "quantize_to_bits" if step.dtype == stored_as else "quantize_by_reciprocal"
            return function, (scale, np.float32(1) / scale, zero_point)
    if isinstance(step, LeakyRelu) and np.all((step.parameters[0] > 0) & (step.parameters[0] <= 1)):
        return "gentle_relu", step.parameters
    return step.name, step.parameters


def _as_level(first: PostOp, second: PostOp) -> Sequence[Array] | None:
    """The parameters of `post_level`, if the first step gives its level as a whole number, and the second stores it."""
    if not (isinstance(first, FakeQuantize) and isinstance(second, Quantize)):
        return None
    (low, high, lowest, highest, steps), (scale, zero_point) = first.parameters, second.parameters
    least, greatest = integer_range(second.dtype)
    with np.errstate(all="ignore"):
        width = high - low
        conditions = (
            (scale == 1) & (highest - lowest == steps),
            (lowest + zero_point >= least) & (highest + zero_point <= greatest) & (highest == np.rint(highest)),
            (width > 2.0**-60) & (width < 2.0**60),
            np.rint((np.clip(np.float32(0), low, high) - low) / width * steps) == -lowest,  # so 0 can stand for NaN
        )
        if not all(map(np.all, conditions)):
            return None
        first_code = lowest + zero_point
        return (
            low,
            high,
            np.float32(1) / width,
            steps,
            first_code[:1] if np.all(first_code == first_code[:1]) else first_code,
        )
