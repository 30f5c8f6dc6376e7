"""What the launchers of matmul and grouped GEMM share: macros, arguments, and the structs of gemm_tiles.h."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu.include.addressing import INDEX_LIMIT, divisor, placement_struct, shape_struct
from gpu.include.epilogue import epilogue_code
from gpu.ops.movement.transform import BITS_OF_SIZE
from gpu.runtime.launch import Constant, Input, Launch, Output, Packed, Program, groups_for, require
from gpu.runtime.structs import Struct
from layouts.dtypes import FLOATS, ITEMSIZE
from layouts.formats import MAX_RANK
from layouts.layout import Axis
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import REPEATED, Matrix, Product

LONGEST_ROW = 1 << 23  # of the kernels whose offsets within a tile have 32 bits
_LARGEST = INDEX_LIMIT - (1 << 16)
_PIECE = 8  # the elements that gemm_pieces.h loads at once

_OFFSETS = Struct("gemm.h", "Offsets")
_MATRIX = Struct("gemm_tiles.h", "Matrix")
_ARGS = Struct("gemm_tiles.h", "GemmArgs")


class Operand(NamedTuple):
    """A kernel's argument, and where its elements lie."""

    buffer: Any
    matrix: Matrix

    @classmethod
    def of(cls, matrix: Matrix | None) -> "Operand":
        return cls(Input(matrix.number), matrix) if matrix else cls(None, Matrix(0, "f32", 0, (REPEATED,) * MAX_RANK))


