"""The windows that pooling ops share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layouts import ArgumentError, Layout
from layouts.arguments import Pairs, integers, is_sequence, pairs
from layouts.dtypes import BYTES, FLOATS
from opspec.checks import flag, require_dtype
from opspec.op import Op, Result

_LIMIT = 1 << 31  # keeps every position inside 64 bits


class Window(NamedTuple):
    """Along one axis, output o covers the inputs o * stride - lower + t * dilation, for t below `taps`."""

    taps: int
    stride: int
    dilation: int
    lower: int
    upper: int


@dataclass(frozen=True)
class Pool(Op):
    """One value for each window over the axes after batch and feature.

    With `ceil_mode` a last window that overhangs the padding counts, provided that it starts before the end of the
    input.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    pads: int | Pairs = 0
    dilations: tuple[int, ...] = (1,)
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        pads: Any = self.pads
        self._store(
            kernel=integers(self.kernel, "kernel", 1),
            strides=integers(self.strides, "strides", 1),
            pads=pairs(pads, len(pads), "pads") if is_sequence(pads) else pairs(pads, 1, "pads")[0][0],
            dilations=integers(self.dilations, "dilations", 1),
            ceil_mode=flag(self.ceil_mode, "ceil_mode"),
        )

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (x,) = inputs
        require_dtype(x, FLOATS + BYTES, "x")
        if not 3 <= x.rank <= 5:
            raise ArgumentError(f"x has shape {list(x.shape)}; give [batch, feature] and one to three more axes")
        sizes = [self._output_size(*each) for each in zip(x.shape[2:], self.windows(x.rank - 2), strict=True)]
        return (Result((*x.shape[:2], *sizes), x.dtype),)

    def windows(self, count: int) -> list[Window]:
        columns = []
        for name in ("kernel", "strides", "dilations"):
            values = getattr(self, name)
            if len(values) not in (1, count):
                raise ArgumentError(f"{name} has {len(values)} values; give 1, or one for each of {count} axes")
            columns.append(values * (count // len(values)))
        sides = zip(*pairs(self.pads, count, "pads"), strict=True)
        return [Window(*row) for row in zip(*columns, *sides, strict=True)]

    def windows_3d(self, rank: int) -> list[Window]:
        """Along z, y and x. An axis that the input lacks has one tap."""
        return [Window(1, 1, 1, 0, 0)] * (5 - rank) + self.windows(rank - 2)

    def _output_size(self, size: int, window: Window) -> int:
        if max(window) >= _LIMIT:
            raise ArgumentError(f"kernel, strides, dilations and pads must be below {_LIMIT}, not {max(window)}")
        span, padded = (window.taps - 1) * window.dilation + 1, window.lower + size + window.upper
        steps = -((span - padded) // window.stride) if self.ceil_mode else (padded - span) // window.stride
        if steps < 0:
            raise ArgumentError(f"a window of {span} does not fit a padded size of {padded}; use a smaller kernel")
        return steps if self.ceil_mode and steps * window.stride >= window.lower + size else steps + 1
