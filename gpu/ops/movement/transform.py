"""The elementwise pass behind reorder and MVN: load, subtract and scale, post-ops, store."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, UNUSED_AXIS, Planes, divisor, index_of, placement_struct, shape_struct
from gpu.include.post import post_code
from gpu.runtime.launch import (
    GROUP,
    Declined,
    Input,
    Launch,
    Output,
    Program,
    Scratch,
    Traits,
    groups_for,
    looping_groups,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.layout import Axis
from opspec.op import Problem

_DEPTH = 4  # loads in flight per item
_TILE_DEPTH = 2
_TILE_FEATURES = 32
BITS_OF_SIZE = {1: "u8", 2: "f16", 4: "i32", 8: "i64"}  # copies of one width share a program
_TABLE_PAYS_FROM = 1 << 21  # elements; below that, it saves less than its launch costs
_ARGS = Struct("transform.h", "TransformArgs")


class Terms(NamedTuple):
    """Numbers that each element has subtracted (1 each), or is normalised with (3 each)."""

    buffer: Any
    each: int
    axes: Sequence[Axis]
    base: int = 0


class _View(NamedTuple):
    source: Planes
    target: Planes
    batches: int  # these two count tail lanes
    features: int
    args: bytes


@dataclass(frozen=True)
class Transform:
    """Each method describes one kernel for the pass, or raises Declined."""

    problem: Problem[Any]
    x: Layout
    y: Layout
    path: str = "float"
    terms: Terms | None = None
    source: Input = Input(0)  # noqa: RUF009

    def with_table_if_faster(self, traits: Traits) -> list[Launch]:
        if not self.table_is_slow():
            with suppress(Declined):
                return self.table(traits)
        return [self.fastest(traits)]

    def fastest(self, traits: Traits) -> Launch:
        for method in (self.runs, self.packs, self.to_packs, self.from_packs):
            try:
                return method(traits)
            except Declined:
                continue
        return self.general(traits)

    def general(self, traits: Traits) -> Launch:
        y = self.y
        order = y.memory_order
        features = index_of(self.problem.feature_axis, range(y.rank))
        terms = self.terms or Terms(None, 0, [UNUSED_AXIS] * y.rank)
        placements = [[axes[axis] for axis in order] for axes in (self.x.axes, y.axes, terms.axes, features)]
        structs = [placement_struct(axes, terms.base if axes is placements[2] else 0) for axes in placements]
        shapes = [shape_struct([shape[axis] for axis in order]) for shape in (y.shape, y.written)]
        count = math.prod(y.written)
        groups = looping_groups(count, traits)
        return self._launch("general", {}, groups, [*structs, *shapes, np.int64(count)])

    def runs(self, traits: Traits) -> Launch:
        require(self.y.written == self.y.shape, "the output has tail lanes")
        view = self._first_view([(None, None), (0, None), (0, 1)])
        positions = view.target.positions.size
        require(view.source.positions.is_contiguous and view.target.positions.is_contiguous, "positions lie apart")
        require(positions >= min(8, self.y.count), "too few positions lie side by side")
        run = self._vector()
        is_aligned = self.terms is not None and all(side.has_aligned_runs(run) for side in (view.source, view.target))
        width, items = _spread(groups_for(positions + (0 if is_aligned else run - 1), run), _DEPTH, GROUP)
        arguments = [view.args, divisor(items), divisor(view.features), np.uint32(width)]
        groups = _groups(view.batches * view.features * items)
        return self._launch("runs", {"RUN": run, "DEPTH": _DEPTH, "ALIGNED": is_aligned}, groups, arguments)

    def packs(self, traits: Traits) -> Launch:
        has_steps = self.terms is not None or self.problem.post_varies
        most = min(self._vector(), 8) if has_steps else self._vector()  # each feature's step takes registers
        return self._packs(traits, most, 5 if has_steps else 1, table=False)[0]

    def table(self, traits: Traits) -> list[Launch]:
        require(self.path == "float" and self.x.itemsize == self.y.itemsize == 1, "needs arithmetic from 8 to 8 bits")
        return self._packs(traits, 16, 4, table=True)

    def table_is_slow(self) -> str | None:
        is_small = self.y.count < _TABLE_PAYS_FROM or math.prod(self.y.shape[2:]) < 4096
        return "too small to pay for a table" if is_small else None

    def to_packs(self, traits: Traits) -> Launch:
        view = self._first_view([(0, 1)])
        return self._transpose(view, view.source, view.target, to_packs=True)

    def from_packs(self, traits: Traits) -> Launch:
        require(self.y.written == self.y.shape, "the output has tail lanes")
        view = self._first_view([(0, 1)])
        return self._transpose(view, view.target, view.source, to_packs=False)

    def _packs(self, traits: Traits, most: int, most_rounds: int, table: bool) -> list[Launch]:
        has_few_positions = math.prod(self.y.shape[2:]) < GROUP
        view = self._first_view([(None, 1), (0, 1)] if has_few_positions else [(0, 1)])
        require(view.source.has_packs and view.target.has_packs, "features lie apart")
        pack = min(view.source.feature_run(most), view.target.feature_run(most))
        blocks = [side.feature.block for side in (view.source, view.target)]
        if table:
            packs = power_of_two_above(groups_for(min(view.features, _TILE_FEATURES), pack))
        else:
            tile = view.features if max(blocks) == 1 else max(blocks) if min(blocks) > 1 else max(*blocks, 64)
            packs = groups_for(min(view.features, tile), pack)
        depth = 2 if most_rounds == 1 else _DEPTH  # with little to set up, more and smaller items end more evenly
        tiles, positions = groups_for(view.features, packs * pack), view.target.positions.size
        loads = view.batches * tiles * packs * positions
        # An item takes more rounds only once there are enough items to fill the device.
        rounds = max(1, min(most_rounds, loads // (depth * 1024 * traits.compute_units), positions // depth))
        widest = power_of_two_above(groups_for(GROUP, packs))
        width, items = _spread(positions, depth * rounds, widest, widest if table else 1)
        arguments = [view.args, *map(divisor, (packs, items, tiles)), np.uint32(width), np.uint32(rounds)]
        defines = {"PACK": pack, "DEPTH": depth, "TABLE": table, "BLOCKED": min(blocks) > 1}
        launch = self._launch("packs", defines, _groups(view.batches * tiles * items * packs), arguments)
        if not table:
            return [launch]
        source, target, terms, post, *_ = launch.arguments
        rows = tiles * packs * pack
        results, groups = Scratch(view.batches * rows * GROUP), _groups(view.batches * rows * GROUP)
        tabulate = Launch(launch.program, "transform_table", groups, [results, terms, post, view.args, divisor(rows)])
        return [tabulate, replace(launch, arguments=[source, target, results, post, *arguments])]

    def _transpose(self, view: _View, in_runs: Planes, in_packs: Planes, to_packs: bool) -> Launch:
        require(in_runs.positions.is_contiguous, "positions lie apart on both sides")
        require(in_packs.has_packs, "features lie apart on both sides")
        run = self._vector()
        pack = in_packs.feature_run(run)
        wanted = in_packs.feature.block if in_packs.feature.block > 1 else _TILE_FEATURES
        features = max(pack, min(wanted, _TILE_FEATURES, power_of_two_above(view.features)))
        feature_tiles = groups_for(view.features, features)
        position_tiles = groups_for(in_runs.positions.size, GROUP * run * _TILE_DEPTH // features)
        defines = {"RUN": run, "PACK": pack, "DEPTH": _TILE_DEPTH, "TO_PACKS": to_packs}
        arguments = [view.args, divisor(feature_tiles), divisor(position_tiles), np.uint32(features.bit_length() - 1)]
        groups = _groups(view.batches * feature_tiles * position_tiles * GROUP)
        return self._launch("transpose", defines, groups, arguments)

    def _vector(self) -> int:
        """The elements in 16 bytes of the wider dtype."""
        return 16 // max(self.x.itemsize, self.y.itemsize)

    def _first_view(self, splits: Sequence[tuple[int | None, int | None]]) -> _View:
        """The first choice of a batch axis and a feature axis that describes both tensors."""
        reason = "has too few axes"
        for split in splits:
            try:
                if all(axis is None or axis < self.y.rank for axis in split):
                    return self._view(*split)
            except Declined as declined:
                reason = str(declined)  # the exception would tie the caller's tensors into a cycle
        raise Declined(reason)

    def _view(self, batch: int | None, feature: int | None) -> _View:
        require(not self.problem.post_varies or self.problem.feature_axis == feature, "post-ops vary along positions")
        source, target = Planes.of(self.x, batch, feature), Planes.of(self.y, batch, feature)
        require(target.covers_tails, "a position axis has tail lanes")
        sizes = [
            1 if axis is None else shape[axis] for shape in (self.y.shape, self.y.written) for axis in (batch, feature)
        ]
        require(max(sizes) < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
        batches, features, written_batches, written_features = sizes
        term_base, batch_stride, feature_stride = self._term_strides(batch, feature)
        args = _ARGS(
            source=source.pack(),
            target=target.pack(),
            term_base=term_base,
            term_batch_stride=batch_stride,
            term_feature_stride=feature_stride,
            batches=batches,
            features=features,
            positions=target.positions.size,
            written_batches=written_batches,
            written_features=written_features,
        )
        return _View(source, target, written_batches, written_features, args)

    def _term_strides(self, batch: int | None, feature: int | None) -> Iterator[int]:
        terms = self.terms or Terms(None, 0, [UNUSED_AXIS] * self.y.rank)
        varying = [axis for axis, size in enumerate(self.y.shape) if size > 1 and terms.axes[axis] != UNUSED_AXIS]
        require(set(varying) <= {batch, feature}, "the mean varies along positions")
        require(all(terms.axes[axis].block == 1 for axis in varying), "the mean is in a blocked format")
        yield terms.base + sum(axis.offset(0) for axis in terms.axes)
        yield from (0 if axis is None else terms.axes[axis].stride for axis in (batch, feature))

    def _launch(self, kernel: str, defines: dict[str, Any], groups: int, arguments: Sequence[Any]) -> Launch:
        post = post_code(self.problem)
        buffer, count = self.terms[:2] if self.terms else (None, 0)
        shared = conversion_defines(self.x, self.y, self.path) | {"TERMS": count}
        program = Program.of(f"transform_{kernel}.cl", shared | post.defines | defines)
        return Launch(program, f"transform_{kernel}", groups, [self.source, Output(0), buffer, post.table, *arguments])


def conversion_defines(x: Layout, y: Layout, path: str) -> dict[str, Any]:
    source, target = (BITS_OF_SIZE[side.itemsize] if path == "copy" else side.dtype for side in (x, y))
    return {"SRC": source.upper(), "DST": target.upper(), "PATH": path.upper()}


def _spread(places: int, depth: int, widest: int, narrowest: int = 1) -> tuple[int, int]:
    """The width for `first_place`, and how many items then cover the places."""
    width = max(narrowest, min(widest, power_of_two_above(groups_for(places, 4 * depth))))
    return width, groups_for(places, width * depth) * width


def _groups(items: int) -> int:
    require(items < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    return groups_for(items)
