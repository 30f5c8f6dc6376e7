"""What the two prior box ops share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integers
from layouts.host_arrays import host_array
from layouts.tensor import BaseTensor
from opspec.checks import finite_f32s
from opspec.op import Op, Result

LONGEST_SIDE = 1 << 24  # f32 holds every index up to here


class Prior(NamedTuple):
    """One of the boxes that every cell has. All are f32 values."""

    width: float
    height: float
    ratio: float = 1.0
    partner: float = 0.0  # if not 0, each side is first replaced by sqrt(side * partner)
    shift_x: float = 0.0
    shift_y: float = 0.0
    is_clipped: bool = False


class Spacing(NamedTuple):
    """Cell (h, w) has its centre at ((w + offset) step_x, (h + offset) step_y)."""

    offset: float
    steps: tuple[float, float] | None  # (step_x, step_y); None stands for (IW / W, IH / H)


@dataclass(frozen=True)
class Priors(Op):
    """Row 0 holds (xmin, ymin, xmax, ymax) by h, then w, then prior. Row 1 repeats the four variances.

    In f32, with q = sqrt(ratio): the half-sizes are width * 0.5 * q and height * 0.5 / q. A corner is
    (centre + shift) -/+ the half-size, divided by IW or IH if the op `divides`, else multiplied by 1 / IW or 1 / IH.
    Clipping is min(max(corner, 0), 1).
    """

    input_names = ()
    divides: ClassVar[bool]
    grid: tuple[int, ...]
    image: tuple[int, ...]
    variance: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        variance = positive_numbers(self.variance, "variance")
        if len(variance) not in (0, 1, 4):
            raise ArgumentError(f"variance has {len(variance)} values; give none, one or four")
        self._store(
            grid=_sides(self.grid, "grid", 0),
            image=_sides(self.image, "image", 1),
            variance=(variance * 4 or finite_f32s([0.1] * 4, "variance"))[:4],
        )

    @abstractmethod
    def priors(self) -> list[Prior]: ...

    @abstractmethod
    def spacing(self) -> Spacing: ...

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        return (Result((2, 4 * self.grid[0] * self.grid[1] * len(self.priors())), "f32"),)


def positive_numbers(value: Any, argument: str) -> tuple[float, ...]:
    numbers = finite_f32s(value, argument)
    if numbers and min(numbers) <= 0:
        raise ArgumentError(f"{argument} must hold numbers above 0, not {list(numbers)}")
    return numbers


def on_host(sides: Any) -> Any:
    """The output's shape depends on the sizes, so a tensor that holds them is read at once."""
    if isinstance(sides, BaseTensor):
        return np.asarray(sides)
    try:
        return host_array(sides, "sides") if hasattr(sides, "__dlpack__") else sides
    except ArgumentTypeError:
        return sides  # the call reports what is wrong with it


def _sides(value: Any, argument: str, least: int) -> tuple[int, ...]:
    sides = integers(value, argument, least)
    if len(sides) != 2:
        raise ArgumentError(f"{argument} must be [height, width], not {list(sides)}")
    if max(sides) > LONGEST_SIDE:
        raise ArgumentError(f"{argument} {list(sides)} is too large; keep each side within {LONGEST_SIDE}")
    return sides
