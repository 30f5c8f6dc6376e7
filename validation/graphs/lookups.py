"""Indices that follow from data, in range or not. A graph must refuse exactly the runs in which one is not."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import refimpl
import samebits
from layouts import ArgumentError
from layouts.dtypes import Array
from opspec import Ops
from validation.cases.dice import Dice

_LENGTH, _COUNT, _RUNS = 24, 6, 4
_FORMULAS = (
    "x0",
    "i64(x0) // {n}",
    "i64(x0) % {n}",
    "i32(x0 - {n})",
    "i32(x0 * {n})",
    "div(i64(x0) - 9, {n})",
    "rem(x0 - 9, {n})",
    "min(x0, {n})",
    "i32(abs(x0 - {n}))",
    "i64(x0) & {n}",
    "floor(x0 / {n})",
    "rint(f16(x0 * 0.3) + {n})",
    "rem(x0 * 1.0, {n})",
    "i32(where(x0 < {n}, x0, -x0))",
    "wrap_i8(i64(x0) * {n})",
)


class Lookup(NamedTuple):
    is_from_topk: bool  # otherwise the indices are an input
    formulas: tuple[str, ...]
    reader: str
    size: int
    seed: int

    def indices(self, ops: Any, x: Any) -> Any:
        indices = ops.topk(x, _COUNT)[1] if self.is_from_topk else x
        for formula in self.formulas:
            indices = ops.elementwise(formula, indices)
        return ops.reorder(indices, dtype="i64")

    def read(self, ops: Any, indices: Any, **name: str) -> Any:
        table = np.arange(self.size, dtype=np.float32)
        if self.reader == "subscript":
            return ops.elementwise("x0[x1] * 2", table, indices, **name)
        return ops.gather(table, indices, elements=self.reader == "elements", **name)


def draw_lookup(dice: Dice) -> Lookup | None:
    if not dice.chance(0.3):
        return None
    formulas = tuple(dice.choice(_FORMULAS).format(n=dice.integer(1, 12)) for _ in range(dice.integer(1, 3)))
    reader = dice.choice(("gather", "elements", "subscript"))
    return Lookup(dice.chance(0.7), formulas, reader, dice.integer(1, _LENGTH), dice.seed())


def lookup_faults(lookup: Lookup, ops: Ops) -> Iterator[str]:
    graph, random = samebits.Graph(), np.random.default_rng(lookup.seed)
    source = graph.input("x", (_LENGTH if lookup.is_from_topk else _COUNT,), "i32")
    graph.output("y", lookup.read(graph, lookup.indices(graph, source), name="lookup"))
    if lookup.is_from_topk:  # the first two reach both ends
        inputs = [np.arange(_LENGTH), -np.arange(_LENGTH), *(random.permutation(_LENGTH) for _ in range(_RUNS - 2))]
    else:
        inputs = [random.integers(-reach, reach, _COUNT) for reach in (2, 1 << 31, _LENGTH, 2)]
    for optimize in (True, False):
        model = samebits.load(graph, ops, optimize=optimize)
        for x in (each.astype(np.int32) for each in inputs):
            indices = lookup.indices(refimpl.backend, x)
            is_valid = -lookup.size <= indices.min() and indices.max() < lookup.size
            expected, got = lookup.read(refimpl.backend, indices).tolist() if is_valid else None, _result(model, x)
            if got != expected:
                yield f"with optimize={optimize}, for the indices {indices}: expected {expected}, got {got}"


def _result(model: samebits.Model, x: Array) -> list[float] | None:
    """None where the run is refused."""
    try:
        return model.run(x)["y"].tolist()
    except ArgumentError as error:
        if "node 'lookup'" not in str(error):
            raise
        return None
