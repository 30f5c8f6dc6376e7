"""OpenVINO's PriorBox-8."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError
from opspec.backend import Backend, Padding, Post
from opspec.checks import finite_f32, flag
from opspec.priors import Prior, Priors, Spacing, on_host, positive_numbers

_SAME_RATIO = 1e-6
_MOST_DENSITY = 256

Numbers = float | Sequence[float]


@dataclass(frozen=True)
class PriorBox(Priors):
    """The ratios R are each `aspect_ratio` that is not within 1e-6 of 1 or of an earlier member of R, followed by
    its reciprocal if `flip`. Without `scale_all_sizes`, each `min_size` and `step` is multiplied by IH, and a `step`
    of -1 is IH / H. A `step` of 0 centres the boxes in their cells.

    A `fixed_size` s with `density` d gives s at each `fixed_ratio`, or else the square of side n = int(s) and s at
    each of R. Each is clipped, and repeated on a d x d grid, rows outer, with the shifts t / 2 - n // 2 + j t for
    t = int(s / d).

    A `min_size` m gives its square, the square of side sqrt(m * max_size), and m at each of R; the last two swap
    without `min_max_aspect_ratios_order`. Without `scale_all_sizes`, only the last m has ratio boxes, and they take
    the first m as their size.
    """

    name = "prior_box"
    implementation = "priors.priors"
    divides = False
    min_size: tuple[float, ...] = ()
    max_size: tuple[float, ...] = ()
    aspect_ratio: tuple[float, ...] = ()
    flip: bool = False
    clip: bool = False
    step: float = 0.0
    offset: float = 0.5
    scale_all_sizes: bool = True
    fixed_ratio: tuple[float, ...] = ()
    fixed_size: tuple[float, ...] = ()
    density: tuple[float, ...] = ()
    min_max_aspect_ratios_order: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("min_size", "max_size", "aspect_ratio", "fixed_ratio", "fixed_size", "density"):
            self._store(**{name: positive_numbers(getattr(self, name), name)})
        for name in ("flip", "clip", "scale_all_sizes", "min_max_aspect_ratios_order"):
            self._store(**{name: flag(getattr(self, name), name)})
        self._store(step=finite_f32(self.step, "step"), offset=finite_f32(self.offset, "offset"))
        if self.step < 0 and (self.step != -1 or self.scale_all_sizes):
            raise ArgumentError(f"step must be at least 0, or -1 without scale_all_sizes, not {self.step}")
        if bool(self.min_size) == bool(self.fixed_size):
            raise ArgumentError("give either min_size or fixed_size, and not both")
        if len(self.max_size) not in (0, len(self.min_size)):
            raise ArgumentError(f"max_size has {len(self.max_size)} values; give none, or one for each min_size")
        if len(self.density) != len(self.fixed_size):
            raise ArgumentError(f"density has {len(self.density)} values; give one for each fixed_size")
        if self.fixed_ratio and not self.fixed_size:
            raise ArgumentError("fixed_ratio needs fixed_size; with min_size, use aspect_ratio")
        if any(density % 1 or density > _MOST_DENSITY for density in self.density):
            raise ArgumentError(f"density must hold whole numbers up to {_MOST_DENSITY}, not {list(self.density)}")

    def priors(self) -> list[Prior]:
        with np.errstate(over="ignore"):
            return list(self._dense_priors() if self.fixed_size else self._sized_priors())

    def spacing(self) -> Spacing:
        if self.step == 0:
            return Spacing(0.5, None)
        with np.errstate(over="ignore"):
            whole_cell = float(np.float32(self.image[0]) / np.float32(max(self.grid[0], 1)))
            step = whole_cell if self.step == -1 else self._in_pixels(self.step)
        return Spacing(self.offset, (step, step))

    def _in_pixels(self, length: float) -> float:
        return length if self.scale_all_sizes else float(np.float32(length) * np.float32(self.image[0]))

    def _ratios(self) -> list[float]:
        known = [1.0]
        for ratio in self.aspect_ratio:
            if all(abs(ratio - other) >= _SAME_RATIO for other in known):
                known += [ratio, float(1 / np.float32(ratio))] if self.flip else [ratio]
        return known[1:]

    def _dense_priors(self) -> Iterator[Prior]:
        for size, density in zip(self.fixed_size, self.density, strict=True):
            side, pitch = int(size), int(size / density)
            shifts = [float(np.float32(pitch / 2 - side // 2 + j * pitch)) for j in range(int(density))]
            shapes = [Prior(size, size, ratio) for ratio in self.fixed_ratio or self._ratios()]
            for shape in shapes if self.fixed_ratio else [Prior(float(side), float(side)), *shapes]:
                for shift_y, shift_x in itertools.product(shifts, shifts):
                    yield shape._replace(shift_x=shift_x, shift_y=shift_y, is_clipped=True)

    def _sized_priors(self) -> Iterator[Prior]:
        sizes = [self._in_pixels(size) for size in self.min_size]
        for index, size in enumerate(sizes):
            square = Prior(size, size, is_clipped=self.clip)
            larger = [square._replace(partner=self.max_size[index])] if self.max_size else []
            side = size if self.scale_all_sizes else sizes[0]
            ratios = self._ratios() if self.scale_all_sizes or index == len(sizes) - 1 else []
            oblong = [Prior(side, side, ratio, is_clipped=self.clip) for ratio in ratios]
            yield from [square, *larger, *oblong] if self.min_max_aspect_ratios_order else [square, *oblong, *larger]


def prior_box(
    backend: Backend,
    grid: Any,
    image: Any,
    *,
    min_size: Numbers = (),
    max_size: Numbers = (),
    aspect_ratio: Numbers = (),
    flip: bool = False,
    clip: bool = False,
    step: float = 0.0,
    offset: float = 0.5,
    variance: Numbers = (),
    scale_all_sizes: bool = True,
    fixed_ratio: Numbers = (),
    fixed_size: Numbers = (),
    density: Numbers = (),
    min_max_aspect_ratios_order: bool = True,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """SSD's anchor boxes for a grid [H, W] on an image [IH, IW], with their variances: f32 [2, 4 H W P]."""
    sized = (min_size, max_size, aspect_ratio, flip, clip, step, offset, scale_all_sizes)
    dense = (fixed_ratio, fixed_size, density)
    parameters = (on_host(grid), on_host(image), variance, *sized, *dense, min_max_aspect_ratios_order)
    return backend.call(PriorBox, parameters, (), format, dtype, padding, post, out)
