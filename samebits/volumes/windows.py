"""Where the windows lie in a volume, and what each of their voxels weighs. It follows from sizes alone."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from layouts.ieee import ieee_arithmetic
from opspec import Ops

BLENDS = ("gaussian", "constant")

Box = tuple[slice, ...]
Corner = tuple[int, ...]  # of a window, in the volume's indices; negative where the volume is padded

_LEAST_WEIGHT = np.float32(1e-3)


class Windows:
    """In row-major order of their corners, which is the order in which their results are added."""

    def __init__(self, size: Sequence[int], patch: Sequence[int], overlap: float) -> None:
        self.size, self.patch = tuple(size), tuple(patch)
        self._starts = [_starts(*sizes, overlap) for sizes in zip(size, patch, strict=True)]
        self.count = math.prod(map(len, self._starts))

    def __iter__(self) -> Iterator[Corner]:
        return itertools.product(*self._starts)

    def shared(self, corner: Corner, size: Sequence[int] | None = None) -> tuple[Box, Box]:
        """What a window shares with a box of `size`, by default the volume: in the box's indices, and in its own."""
        sides = list(zip(corner, self.patch, size or self.size, strict=True))
        return (
            tuple(slice(max(start, 0), min(start + patch, end)) for start, patch, end in sides),
            tuple(slice(max(-start, 0), min(patch, end - start)) for start, patch, end in sides),
        )

    def totals(self, weights: Array) -> Iterator[tuple[list[Box], Array]]:
        """The volume in tiles of a patch's size: those that windows cover alike, with each voxel's sum of weights.

        A map of these sums over the whole volume would take as much memory as a feature of the output.
        """
        for kinds in itertools.product(*(self._tiles(axis).items() for axis in range(len(self.size)))):
            size, starts = zip(*(kind for kind, _ in kinds), strict=True)
            total = np.zeros(size, np.float32)
            with ieee_arithmetic():
                for corner in itertools.product(*starts):
                    in_tile, in_window = self.shared(corner, size)
                    total[in_tile] += weights[in_window]
            yield list(itertools.product(*(tiles for _, tiles in kinds))), total

    def _tiles(self, axis: int) -> dict[tuple[int, Corner], list[slice]]:
        """By their length, and by where the windows that reach them start, counted from the tile's own start."""
        size, patch, starts = self.size[axis], self.patch[axis], self._starts[axis]
        tiles: dict[tuple[int, Corner], list[slice]] = {}
        for first in range(0, size, patch):
            stop = min(first + patch, size)
            reaching = starts[bisect_right(starts, first - patch) : bisect_left(starts, stop)]
            tiles.setdefault((stop - first, tuple(start - first for start in reaching)), []).append(slice(first, stop))
        return tiles


def _starts(size: int, patch: int, overlap: float) -> list[int]:
    if size <= patch:
        return [-((patch - size) // 2)]
    return [*range(0, size - patch, max(1, int(patch * (1 - overlap)))), size - patch]


def patch_weights(ops: Ops, patch: Sequence[int], blend: str) -> Array:
    """In f32. A Gaussian is the product of one factor for each axis, multiplied from the first axis on."""
    weights = Tensor.zeros(patch).buffer.reshape(patch)  # which refuses a patch that is too large
    weights.fill(1)
    if blend == "gaussian":
        with ieee_arithmetic():
            for axis, size in enumerate(patch):
                sigmas = (np.arange(size) - (size - 1) / 2) / (size / 8)
                exponents = (sigmas * sigmas / -2).astype(np.float32)
                # NumPy's exp differs between machines.
                weights *= ops.elementwise("exp(x0)", exponents).reshape(-1, *[1] * (len(patch) - 1 - axis))
        np.maximum(weights, _LEAST_WEIGHT, out=weights)
    return weights
