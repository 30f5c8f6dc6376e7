"""A problem of attention, as the macros and arguments of attention.h."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpu.include.addressing import INDEX_LIMIT, UNUSED_AXIS, axis_struct, divisor
from gpu.include.post import post_code
from gpu.ops.movement.zero_tails import zero_tails
from gpu.runtime.launch import GROUP, Input, Launch, Output, Program, Scratch, Traits, groups_for, require
from gpu.runtime.structs import Struct
from layouts import Layout
from opspec.op import Problem
from opspec.ops.attention import SPAN, Attention

_ARGS = Struct("attention.h", "AttentionArgs")
_STRIDES = Struct("attention.h", "Strides")
_COUNTS = Struct("attention.h", "Counts")
_FOLD_ITEMS, _FOLD_COLUMNS = 128, 32
_MOST_SPANS_IN_TURN = 48
MOST_SPLIT_ROWS = 64  # a row has a partial result for each span, so more of them would not take linear memory


class Tiling(NamedTuple):
    rows: int
    width: int
    items: int
    splits: int | None = None  # the work-groups that share a tile's keys
    most_groups: int | None = None  # for a kernel whose work-groups take one tile after another
    abreast: int = 1  # see `tile_at`


class AttentionCall:
    def __init__(self, problem: Problem[Attention]) -> None:
        self.problem, self.op, self.post = problem, problem.op, post_code(problem)
        self.layouts = dict(zip(self.op.roles, problem.inputs, strict=True))
        self.buffers: dict[str, Any] = {name: Input(number) for number, name in enumerate(self.op.roles)}
        self.batch, heads, self.queries, self.depth = self.layouts["q"].shape
        _, self.key_heads, self.keys, self.width = self.layouts["v"].shape
        self.group = heads // self.key_heads
        self.rows, self.spans = self.queries * self.group, groups_for(self.keys, SPAN)

    def tiles(self, rows: int, width: int) -> int:
        return self.batch * self.key_heads * groups_for(self.rows, rows) * groups_for(self.width, width)

    def splits_for(self, rows: int, width: int, places: int) -> int:
        """Enough to fill the device, which has `places` for work-groups."""
        require(self.rows <= MOST_SPLIT_ROWS, f"more than {MOST_SPLIT_ROWS} queries share a head of k and v")
        spans = min(self.spans, groups_for(self.op.reach, SPAN) + 1) if self.op.causal else self.spans
        return max(1, min(spans, places // self.tiles(rows, width)))

    def launches(self, kernel: str, tiling: Tiling, defines: Mapping[str, Any], traits: Traits) -> list[Launch]:
        counts = [self.buffers.get("lengths"), self.buffers.get("query_lengths")]
        sources = [*(self.buffers.get(name) for name in ("q", "k", "v", "mask")), *counts, self.post.table]
        defines = self._defines(traits) | {"ROWS": tiling.rows, "WIDTH": tiling.width, **defines}
        program = Program.of(f"{kernel}.cl", defines | {"SPLIT": tiling.splits is not None})
        tails = zero_tails(self.problem.output, traits)
        if tiling.splits is None:
            return [self._launch(program, kernel, tiling, [*sources, Output(0)]), *tails]
        floats = self.batch * self.key_heads * self.rows * max(self.spans, 1) * (self.width + self.width % 2 + 2)
        partials = Scratch(4 * floats)
        fold = self._fold([partials, *counts, self.post.table, Output(0)], traits)
        return [self._launch(program, kernel, tiling, [*sources, partials]), fold, *tails]

    def _fold(self, buffers: list[Any], traits: Traits) -> Launch:
        """On a CPU, which gains nothing by either kernel, the sizes are such that small problems take every path."""
        is_long = self.spans > _MOST_SPANS_IN_TURN and self.tiles(1, _FOLD_COLUMNS) <= 4 * traits.compute_units
        if is_long if traits.is_gpu else self.spans > 3:
            kernel, tiling = "attention_fold_many", Tiling(1, _FOLD_COLUMNS, GROUP)
            defines = {"COLUMNS": _FOLD_COLUMNS, "AHEAD": 128 if traits.is_gpu else 16}
        else:
            kernel, tiling = "attention_fold", Tiling(1, _FOLD_ITEMS, _FOLD_ITEMS)
            defines = {"ITEMS": _FOLD_ITEMS, "AHEAD": 8 if traits.is_gpu else 2}
        return self._launch(Program.of(f"{kernel}.cl", self._defines(traits) | defines), kernel, tiling, buffers)

    def _defines(self, traits: Traits) -> dict[str, Any]:
        dtypes = {name: layout.dtype.upper() for name, layout in self.layouts.items()}
        return self.post.defines | {
            "Q_TYPE": dtypes["q"],
            "K_TYPE": dtypes["k"],
            "V_TYPE": dtypes["v"],
            "MASK_TYPE": dtypes.get("mask", "NO_MASK"),
            "WEIGHT_TYPE": dtypes["v"] if self.op.accumulate == "hopper" else "F32",
            "DST": self.problem.output.dtype.upper(),
            "IS_GPU": traits.is_gpu,
        }

    def _launch(self, program: Program, kernel: str, tiling: Tiling, buffers: list[Any]) -> Launch:
        groups = self.tiles(tiling.rows, tiling.width) * (tiling.splits or 1)
        require(groups < INDEX_LIMIT, "an index needs more than 31 bits")
        args = _ARGS(
            **{name: _strides(self.layouts.get(name)) for name in ("q", "k", "v", "mask")},
            y=_strides(self.problem.output),
            lengths=_counts(self.layouts.get("lengths"), self.keys),
            query_lengths=_counts(self.layouts.get("query_lengths"), self.queries),
            group=divisor(self.group),
            key_heads=divisor(self.key_heads),
            row_tiles=divisor(groups_for(self.rows, tiling.rows)),
            column_tiles=divisor(groups_for(self.width, tiling.width)),
            splits=divisor(tiling.splits or 1),
            abreast=divisor(tiling.abreast),
            tiles=groups,
            rows=self.rows,
            depth=self.depth,
            width=self.width,
            spans=self.spans,
            reach=self.op.reach,
            is_causal=self.op.causal,
            aligns_at_end=self.op.align == "end",
            scale=self.op.base_2_scale(self.depth),
        )
        return Launch(program, kernel, min(groups, tiling.most_groups or groups), [*buffers, args], tiling.items)


def _strides(x: Layout | None) -> bytes:
    """Missing axes, and those of size 1, broadcast."""
    axes, base = [UNUSED_AXIS] * 4, 0
    for number, (size, axis) in enumerate(zip(x.shape, x.axes, strict=True), 4 - x.rank) if x else ():
        if size > 1:
            axes[number] = axis
        if size <= 1 or number >= 2:
            base += axis.offset(0)
    batch, head, row, column = axes
    return _STRIDES(
        batch=axis_struct(batch),
        head=axis_struct(head),
        base=base,
        row=row.stride,
        column=column.stride,
        has_pairs=x is not None and x.rank > 0 and x.shape[-1] % 2 == 0 and has_runs(x, 2),
    )


def has_runs(x: Layout, run: int) -> bool:
    """Whether every row is contiguous, and starts at a multiple of `run`."""
    leading = [axis for size, axis in zip(x.shape[:-1], x.axes, strict=False) if size > 1]
    steps = [step for axis in leading for step in (axis.stride, axis.inner_stride)]
    return x.axes[-1].stride == 1 and all(each % run == 0 for each in (x.offset([0] * x.rank), *steps))


def _counts(x: Layout | None, most: int) -> bytes:
    return _COUNTS(base=x.offset([0]) if x else 0, most=most, is_i64=x is not None and x.dtype == "i64")
