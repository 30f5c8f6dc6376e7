"""Slices, transposes, broadcasts and repeats: a reorder whose input is read through `opspec.selection`'s rule."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from layouts.layout import Axis
from opspec.op import Problem
from opspec.selection import Move, Selecting, as_reorder
from refimpl.ops.movement import reorder
from refimpl.runtime.cpu import Compute


class _Stepped(NamedTuple):
    """An input axis as an output axis sees it. It stands in for an `Axis` when tiles are cut."""

    source: Axis
    first: int
    step: int
    length: int
    base: int
    block: int  # offsets repeat their pattern after this many steps

    @property
    def stride(self) -> int:
        return abs(self.step) * self.source.stride

    @property
    def inner_stride(self) -> int:
        return abs(self.step) * self.source.inner_stride

    def offset(self, index: Any) -> Any:
        return self.base + self.source.offset((self.first + self.step * index) % self.length)


def build(problem: Problem[Selecting]) -> Compute:
    x = problem.inputs[0]
    selection = problem.op.selection(x)
    if not selection.shape:  # the base needs an axis to travel on
        selection = selection._replace(shape=(1,), moves=(Move(None),))
        problem = replace(problem, outputs=(problem.output.replace(shape=(1,), padding=None),))
    placement: list[Any] = []
    for index, (axis, step) in enumerate(selection.moves):
        base = 0 if index else selection.base(x)
        if axis is None:
            placement.append(_Stepped(Axis(0, 1, 0, 0), 0, 0, 1, base, 1))
            continue
        source, length = x.axes[axis], x.shape[axis]
        block = math.lcm(length, problem.output.axes[index].block) if selection.wraps(x, index) else source.block
        placement.append(_Stepped(source, selection.first[axis], step, length, base, block))
    return reorder.build(as_reorder(problem), placement)
