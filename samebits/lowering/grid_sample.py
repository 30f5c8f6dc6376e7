"""Samples a tensor at positions that another one gives, as PyTorch's `grid_sample` does.

All arithmetic is f32. Each spatial axis has a few taps for each position. They are summed by fma from 0 in ascending
order, along the last axis first. A tap outside x with the border "zeros" is left out.
"""

import math
from collections.abc import Sequence
from typing import Any

from layouts import ArgumentError
from layouts.dtypes import FLOATS
from opspec.checks import one_of, require_dtype
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

BORDERS = ("zeros", "border", "reflection")
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}

_MOST_TERMS = 16  # in one expression
# Of tap i2, from the fraction t. The cubic is Keys's, with a = -0.75.
_WEIGHTS = {
    "linear": "where(i2 == 0, 1.0 - t, t)",
    "cubic": "d = where(i2 == 0, t + 1.0, where(i2 == 1, t, where(i2 == 2, 1.0 - t, 2.0 - t))); "
    "where((i2 == 1) | (i2 == 2), (1.25 * d - 2.25) * d * d + 1.0, ((-0.75 * d + 3.75) * d - 6.0) * d + 3.0)",
}


def grid_sampled(ops: Tracer, x: Value, grid: Value, mode: str, border: str, align_corners: bool) -> Any:
    """x is [N, C, spatial...]. The grid is [N, positions..., coordinates] from -1 to 1, with the last axis's first."""
    one_of(mode, TAPS, "mode")
    one_of(border, BORDERS, "border")
    require_dtype(grid.layout, FLOATS, "the grid")
    sizes = x.shape[2:]
    if not sizes or grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(sizes)):
        raise ArgumentError("x must be [N, C, spatial...], and the grid [N, positions..., one for each spatial axis]")
    if not all(sizes):
        raise ArgumentError("x has no positions to sample")
    points = ops.reshape(grid, (x.shape[0], math.prod(grid.shape[1:-1]), len(sizes)))
    table = (*points.shape[:2], TAPS[mode])
    indices, weights = [], []
    for axis, size in enumerate(sizes):
        position = _position(f"x0[i0, i1, {len(sizes) - 1 - axis}]", size, mode, border, align_corners)
        index = _index(size, mode, border, align_corners)
        indices.append(ops.elementwise(position + index, points, shape=table, dtype="i32"))
        if mode != "nearest":
            weight = f"{position}t = p - floor(p); {_WEIGHTS[mode]}"
            weights.append(ops.elementwise(weight, points, shape=table, dtype="f32"))
    shape = (*x.shape[:2], points.shape[1])
    if mode == "nearest":
        taps = [f"x{1 + axis}[i0, i2, 0]" for axis in range(len(sizes))]
        text = f"where({' & '.join(f'({tap} >= 0)' for tap in taps)}, x0[i0, i1, {', '.join(taps)}], {x.dtype}(0))"
        result = ops.elementwise(text, x, *indices, shape=shape, dtype=x.dtype)
    else:
        result = _blended(ops, x, indices, weights, shape, ())
    return ops.reshape(result, (*x.shape[:2], *grid.shape[1:-1]))


def _position(coordinate: str, size: int, mode: str, border: str, align_corners: bool) -> str:
    """Assigns p, in elements. A cubic applies the border to each tap instead."""
    last = size - 1.0
    scaled = f" * {last / 2}" if align_corners else f" * {size / 2} - 0.5"
    text = f"p = ({coordinate} + 1.0){scaled}; "
    if mode == "cubic" or border == "zeros":
        return text
    if border == "reflection" and size > 1:
        edge, span = (0.0, last) if align_corners else (0.5, float(size))
        text += f"r = rem(abs(p + {edge}), {2 * span}); p = min(r, {2 * span} - r) - {edge}; "
    return f"{text}p = min(max(p, 0.0), {last}); "


def _index(size: int, mode: str, border: str, align_corners: bool) -> str:
    """That of tap i2, or -1 for none."""
    text = "j = i32(rint(p)); " if mode == "nearest" else f"j = i32(floor(p)) + i2 - {TAPS[mode] // 2 - 1}; "
    if border == "zeros":
        return f"{text}min(max(where((j < {size}) & (p == p), j, -1), -1), {size - 1})"
    if border == "reflection" and mode == "cubic":
        period = 2 * size - 2 * align_corners
        text += f"j = j % {period}; j = min(j, {period - (not align_corners)} - j); "
    return f"{text}min(max(j, 0), {size - 1})"


def _blended(
    ops: Tracer,
    x: Value,
    indices: Sequence[Value],
    weights: Sequence[Value],
    shape: Sequence[int],
    fixed: tuple[int, ...],
) -> Any:
    """The sum over the axes after those whose taps are `fixed`."""
    axes, taps = len(indices), range(indices[0].shape[-1])
    dtype = "f32" if fixed else x.dtype

    def tables(axis: int, index: int, weight: int) -> str:
        """Names an axis's taps, from the operands with those numbers."""
        return "".join(
            f"j{axis}{tap} = x{index}[i0, i2, {tap}]; inside{axis}{tap} = j{axis}{tap} >= 0; "
            f"w{axis}{tap} = where(inside{axis}{tap}, x{weight}[i0, i2, {tap}], zero); "
            for tap in taps
        )

    def total(axis: int, terms: Sequence[str]) -> str:
        text = "zero"
        for tap, term in enumerate(terms):
            text = f"fma(w{axis}{tap}, where(inside{axis}{tap}, {term}, zero), {text})"
        return text

    def nested(chosen: tuple[int, ...]) -> str:
        if len(chosen) == axes:
            return f"x0[i0, i1, {', '.join(f'j{axis}{tap}' for axis, tap in enumerate(chosen))}]"
        return total(len(chosen), [nested((*chosen, tap)) for tap in taps])

    if len(taps) ** (axes - len(fixed)) <= _MOST_TERMS:
        text = "".join(tables(axis, 1 + axis, 1 + axes + axis) for axis in range(axes)) + nested(fixed)
        return ops.elementwise(f"zero = 0.0; {text}", x, *indices, *weights, shape=shape, dtype=dtype)
    parts = [_blended(ops, x, indices, weights, shape, (*fixed, tap)) for tap in taps]
    text = tables(0, 0, 1) + total(0, [f"x{2 + tap}" for tap in taps])
    return ops.elementwise(f"zero = 0.0; {text}", indices[len(fixed)], weights[len(fixed)], *parts, dtype=dtype)