class GemmCall(Product):
    """A product with its kernel arguments."""

    def __init__(self, problem: Problem[Gemm]) -> None:
        super().__init__(problem)
        self.post = epilogue_code(problem, self.epilogue)
        self.code_bits = 0 if self.code_type in FLOATS else int(self.code_type[1])
        self.weight_bits = self.code_bits or 8 * ITEMSIZE[self.weights.dtype]
        self.stored_weight_bytes = problem.inputs[1].nbytes
        self.zeros = Operand.of(self.zero_points)
        if (values := self.weight_zero_points) is not None:
            axes = (*[REPEATED] * (MAX_RANK - 2), Axis(0, 1, 1, 0), REPEATED)
            self.zeros = Operand(Constant(values), Matrix(0, "u8", 0, axes))

    @property
    def rows_each(self) -> float:
        """For one matrix of weights, on average. Few rows cannot reach many experts."""
        return self.rows if self.offsets is None else max(1, self.rows / max(self.batches, 1))

    @property
    def has_many_groups(self) -> bool:
        """Of exact sums, each with its scale."""
        return self.arithmetic == "scaled" and self.groups > 1

    def tiles(self, height: int, width: int) -> int:
        """About how many of this size hold rows."""
        used = self.batches if self.offsets is None else min(self.batches, self.rows)
        return used * groups_for(math.ceil(self.rows_each), height) * groups_for(self.columns, width)

    def tile_rows(self, height: int) -> int:
        """The rows that are copied for a tile. Copies past a matrix's end are slow, so tiles share rows evenly."""
        is_even = self.offsets is None and not self.code_bits
        return groups_for(self.rows, groups_for(self.rows, height)) if is_even else min(self.rows, height)

    def program(self, file: str, **defines: Any) -> Program:
        output = {
            "BIAS_TYPE": (self.bias.dtype if self.bias else self._usual_bias_type()).upper(),
            "BIAS_BY_ROW": self.bias is not None and self.bias.rows != REPEATED,
        }
        return self.weights_program(file, **output, **self.post.defines, **defines)

    def weights_program(self, file: str, **defines: Any) -> Program:
        """For a kernel that writes no output."""
        operands = {
            "A_TYPE": self.a.dtype.upper(),
            "W_TYPE": self.weights.dtype.upper(),
            "SCALE_TYPE": Operand.of(self.scales).matrix.dtype.upper(),
            "CODE_BITS": self.code_bits,
            "SIGNED_CODES": self.code_type.startswith("i"),
            "ARITHMETIC": self.arithmetic.upper(),
        }
        return Program.of(file, operands | defines)

    def _usual_bias_type(self) -> str:
        """A problem without a bias shares its program with one that has the usual kind."""
        return self.a.dtype if self.a.dtype in FLOATS else "i32" if self.arithmetic == "integer" else "f32"

    def buffers(self, a: Operand, weights: Operand) -> dict[str, Any]:
        """GEMM_BUFFERS, in their order."""
        optional = {"scales": Operand.of(self.scales), "zeros": self.zeros, "bias": Operand.of(self.bias)}
        inputs = {"a": a, "weights": weights, "offsets": Operand.of(self.offsets), **optional}
        last = {"residual": Operand.of(self.residual).buffer, "y": Output(0), "post": self.post.table}
        return {name: operand.buffer for name, operand in inputs.items()} | last

    def matrices(self, a: Operand, weights: Operand) -> dict[str, Matrix]:
        """By the names of their fields in the kernels' structs."""
        optional = {"scales": self.scales, "bias": self.bias, "residual": self.residual}
        given = {"a": a.matrix, "weights": weights.matrix, "zeros": self.zeros.matrix, "y": self.y}
        return given | {name: Operand.of(matrix).matrix for name, matrix in optional.items()}

    def offsets_struct(self) -> bytes:
        if self.offsets is None:
            return _OFFSETS(base=0, step=0, count=0, are_wide=False)
        require(self.batches < INDEX_LIMIT, "an index needs more than 31 bits")
        offsets = self.offsets
        return _OFFSETS(
            base=offsets.base, step=offsets.columns.stride, count=self.batches, are_wide=offsets.dtype == "i64"
        )

    def tiled_args(self, a: Operand, weights: Operand, height: int, width: int) -> tuple[int, bytes]:
        """The number of work-groups and the GemmArgs, for tiles of this size."""
        require(self.depth and self.batches, "there is nothing to multiply")
        require(not self.post_follows_rows, "post-ops vary along the rows")
        matrices = self.matrices(a, weights)
        is_strided = all(each.is_strided for each in matrices.values())
        require(is_strided and self.shape == self.written, "a tensor is blocked")
        for name, matrix in (("output", self.y), ("residual", self.residual)):
            require(not matrix or self.columns == 1 or matrix.columns.stride == 1, f"the {name}'s columns lie apart")
        row_tiles, column_tiles = groups_for(self.rows, height), groups_for(self.columns, width)
        if self.offsets:  # each expert, and the spare rows, may end with a tile of one row
            row_tiles = min(self.rows, (self.rows + (self.batches + 1) * (height - 1)) // height)
        groups = row_tiles * column_tiles * (1 if self.offsets else self.batches)
        require(groups < _LARGEST, "an index needs more than 31 bits")
        return groups, self.args(matrices, self.batch, row_tiles, column_tiles, self.tile_rows(height))

    def args(
        self,
        matrices: Mapping[str, Matrix],
        batch: Sequence[int],
        row_tiles: int,
        column_tiles: int,
        tile_rows: int = 0,
    ) -> bytes:
        require(max(self.rows, self.columns, 2 * self.depth, *batch) < _LARGEST, "an index needs more than 31 bits")
        return _ARGS(
            **{name: matrix_struct(matrix) for name, matrix in matrices.items()},
            offsets=self.offsets_struct(),
            batch=list(map(divisor, batch)),
            group_size=divisor(self.group_size),
            row_tiles=divisor(row_tiles),
            column_tiles=divisor(column_tiles),
            rows=self.rows,
            columns=self.columns,
            depth=self.depth,
            tile_rows=tile_rows,
            zero_point=self.op.zero_point,
        )

    def own_batch(self, *matrices: Matrix) -> list[int]:
        """The batch shape, with 1 where these all repeat."""
        return [size if any(m.axes[axis] != REPEATED for m in matrices) else 1 for axis, size in enumerate(self.batch)]

    def aligned_activations(self) -> Operand:
        require(self.arithmetic != "int8", "the activations must be quantized first")
        return self._aligned(self.a, self.rows, self.depth)

    def aligned_weights(self) -> Operand:
        return self._aligned(self.weights, self.columns, self.depth // 2 if self.code_bits == 4 else self.depth)

    def _aligned(self, matrix: Matrix, rows: int, columns: int) -> Operand:
        """The operand itself if its rows are runs of whole loads, aligned to 16 bytes, otherwise such a copy."""
        per_vector = 16 // ITEMSIZE[matrix.dtype]
        per_load = max(per_vector, _PIECE)
        vectors = groups_for(columns, per_load) * per_load // per_vector
        starts = matrix.base, *(axis.stride for axis in matrix.axes[:-1])
        has_runs = matrix.is_strided and (columns == 1 or matrix.columns.stride == 1)
        if has_runs and vectors == groups_for(columns, per_vector) and math.gcd(per_vector, *starts) == per_vector:
            return Operand.of(matrix)
        batch = self.own_batch(matrix)
        rows_first = matrix.rows.stride < matrix.columns.stride
        shape = (*batch, vectors, rows) if rows_first else (*batch, rows, vectors)
        count = math.prod(shape)
        structs = [placement_struct(matrix.axes, matrix.base), shape_struct(shape)]
        arguments = [
            Input(matrix.number),
            Output(0),
            *structs,
            np.int64(count),
            np.int64(columns),
            np.int32(rows_first),
        ]
        program = Program.of("gemm_rows.cl", {"ELEMENT": BITS_OF_SIZE[ITEMSIZE[matrix.dtype]].upper()})
        launch = Launch(program, "gemm_rows", groups_for(count), arguments)
        packed = Packed(matrix.number, packed_key("gemm_rows", matrix[1:], shape, columns), 16 * count, [launch])
        return Operand(packed, dense_matrix(matrix.dtype, (*batch, rows, vectors * per_vector)))


def packed_key(*form: Any) -> tuple[str]:
    """Each call looks the key up, and a string keeps its hash."""
    return (repr(form),)


def matrix_struct(matrix: Matrix) -> bytes:
    *batch, row, column = (axis.stride for axis in matrix.axes)
    return _MATRIX(base=matrix.base, batch=batch, row=row, column=column)


def dense_matrix(dtype: str, shape: Sequence[int]) -> Matrix:
    strides = [math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape)]
    return Matrix(0, dtype, 0, tuple(Axis(0, 1, stride, 0) for stride in strides))
