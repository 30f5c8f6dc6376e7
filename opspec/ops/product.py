"""A matmul or a grouped GEMM in one form: batches of [rows, depth] times [columns, depth]."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from layouts import Layout
from layouts.arguments import integers
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.formats import MAX_RANK
from layouts.layout import Axis
from opspec.compressed import byte_type
from opspec.op import Problem
from opspec.ops.matmul import Gemm, Matmul

BATCH_RANK = MAX_RANK - 2
REPEATED = Axis(0, 1, 0, 0)


class Matrix(NamedTuple):
    """An operand by batch index, row and column. It repeats along an axis whose stride is 0."""

    number: int  # among the inputs
    dtype: str
    base: int
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, number: int, layout: Layout, own_axes: Sequence[int | None]) -> "Matrix":
        """`own_axes` names the layout's axis for each of the last axes here."""
        long = [axis if axis is not None and layout.written[axis] != 1 else None for axis in own_axes]
        base = sum(axis.offset(0) for index, axis in enumerate(layout.axes) if index not in long or axis.block == 1)
        axes = [REPEATED if axis is None else layout.axes[axis] for axis in long]
        axes = [Axis(0, 1, axis.stride, 0) if axis.block == 1 else axis for axis in axes]
        return cls(number, layout.dtype, base, (*[REPEATED] * (MAX_RANK - len(axes)), *axes))

    @property
    def rows(self) -> Axis:
        return self.axes[-2]

    @property
    def columns(self) -> Axis:
        return self.axes[-1]

    @property
    def is_strided(self) -> bool:
        return all(axis.block == 1 for axis in self.axes)

    def merged(self, axis: int, rows: int) -> "Matrix | None":
        """The matrix whose rows run on through a batch axis, if one stride does that."""
        if not self.is_strided or (rows > 1 and self.axes[axis].stride != rows * self.rows.stride):
            return None
        axes = list(self.axes)
        axes[axis], axes[-2] = REPEATED, self.rows if rows > 1 else axes[axis]
        return self._replace(axes=tuple(axes))


class Product:
    """The rows of a, y, bias and residual are m, and those of weights, scales and zero_points are n.

    In a grouped GEMM the last batch axis counts experts, and a and y repeat along it.
    """

    def __init__(self, problem: Problem[Gemm]) -> None:
        op, y = problem.op, problem.output
        self.op, roles = op, op.roles(problem.inputs)
        _, self.columns, self.depth = op.sizes(roles)
        own = _matmul_axes(op, roles, y) if isinstance(op, Matmul) else _GROUPED_AXES
        matrices = {}
        for number, (role, layout) in enumerate(roles.items()):
            axes = own[_SAME_AXES.get(role, role)]
            # An input's tail lanes are never read, and must not keep an axis of length 1 from repeating.
            matrices[role] = Matrix.of(number, layout, [None if a is None or layout.shape[a] == 1 else a for a in axes])
        self.a, self.weights, self.y = matrices["a"], matrices["weights"], Matrix.of(0, y, own["y"])
        self.offsets, self.bias, self.residual = matrices.get("offsets"), matrices.get("bias"), matrices.get("residual")
        self.scales, self.zero_points = matrices.get("scales"), matrices.get("zero_points")
        self.shape, self.written = (
            (*[1] * (MAX_RANK - len(own["y"])), *(1 if axis is None else sizes[axis] for axis in own["y"]))
            for sizes in (y.shape, y.written)
        )
        self.rows = self.shape[-2]
        self.batch = self.shape[:-2] if self.offsets is None else (*[1] * (BATCH_RANK - 1), roles["offsets"].shape[0])
        self.code_type = op.code_type or self.weights.dtype
        self.groups = roles["scales"].shape[-1] if self.scales else 1
        self.group_size = self.depth // self.groups
        self.arithmetic = op.accumulate if self.a.dtype in FLOATS else "scaled" if self.scales else "integer"
        self.epilogue = op.epilogue(problem.inputs)
        self.stays_integer = self.epilogue.stays_integer(problem)
        self.post_follows_rows = own["y"][-1] is None and problem.post_varies  # as it does with a vector for b
        if self.offsets is None and not self.post_follows_rows and self.shape == self.written:
            self._merge_batches()

    def _merge_batches(self) -> None:
        """Batches that share their weights become more rows, which fill tiles better."""
        for axis in reversed(range(BATCH_RANK)):
            if self.batch[axis] == 1:
                continue
            by_row = {name: matrix for name in ("a", "y", "bias", "residual") if (matrix := getattr(self, name))}
            merged = {name: matrix.merged(axis, self.rows) for name, matrix in by_row.items()}
            if self.weights.axes[axis] != REPEATED or None in merged.values():
                return
            vars(self).update(merged)
            self.rows *= self.batch[axis]
            self.batch = (*self.batch[:axis], 1, *self.batch[axis + 1 :])
            self.shape = self.written = (*self.batch, self.rows, self.columns)

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def weight_zero_points(self) -> Array | None:
        """`weight_zero_point` as one byte for each column, unless it is 0."""
        zeros = integers(self.op.weight_zero_point, "weight_zero_point")
        return np.resize(np.array(zeros, NUMPY[byte_type(self.code_type)]), self.columns) if any(zeros) else None


_SAME_AXES = {"scales": "weights", "zero_points": "weights", "residual": "y"}
_GROUPED_AXES: dict[str, Sequence[int | None]] = {
    "a": (0, 1),
    "weights": (0, 1, 2),
    "offsets": (0,),
    "bias": (0, None, 1),
    "y": (0, 1),
}


def _matmul_axes(op: Matmul, roles: dict[str, Layout], y: Layout) -> dict[str, Sequence[int | None]]:
    def depth_last(rank: int, is_swapped: bool) -> list[int | None]:
        return (
            [None, 0]
            if rank == 1
            else [*range(rank - 2), *((rank - 1, rank - 2) if is_swapped else (rank - 2, rank - 1))]
        )

    a_rank, b_rank = roles["a"].rank, roles["weights"].rank
    batch_rank = max(a_rank, b_rank, 2) - 2
    result = [*range(batch_rank), batch_rank if a_rank > 1 else None, y.rank - 1 if b_rank > 1 else None]
    missing = y.rank - roles.get("bias", y).rank
    return {
        "a": depth_last(a_rank, op.transpose_a),
        "weights": depth_last(b_rank, not op.transpose_b),
        "bias": [None if axis is None or axis < missing else axis - missing for axis in result],
        "y": result,
    }
