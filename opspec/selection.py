"""Ops that only choose where each output element comes from, by a first index and a step on each axis."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from layouts import Layout
from opspec.op import Op, Problem, Result
from opspec.ops.reorder import Reorder


class Move(NamedTuple):
    """What one step along an output axis does in the input. With no axis, it stays where it is."""

    axis: int | None
    step: int = 1


class Selection(NamedTuple):
    """Output index o reads input index (first[axis] + step * o) mod n, where n is the length of that input axis."""

    shape: tuple[int, ...]
    moves: tuple[Move, ...]  # one per output axis; no two name the same input axis
    first: tuple[int, ...]  # one per input axis

    def wraps(self, x: Layout, output_axis: int) -> bool:
        axis, step = self.moves[output_axis]
        return axis is not None and not 0 <= self.first[axis] + step * (self.shape[output_axis] - 1) < x.shape[axis]

    def base(self, x: Layout) -> int:
        """What the input axes that nothing moves along add to every offset."""
        moved = {move.axis for move in self.moves}
        return sum(x.axes[axis].offset(self.first[axis]) for axis in range(x.rank) if axis not in moved)


@dataclass(frozen=True)
class Selecting(Op):
    """The chosen elements keep their bits. Another dtype, and post-ops, work as in reorder."""

    @abstractmethod
    def selection(self, x: Layout) -> Selection:
        """Checks the input against the parameters."""

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        return (Result(self.selection(inputs[0]).shape, inputs[0].dtype),)


def as_reorder(problem: Problem[Any], source: Layout | None = None) -> Problem[Reorder]:
    """The reorder that finishes an op whose results lie in `source`: by default a plain tensor of the input's dtype."""
    source = source or Layout(problem.output.shape, problem.inputs[0].dtype)
    return Problem(Reorder(), (source,), problem.outputs, problem.post)
