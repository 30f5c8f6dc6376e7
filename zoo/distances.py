"""How far two engines' outputs are apart."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from layouts.dtypes import Array

_BOX, _SCORE, _CLASS = slice(0, 4), 4, 5


def cosine(ours: Array, theirs: Array) -> float:
    a, b = (np.asarray(each, np.float64).ravel() for each in (ours, theirs))
    return float(a @ b / math.sqrt((a @ a) * (b @ b))) if a.any() and b.any() else 0.0


def distance(ours: Array, theirs: Array) -> float:
    """The norm of the difference over the norm of `theirs`. An output that proves nothing is infinitely far."""
    a, b = (np.asarray(each, np.float64) for each in (ours, theirs))
    if a.shape != b.shape or not (np.isfinite(a).all() and np.isfinite(b).all() and b.any()):
        return math.inf
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def detector_distance(ours: Array, theirs: Array) -> float:
    """Boxes and scores count apart, since pixels would drown the scores."""
    if math.isinf(distance(ours, theirs)):
        return math.inf
    if theirs.shape[-1] != _CLASS + 1:  # [batch, box and classes, anchors]
        return max(distance(ours[:, part], theirs[:, part]) for part in (_BOX, slice(_SCORE, None)))
    return max(map(_detections_distance, ours.astype(np.float64), theirs.astype(np.float64)))


def _detections_distance(ours: Array, theirs: Array) -> float:
    """Rows of a box, a score and a class, the best first.

    Near ties may swap places or cross the cut. So scores are compared by rank, and each row of the better half of
    `theirs` with its partner anywhere in `ours`: one of the same class, with the nearest box.
    """
    better = theirs[: (np.count_nonzero(theirs[:, _SCORE]) + 1) // 2]
    other_class = better[:, _CLASS, None] != ours[:, _CLASS]
    gaps = cdist(better[:, _BOX], ours[:, _BOX]) + other_class * np.abs(theirs[:, _BOX]).max()
    rows, partners = linear_sum_assignment(gaps)
    size = np.linalg.norm(better[:, _BOX])
    boxes = float(np.linalg.norm(gaps[rows, partners]) / size) if size else math.inf
    return max(boxes, distance(ours[:, _SCORE], theirs[:, _SCORE]))
