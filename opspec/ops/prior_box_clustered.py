"""OpenVINO's PriorBoxClustered-1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError
from opspec.backend import Backend, Padding, Post
from opspec.checks import finite_f32, flag
from opspec.priors import Prior, Priors, Spacing, on_host, positive_numbers


@dataclass(frozen=True)
class PriorBoxClustered(Priors):
    """One box for each (width, height). A `step_w` or `step_h` of 0 takes `step`; if both are then 0, the cells
    divide the image evenly.
    """

    name = "prior_box_clustered"
    implementation = "priors.priors"
    divides = True
    width: tuple[float, ...] = ()
    height: tuple[float, ...] = ()
    clip: bool = False
    step: float = 0.0
    step_w: float = 0.0
    step_h: float = 0.0
    offset: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        width, height = positive_numbers(self.width, "width"), positive_numbers(self.height, "height")
        if not width or len(width) != len(height):
            raise ArgumentError(
                f"width has {len(width)} values and height {len(height)}; give one of each for every box"
            )
        self._store(width=width, height=height, clip=flag(self.clip, "clip"), offset=finite_f32(self.offset, "offset"))
        for name in ("step", "step_w", "step_h"):
            self._store(**{name: finite_f32(getattr(self, name), name)})
            if getattr(self, name) < 0:
                raise ArgumentError(f"{name} must be at least 0, not {getattr(self, name)}")

    def priors(self) -> list[Prior]:
        return [Prior(*sides, is_clipped=self.clip) for sides in zip(self.width, self.height, strict=True)]

    def spacing(self) -> Spacing:
        steps = self.step_w or self.step, self.step_h or self.step
        return Spacing(self.offset, steps if any(steps) else None)


def prior_box_clustered(
    backend: Backend,
    grid: Any,
    image: Any,
    *,
    width: float | Sequence[float] = (),
    height: float | Sequence[float] = (),
    clip: bool = False,
    step: float = 0.0,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    variance: float | Sequence[float] = (),
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Anchor boxes of given sizes for a grid [H, W] on an image [IH, IW], with their variances: f32 [2, 4 H W P]."""
    parameters = (on_host(grid), on_host(image), variance, width, height, clip, step, step_w, step_h, offset)
    return backend.call(PriorBoxClustered, parameters, (), format, dtype, padding, post, out)
