"""The weighted mean of the windows' results, kept on the model's backend."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layouts import Layout
from layouts.dtypes import Array
from layouts.tensor import BaseTensor
from opspec import Ops
from opspec.op import describe
from opspec.ops.elementwise import Elementwise
from samebits.volumes.windows import Box, Corner, Windows, patch_weights


def part(tensor: BaseTensor, box: Box) -> BaseTensor:
    """A view of a box of the last axes."""
    for axis, span in enumerate(box, -len(box)):
        tensor = tensor.view(axis, span.start, span.stop)
    return tensor


def of_item(tensor: BaseTensor, item: int, box: Box) -> BaseTensor:
    """A view of one item of the batch, with all its features."""
    return part(tensor.view(0, item, item + 1), box)


def compute(ops: Ops, expression: str, operands: Sequence[BaseTensor], out: BaseTensor) -> None:
    """`elementwise` without keeping its plan: each window's views have new layouts, which would fill the cache."""
    problem = describe(Elementwise(expression), [operand.layout for operand in operands], out=out.layout)
    ops.plan(problem).run(operands, [out])


class Blender:
    """Each call's work and memory are those of one patch. An op may not write its own input, hence the copies."""

    def __init__(self, ops: Ops, windows: Windows, blend: str, items: int) -> None:
        self._ops, self._windows, self._items = ops, windows, items
        self._host_weights = patch_weights(ops, windows.patch, blend)
        self._weights = self._resident(self._host_weights)
        self._sums: dict[str, BaseTensor] = {}

    def add(self, name: str, results: BaseTensor, windows: Sequence[tuple[int, Corner]]) -> None:
        """`results` is an output of the model for these windows, each given with its item of the volume's batch."""
        if name not in self._sums:
            shape = (self._items, results.shape[1], *self._windows.size)
            self._sums[name] = self._ops.elementwise("x0", self._resident(np.zeros(1, np.float32)), shape=shape)
        for number, (item, corner) in enumerate(windows):
            in_volume, in_window = self._windows.shared(corner)
            result, weights = of_item(results, number, in_window), part(self._weights, in_window)
            self._update(of_item(self._sums[name], item, in_volume), "x0 + x1 * x2", result, weights)

    def means(self) -> dict[str, BaseTensor]:
        """Divides the sums in place, once every window is added."""
        for tiles, total in self._windows.totals(self._host_weights):
            divisor = self._resident(total)
            for sums in self._sums.values():
                for item in range(self._items):
                    for tile in tiles:
                        self._update(of_item(sums, item, tile), "x0 / x1", divisor)
        return self._sums

    def _update(self, view: BaseTensor, expression: str, *operands: BaseTensor) -> None:
        updated = self._ops.allocate(Layout(view.shape, "f32"))
        compute(self._ops, expression, [view, *operands], updated)
        compute(self._ops, "x0", [updated], view)

    def _resident(self, array: Array) -> Any:
        return self._ops.resident(self._ops.tensor(array))
