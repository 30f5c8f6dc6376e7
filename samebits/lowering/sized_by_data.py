"""Results whose shapes depend on data. The host must know those shapes anyway, so it computes the results too.

A front end marks their nodes with `is_sized_by_data`. The model then runs the nodes around them on its backend.
"""

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import Array
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer


def nonzero(ops: Tracer, x: Value) -> Array:
    """i64 [rank, count]: the indices of the elements that are not zero, in row-major order."""
    return np.argwhere(ops.known(x) != 0).T.astype(np.int64)


def suppressed(
    ops: Tracer, boxes: Value, scores: Value, most: int, overlap: float, least_score: float | None, is_centered: bool
) -> Array:
    """Non-maximum suppression of boxes [batch, n, 4] with scores [batch, classes, n], as i64 rows (batch, class, box).

    In each class, boxes above `least_score` are taken by falling score, and among equal ones by rising index, until
    there are `most`. One is dropped if its intersection over union with one taken before, in f32, is above `overlap`.
    A box is two opposite corners, or with `is_centered` its centre and its sizes.
    """
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError("the boxes must be [batch, n, 4], and the scores [batch, classes, n]")
    if not 0 <= overlap <= 1:
        raise ArgumentError(f"the threshold of overlap must lie from 0 to 1, not {overlap}")
    points, ranks = (ops.known(each).astype(np.float32) for each in (boxes, scores))
    rows: list[tuple[int, int, int]] = []
    with np.errstate(all="ignore"):
        a, b = points[..., :2], points[..., 2:]
        lows, highs = (a - b / 2, a + b / 2) if is_centered else (np.minimum(a, b), np.maximum(a, b))
        is_candidate = np.ones(ranks.shape, np.bool_) if least_score is None else ranks > np.float32(least_score)
        for batch, kind in np.argwhere(is_candidate.any(-1)).tolist():
            order = np.flatnonzero(is_candidate[batch, kind])
            order = order[np.argsort(-ranks[batch, kind, order], kind="stable")]
            taken = order[_survivors(lows[batch, order].T.copy(), highs[batch, order].T.copy(), most, overlap)]
            rows += [(batch, kind, box) for box in taken.tolist()]
    return np.array(rows, np.int64).reshape(-1, 3)


def _survivors(lows: Array, highs: Array, most: int, overlap: float) -> list[int]:
    """Of boxes in their order, with corners [2, n]. Each is compared with those after it, so memory stays linear."""
    areas, taken = (highs - lows).prod(0), list[int]()
    is_dropped = np.zeros(len(areas), np.bool_)
    for box in range(len(areas)):
        if len(taken) >= most:
            break
        if not is_dropped[box]:
            taken.append(box)
            sides = np.minimum(highs[:, box:], highs[:, box, None]) - np.maximum(lows[:, box:], lows[:, box, None])
            sides = np.maximum(sides, 0)
            shared = sides[0] * sides[1]
            is_dropped[box:] |= shared / (areas[box] + areas[box:] - shared) > np.float32(overlap)
    return taken
