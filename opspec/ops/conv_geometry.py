"""A convolution or deconvolution in one form: three spatial axes, and phases that are each a plain convolution."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from layouts import Layout
from layouts.dtypes import BYTES, Array
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.conv import Conv, Sweep, Window
from opspec.ops.deconv import Deconv

Phase = tuple[Sweep, ...]  # along z, y and x


class Geometry:
    """Spatial tuples are (z, y, x); the axes that a 1D or 2D problem lacks come first, with length 1."""

    def __init__(self, problem: Problem[Conv]) -> None:
        op = self.op = problem.op
        self.x, self.weights, self.y = *problem.inputs[:2], problem.output
        self.epilogue = op.epilogue(problem.inputs)
        self.bias, self.residual = self.epilogue.bias, self.epilogue.residual
        self.is_transposed = isinstance(op, Deconv)
        self.is_integer = self.x.dtype in BYTES
        self.arithmetic = "integer" if self.is_integer else op.accumulate
        self.batch, self.groups = self.x.shape[0], op.groups
        self.group_inputs, self.group_outputs = self.x.shape[1] // op.groups, self.y.shape[1] // op.groups
        self.input_size, self.kernel, self.output_size = (spatial(t.shape) for t in (self.x, self.weights, self.y))
        self.windows = (*[Window(1, 1, 1, 1, 0, 0)] * (5 - self.x.rank), *op.windows(self.x, self.weights))
        self.stays_integer = self.epilogue.stays_integer(problem)

    @cached_property
    def sweeps(self) -> tuple[list[Sweep], ...]:
        """For each axis. A convolution has one; a deconvolution one per stride phase."""
        return tuple(map(self.op.sweeps, self.windows, self.output_size))

    @property
    def phase_count(self) -> int:
        steps = (w.stride if self.is_transposed else 1 for w in self.windows)
        return math.prod(map(min, steps, self.output_size))

    def phases(self) -> Iterator[Phase]:
        return itertools.product(*self.sweeps)

    @property
    def weight_zero_points(self) -> Array:
        """One i32 per output feature."""
        return np.broadcast_to(np.array(self.op.weight_zero_point, np.int32), self.y.shape[1]).copy()


def spatial(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (5 - len(shape)) + shape[2:]


def five_axes(layout: Layout) -> tuple[Axis, ...]:
    """Its two leading axes, then z, y and x."""
    return (*layout.axes[:2], *[Axis(0, 1, 0, 0)] * (5 - layout.rank), *layout.axes[2:])
