"""MVN's variants. Three keep a whole group in one kernel. The others measure, merge, and then run a `Transform`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpu.include.addressing import (
    INDEX_LIMIT,
    UNUSED_AXIS,
    Planes,
    Walk,
    divisor,
    index_of,
    placement_struct,
    shape_struct,
)
from gpu.include.post import post_code
from gpu.ops.movement.transform import Terms, Transform
from gpu.runtime.launch import (
    GROUP,
    Constant,
    Input,
    Launch,
    Output,
    Program,
    Scratch,
    Traits,
    Variant,
    also_for_nvidia,
    bytes_ahead,
    groups_for,
    power_of_two_above,
    require,
)
from gpu.runtime.structs import Struct
from layouts import Layout
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.mvn import LANE_DEPTH, Mvn, lane_count

_STATE_BYTES = 16  # Moments, and a group's terms
_ITEMS = 128  # a work-group that takes several rows; a small one waits less at barriers
_FILL = 256  # items for each compute unit
_LONGEST_COLUMN = 1024
_RULE = Struct("mvn.h", "Rule")


class _Groups:
    """The sizes that every variant needs."""

    def __init__(self, problem: Problem[Mvn]) -> None:
        op = problem.op
        self.problem, self.x, self.y = problem, problem.inputs[0], problem.output
        self.kept, self.reduced = op.split_axes(self.x.rank)
        self.length = op.group_length(self.x)
        self.count = self.x.count // self.length
        self.lanes = lane_count(self.length)
        self.segments = groups_for(self.length, self.lanes * LANE_DEPTH)
        inside_sqrt = op.eps_mode == "inside_sqrt"
        self.rule = _RULE(
            length=self.length,
            eps=op.eps,
            inside_sqrt=inside_sqrt,
            normalize_variance=op.normalize_variance,
            lanes=self.lanes,
        )

    def program(self, stem: str, **defines: Any) -> Program:
        return Program.of(f"mvn_{stem}.cl", {"SRC": self.x.dtype.upper()} | defines)

    def whole_program(self, stem: str, **defines: Any) -> Program:
        """For a kernel that writes the output too."""
        transform = {"DST": self.y.dtype.upper(), "PATH": "FLOAT", "TERMS": 3}
        return self.program(stem, **transform, **post_code(self.problem).defines, **defines)

    def planes(self, layout: Layout) -> Planes:
        """For kernels that keep a group in each feature of a pack."""
        is_by_feature = 1 in self.kept and all(layout.shape[axis] == 1 for axis in self.kept if axis > 1)
        require(is_by_feature, "groups are not features")
        planes = Planes.of(layout, batch=0 if 0 in self.kept else None)
        require(planes.has_packs, "features lie apart")
        return planes

    def in_stages(
        self, parts: int, measure: Callable[[Scratch], Launch], apply: Callable[[Transform], list[Launch]]
    ) -> list[Launch]:
        """`measure` writes `parts` states for each group, or its terms if there is only one."""
        terms = Scratch(self.count * _STATE_BYTES)
        strides = {axis: math.prod(self.x.shape[k] for k in self.kept if k > axis) for axis in self.kept}
        axes = [Axis(0, 1, strides[axis], 0) if axis in strides else UNUSED_AXIS for axis in range(self.x.rank)]
        last = apply(Transform(self.problem, self.x, self.y, terms=Terms(terms, 3, axes)))
        if parts == 1:
            return [measure(terms), *last]
        states = Scratch(self.count * parts * _STATE_BYTES)
        fours = power_of_two_above(groups_for(parts, 4))
        width = min(GROUP, fours)
        sizes = [np.int64(self.count), np.int64(parts), np.uint32(width), np.int64(fours // width)]
        merge = Launch(
            self.program("general"), "mvn_merge", groups_for(self.count * width), [states, terms, self.rule, *sizes]
        )
        return [measure(states), merge, *last]


def _rows(problem: Problem[Mvn], traits: Traits, fill: int = _FILL) -> list[Launch]:
    groups = _Groups(problem)
    x, y = groups.x, groups.y
    require(y.written == y.shape, "the output has tail lanes")
    walks = []
    for layout in (x, y):
        rows, elements = Walk.over(layout, groups.kept), Walk.over(layout, groups.reduced)
        require(elements.is_contiguous and len(elements.dims) <= 1, "a group's elements lie apart")
        walks.append(rows._replace(base=rows.base + elements.base))
    steps = [groups.length, *(walk.base for walk in walks), *(stride for walk in walks for _, stride in walk.dims)]
    segments = power_of_two_above(groups.segments)
    has_room = (
        segments == 1 and groups.count * groups.lanes <= fill * traits.compute_units
    )  # then shorter items end sooner
    run = math.gcd(1 if has_room else 2, *steps)
    axis = problem.feature_axis
    in_row = problem.post_varies and axis in groups.reduced
    spans_batch = axis == 1 and 0 in groups.reduced and x.shape[0] > 1
    require(not (in_row and spans_batch), "each feature comes several times in a row")
    after = [
        math.prod(x.shape[a] for a in axes if axis is not None and a > axis) for axes in (groups.kept, groups.reduced)
    ]
    features = divisor(after[0]), divisor(1 if in_row else problem.features), divisor(after[1])
    width = segments * groups.lanes // run
    require(width <= (GROUP if traits.is_emulated else 2 * GROUP), "a group does not fit in a work-group's registers")
    require(groups.count * width < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    items = max(_ITEMS, width) if traits.is_gpu else GROUP
    is_one_wave = has_room or (
        traits.is_gpu and groups.length <= 16 * groups.lanes and groups.count * width <= 2 * fill * traits.compute_units
    )
    changes = "NEVER" if not in_row else "WITH_EACH" if after[1] == 1 else "NOW_AND_THEN"
    defines = {"RUN": run, "ITEMS": items, "FEATURE_CHANGES": changes, "IS_GPU": traits.is_gpu}
    defines |= {"SEGMENTS": segments, "EARLY": changes == "WITH_EACH" and is_one_wave, **_row_depths(groups, traits)}
    program = groups.whole_program("rows", **defines)
    buffers = Input(0), Output(0), post_code(problem).table
    arguments = [*buffers, groups.rule, *(w.pack() for w in walks), np.uint32(groups.count), bytes_ahead(x), *features]
    return [Launch(program, "mvn_rows", groups_for(groups.count * width, items), arguments, items, reads_early=(2,))]


def _row_depths(groups: _Groups, traits: Traits) -> dict[str, Any]:
    """The more is compiled in, the shorter is the kernel, and the more programs there are."""
    step = 4 if not traits.is_emulated else 16 if traits.is_gpu else LANE_DEPTH
    depth = min(groups_for(groups.length, step * groups.lanes) * step, LANE_DEPTH)
    least = depth - step if groups.segments == 1 else 0
    return {"ROW_DEPTH": depth, "LEAST_DEPTH": least, "LANES": "rule.lanes" if traits.is_emulated else groups.lanes}


def _runs(problem: Problem[Mvn], traits: Traits) -> list[Launch]:
    groups = _Groups(problem)
    origins, elements = Walk.over(groups.x, groups.kept), Walk.over(groups.x, groups.reduced)
    require(elements.is_contiguous, "a group's elements lie apart")
    steps = groups.length, origins.base + elements.base, *(stride for _, stride in origins.dims)
    narrow = max(4, 8 // groups.x.itemsize)
    is_aligned = len(elements.dims) == 1 and math.gcd(narrow, *steps) == narrow
    run, depth = (narrow, 8) if is_aligned else (min(8, 16 // groups.x.itemsize), 4)
    width = groups.lanes // run
    items = groups.count * groups.segments * width
    require(items < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    program = groups.program("runs", RUN=run, DEPTH=depth, ALIGNED=is_aligned, ITEMS=_ITEMS)
    sizes = [
        origins.pack(),
        elements.pack(),
        bytes_ahead(groups.x),
        divisor(width),
        divisor(groups.segments),
        np.uint32(groups.count),
    ]

    def measure(results: Scratch) -> Launch:
        arguments = [Input(0), results, groups.rule, *sizes]
        return Launch(program, "mvn_runs", groups_for(items, _ITEMS), arguments, _ITEMS)

    return groups.in_stages(groups.segments, measure, lambda transform: transform.with_table_if_faster(traits))


def _short_packs(problem: Problem[Mvn], traits: Traits) -> list[Launch]:
    groups = _Groups(problem)
    require(groups.segments == 1, "a group has more than one segment")
    source, target = groups.planes(groups.x), groups.planes(groups.y)
    require(target.covers_tails and groups.y.written[0] == groups.y.shape[0], "the output's batch has tail lanes")
    is_small = traits.is_gpu and groups.lanes <= 64 and groups.count * groups.lanes <= _FILL * traits.compute_units
    most = 1 if is_small else 4
    pack, packs = min(source.feature_run(most), target.feature_run(most)), GROUP // groups.lanes
    features, written = groups.y.shape[1], groups.y.written[1]
    tiles = groups_for(written, packs * pack)
    work_groups = groups.count // features * tiles
    require(max(work_groups, written) < INDEX_LIMIT // GROUP, "an index needs more than 31 bits")
    program = groups.whole_program(
        "short_packs",
        PACK=pack,
        DEPTH=16 if traits.is_gpu else 4,
        BLOCKED=min(source.feature.block, target.feature.block) > 1,
    )
    sizes = [source.pack(), target.pack(), divisor(packs), divisor(tiles), np.uint32(features), np.uint32(written)]
    arguments = [Input(0), Output(0), post_code(problem).table, groups.rule, *sizes]
    return [Launch(program, "mvn_short_packs", work_groups, arguments, reads_early=(2,))]


def _packs(problem: Problem[Mvn], traits: Traits) -> list[Launch]:
    groups = _Groups(problem)
    x, planes = groups.x, groups.planes(groups.x)
    features, pack = x.shape[1], planes.feature_run(max(4, 8 // x.itemsize))
    side_by_side = min(features, 64 if planes.feature.block == 1 else planes.feature.block)
    # A part has at least 8 lanes, and no more than a segment.
    packs = max(GROUP // groups.lanes, min(GROUP // 8, power_of_two_above(groups_for(side_by_side, pack))))
    parts, tiles = groups.segments * groups.lanes * packs // GROUP, groups_for(features, packs * pack)
    work_groups = groups.count // features * tiles * parts
    require(max(work_groups, features) < INDEX_LIMIT // GROUP, "an index needs more than 31 bits")
    program = groups.program("packs", PACK=pack, DEPTH=8, BLOCKED=planes.feature.block > 1)
    sizes = [planes.pack(), *map(divisor, (packs, parts, tiles)), np.uint32(features)]

    def measure(results: Scratch) -> Launch:
        return Launch(program, "mvn_packs", work_groups, [Input(0), results, groups.rule, *sizes])

    return groups.in_stages(parts, measure, lambda transform: transform.with_table_if_faster(traits))


def _columns(problem: Problem[Mvn], traits: Traits) -> list[Launch]:
    groups = _Groups(problem)
    x, y = groups.x, groups.y
    require(groups.length <= _LONGEST_COLUMN, f"a group has more than {_LONGEST_COLUMN} elements")
    features = index_of(problem.feature_axis, range(x.rank))
    box = [y.written[axis] for axis in groups.reduced]
    indices = np.indices(box).reshape(len(box), math.prod(box))
    is_tail = (indices >= np.array([x.shape[axis] for axis in groups.reduced], np.int64)[:, None]).any(axis=0)
    elements = np.zeros((math.prod(box), 4), np.int64)
    for axis, index in zip(groups.reduced, indices[:, np.argsort(is_tail, kind="stable")], strict=True):
        elements[:, :3] += np.stack([axes[axis].offset(index) for axes in (x.axes, y.axes, features)], axis=1)
    order = sorted(groups.kept, key=lambda axis: -x.axes[axis].step)
    placements = [placement_struct([axes[axis] for axis in order]) for axes in (x.axes, y.axes, features)]
    shapes = [shape_struct([shape[axis] for axis in order]) for shape in (y.shape, y.written)]
    count = math.prod(y.written[axis] for axis in order)
    buffers = Input(0), Output(0), post_code(problem).table
    arguments = [
        *buffers,
        groups.rule,
        Constant(elements),
        np.int32(len(elements)),
        *placements,
        *shapes,
        np.int64(count),
    ]
    return [Launch(groups.whole_program("columns"), "mvn_columns", groups_for(count), arguments)]


def _general(problem: Problem[Mvn], traits: Traits) -> list[Launch]:
    groups = _Groups(problem)
    sizes = [*_part_of(groups.x, groups.kept), *_part_of(groups.x, groups.reduced)]

    def measure(results: Scratch) -> Launch:
        arguments = [Input(0), results, groups.rule, *sizes, np.int64(groups.count), np.int64(groups.segments)]
        items = groups.count * groups.segments * groups.lanes
        return Launch(groups.program("general"), "mvn_measure", groups_for(items), arguments)

    return groups.in_stages(groups.segments, measure, lambda transform: [transform.general(traits)])


def _part_of(x: Layout, axes: Sequence[int]) -> tuple[bytes, bytes]:
    return placement_struct([x.axes[axis] for axis in axes]), shape_struct([x.shape[axis] for axis in axes])


def _scratch_is_large(problem: Problem[Mvn], traits: Traits) -> str | None:
    groups = _Groups(problem)
    is_large = groups.length * (groups.x.itemsize + groups.y.itemsize) < 20 * _STATE_BYTES
    return "groups this short would need scratch of over 5% of the operands" if is_large else None


def _wastes_bandwidth(problem: Problem[Mvn], traits: Traits) -> str | None:
    groups = _Groups(problem)
    is_wasteful = groups.lanes > 64 and groups.x.count > 1 << (21 if groups.lanes == 128 else 19)
    return "its narrow loads cost a tensor this large more than the launches that it saves" if is_wasteful else None


def _groups_are_few(problem: Problem[Mvn], traits: Traits) -> str | None:
    is_few = _Groups(problem).count < 32 * traits.compute_units and not _scratch_is_large(problem, traits)
    return "too few groups to give each just one work-item" if is_few else None


VARIANTS = (
    *also_for_nvidia(Variant("rows", _rows, tiles=lambda *_: {"few items": partial(_rows, fill=0)})),
    *also_for_nvidia(Variant("runs", _runs, slow_when=_scratch_is_large)),
    *also_for_nvidia(Variant("short_packs", _short_packs, slow_when=_wastes_bandwidth)),
    *also_for_nvidia(Variant("packs", _packs, slow_when=_scratch_is_large)),
    Variant("columns", _columns, slow_when=_groups_are_few),
    Variant("general", _general),
)
