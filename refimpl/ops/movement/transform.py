"""The elementwise pass behind reorder and MVN: load, subtract and scale, post-ops, store."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import Tensor
from layouts.dtypes import Array
from opspec.op import Problem
from refimpl.access.memory import Reader, Runs, Writer, load, reader, runs_between, store, writer
from refimpl.access.tiling import Placement, strided, tilings
from refimpl.arithmetic.intrinsics import fma
from refimpl.arithmetic.post import Chain, apply_chain, chain_of
from refimpl.runtime.jit import jit
from refimpl.runtime.scratch import aligned
from refimpl.runtime.threads import in_parallel


class Walk(NamedTuple):
    """Where one operand keeps each tile."""

    origins: Array
    runs: Runs


class Transform:
    """Writes post(x), post(x - t0) or post(fma(x - t0, t1, t2)), for 0, 1 or 3 rows of terms.

    `term_placement` finds an element's column in the terms. `source` stands in for the input's own placement.
    """

    def __init__(
        self, problem: Problem[Any], term_placement: Placement | None = None, source: Placement | None = None
    ) -> None:
        x, y = problem.inputs[0], problem.output
        varying_axis = problem.feature_axis if problem.post_varies else None
        features = strided(int(axis == varying_axis) for axis in range(x.rank))
        operands = [y.axes, source or x.axes, term_placement or strided([0] * x.rank), features]
        self._chain = chain_of(problem.post, problem.features if problem.post_varies else 1)
        self._tilings = []
        for origins, offsets in tilings(x.shape, operands):
            slots = np.arange(len(offsets[0]))
            walks = [Walk(o, runs_between(each, slots)) for o, each in zip(origins, offsets, strict=True)]
            self._tilings.append((len(slots), walks))

    def run(self, x: Tensor, y: Tensor, terms: Array | None = None) -> None:
        rows = np.empty((0, 1), np.float32) if terms is None else terms
        for size, walks in self._tilings:
            in_parallel(partial(self._part, x, y, rows, size, walks), len(walks[0].origins), size)

    def _part(
        self, x: Tensor, y: Tensor, terms: Array, size: int, walks: Sequence[Walk], start: int, stop: int
    ) -> None:
        scratch = aligned((1 + len(terms) + len(self._chain.table), size), np.float32)
        tables = (reader(terms), *terms.shape), (reader(self._chain.table), *self._chain.table.shape)
        _transform(start, stop, reader(x.buffer), writer(y.buffer), tables, self._chain, tuple(walks), scratch)


@jit
def _transform(
    start: int, stop: int, x: Reader, y: Writer, tables: Any, chain: Chain, walks: tuple[Walk, ...], scratch: Array
) -> None:
    target, source, term_walk, feature_walk = walks
    term_count = tables[0][1]
    values, terms, parameters = scratch[0], scratch[1 : 1 + term_count], scratch[1 + term_count :]
    for tile in range(start, stop):
        _spread(tables[0], term_walk, tile, start, terms)
        _spread(tables[1], feature_walk, tile, start, parameters)
        load(x, source.origins[tile], source.runs, values)
        if term_count == 1:
            for i in range(len(values)):
                values[i] = values[i] - terms[0, i]
        elif term_count == 3:
            for i in range(len(values)):
                values[i] = fma(values[i] - terms[0, i], terms[1, i], terms[2, i])
        apply_chain(chain, parameters, values, len(values))
        store(y, target.origins[tile], target.runs, values)


@jit
def _spread(table: tuple[Reader, int, int], walk: Walk, tile: int, first_tile: int, columns: Array) -> None:
    """Gives each slot its column of the table, unless the tile before had the same ones."""
    source, rows, row_length = table
    if tile == first_tile or walk.origins[tile] != walk.origins[tile - 1]:
        for row in range(rows):
            load(source, row * row_length + walk.origins[tile], walk.runs, columns[row])
