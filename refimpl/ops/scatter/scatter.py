"""Scatter. The rule is in `opspec.ops.scatter`. A ufunc's `at` applies the updates one by one, in their order."""

from collections.abc import Sequence

import numpy as np

from layouts import Tensor
from layouts.dtypes import FLOATS, Array
from opspec.op import Problem
from opspec.ops.scatter import Scatter
from opspec.selection import as_reorder
from refimpl.ops.movement import reorder
from refimpl.runtime.cpu import Compute

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


def build(problem: Problem[Scatter]) -> Compute:
    finish, reduction = reorder.build(as_reorder(problem)), problem.op.reduction

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        x, indices, updates = map(np.asarray, inputs)
        y, places, updates = x.flatten(), _places(problem, indices), updates.reshape(-1)
        if reduction == "replace":
            latest = np.full(y.size, -1)
            np.maximum.at(latest, places, np.arange(places.size))
            y[places] = updates[latest[places]]
        elif problem.inputs[0].dtype in FLOATS:
            y[places] = _stored(_reduced(reduction, y, places, updates)[places], y.dtype)
        else:
            _UFUNCS[reduction].at(y, places, updates)
        finish([Tensor.from_array(y.reshape(x.shape))], outputs)

    return compute


def _places(problem: Problem[Scatter], indices: Array) -> Array:
    """Where each update goes, in the flattened x."""
    op, x = problem.op, problem.inputs[0]
    axis, shape = op.axis % x.rank, op.updates_shape(x, problem.inputs[1])
    if not problem.inputs[2].count:
        return np.zeros(0, np.int64)
    coordinates = list(np.indices(shape, sparse=True))
    inside = indices.astype(np.int64).clip(-x.shape[axis], x.shape[axis] - 1) % x.shape[axis]
    coordinates[axis] = inside if op.elements else inside.reshape(coordinates[axis].shape)
    return np.asarray(np.ravel_multi_index(coordinates, x.shape)).reshape(-1)


def _reduced(reduction: str, x: Array, places: Array, updates: Array) -> Array:
    with np.errstate(all="ignore"):
        y, updates = x.astype(np.float32), updates.astype(np.float32)
        if reduction in ("sum", "product"):
            _UFUNCS[reduction].at(y, places, updates)
            return y
        ranks, is_nan = _ranked(y.view(np.int32)), np.isnan(y)
        _UFUNCS[reduction].at(ranks, places, _ranked(updates.view(np.int32)))
        is_nan[places[np.isnan(updates)]] = True
    return np.where(is_nan, np.float32("nan"), _ranked(ranks).view(np.float32))


def _ranked(bits: Array) -> Array:
    """Integers in the order of the floats with these bits, in which -0 lies below +0. It is its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _stored(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Rounded, and with the one NaN that every store gives."""
    with np.errstate(all="ignore"):
        stored = values.astype(dtype)
    bits = stored.view(f"i{dtype.itemsize}")
    bits[np.isnan(values)] = np.iinfo(bits.dtype).max
    return stored
