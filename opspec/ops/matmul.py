"""Matrix products, and all that a grouped GEMM shares with them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integer, integers
from layouts.dtypes import BYTES, FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import flag, one_of, require_dtype
from opspec.compressed import CODE_RANGES, CompressedWeights, check_parts, codes_per_byte
from opspec.op import Op, Result
from opspec.ops.conv import ACCUMULATE_MODES, check_accumulate, check_sum_fits, largest_difference
from opspec.ops.epilogue import EpilogueForm, epilogue_operands

PRODUCT_MODES = (*ACCUMULATE_MODES, "int8")
INT8_RUN = 32


@dataclass(frozen=True)
class Gemm(Op):
    """y[m, n] = post(sum + bias), where the sum over a[m, k] * w[n, k] is one chain in which k ascends from 0.

    Float activations. From c = 0, "fma" takes c = fma(a, w, c) for each k, and "hopper" takes the step of `Conv` for
    each 16 values of k, the last filled with zeros. A compressed weight is (code - z) * scale, rounded once to the
    dtype of a.

    Float activations with "int8", and compressed weights. Each run of 32 along k, the last filled with zeros, has the
    scale s = max |a| / 127 and the codes rint(a / s), clamped to -127..127. If the run holds NaN or an infinity, s is
    NaN; then, and if s is 0, the codes are 0. The sum of code * (w - z) is exact, and from c = 0 the runs give
    c = fma(f32(sum), s * scale, c) in ascending order.

    8-bit activations. The sum of (a - zero_point) * (w - z) is exact. An i32 bias is added as in `Conv`. If nothing
    else follows, an integer output saturates; otherwise the sum is rounded to f32 first. With compressed weights each
    group has such a sum, and from c = 0 the groups give c = fma(f32(sum), scale, c) in ascending order.

    z is the group's zero point if the weights have those (for 4-bit codes, its low nibble), else `weight_zero_point`.
    A zero sum is +0. A float bias is added to the sum in f32.

    After the op's leading inputs come scales, if `code_type` is set; zero points, if `has_zero_points`; and a bias.
    """

    leading_inputs: ClassVar[tuple[str, ...]] = ("a", "weights")
    f32_inputs: ClassVar[tuple[str, ...]] = ("bias",)
    cost_class = "compute"
    zero_point: int = 0
    weight_zero_point: int | Sequence[int] = 0
    accumulate: str = "fma"
    code_type: str | None = None
    has_zero_points: bool = False

    def __post_init__(self) -> None:
        self._store(
            zero_point=integer(self.zero_point, "zero_point"),
            weight_zero_point=integers(self.weight_zero_point, "weight_zero_point"),
            accumulate=one_of(self.accumulate, PRODUCT_MODES, "accumulate"),
            code_type=self.code_type and one_of(self.code_type, CODE_RANGES, "code_type"),
            has_zero_points=flag(self.has_zero_points, "has_zero_points") and self.code_type is not None,
        )

    def feature_axis(self, rank: int) -> int | None:
        return rank - 1 if rank else None

    def roles(self, inputs: Sequence[Layout]) -> dict[str, Layout]:
        """The inputs in their order, by name."""
        names = self.leading_inputs + ("scales",) * bool(self.code_type) + ("zero_points",) * self.has_zero_points
        if not 0 <= len(inputs) - len(names) <= 1:
            raise ArgumentError(f"give {', '.join(names)} and optionally a bias")
        return dict(zip((*names, "bias"), inputs, strict=False))

    def weight_shape(self, weights: Layout) -> tuple[int, ...]:
        """Counting codes, not bytes."""
        if not self.code_type:
            return weights.shape
        return (*weights.shape[:-1], weights.shape[-1] * codes_per_byte(self.code_type))

    def epilogue(self, inputs: Sequence[Layout]) -> EpilogueForm:
        roles = self.roles(inputs)
        return EpilogueForm(roles["a"].dtype in BYTES and not self.code_type, roles.get("bias"), None, None)

    @abstractmethod
    def sizes(self, roles: dict[str, Layout]) -> tuple[tuple[int, ...], int, int]:
        """Checks the shapes. Returns that of the output, N and K."""

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        roles = self.roles(inputs)
        a, weights = roles["a"], roles["weights"]
        require_dtype(a, FLOATS + BYTES, "a")
        weights_name = self.input_names[1]
        if self.code_type:
            check_parts(self.code_type, weights, roles["scales"], roles.get("zero_points"))
            if a.dtype in FLOATS and self.accumulate != "int8":
                require_dtype(roles["scales"], (a.dtype,), f"with {a.dtype} activations, the weights' scales")
        else:
            require_dtype(weights, FLOATS if a.dtype in FLOATS else BYTES, f"with {a.dtype} in a, {weights_name}")
        check_accumulate(self.accumulate, a.dtype, roles.get("scales", weights).dtype, f"a and {weights_name}")
        shape, columns, depth = self.sizes(roles)
        if self.accumulate == "int8" and a.dtype in FLOATS:
            _check_runs(weights_name, roles.get("scales"), depth)
        self._check_zero_points(a, weights, columns, depth // roles["scales"].shape[-1] if self.code_type else depth)
        return (Result(shape, self.epilogue(inputs).checked_dtype(a.dtype, shape)),)

    def _check_zero_points(self, a: Layout, weights: Layout, columns: int, length: int) -> None:
        zeros = integers(self.weight_zero_point, "weight_zero_point")
        if len(zeros) not in (1, columns):
            raise ArgumentError(f"weight_zero_point has {len(zeros)} values; give 1, or one for each of N = {columns}")
        if any(zeros) and (self.has_zero_points or weights.dtype in FLOATS):
            raise ArgumentError("weight_zero_point is for integer weights without zero points of their own; leave it 0")
        if self.zero_point and a.dtype in FLOATS:
            raise ArgumentError(f"zero_point is for 8-bit activations; leave it 0 for {a.dtype}")
        if weights.dtype in FLOATS:
            return
        code_type = self.code_type or weights.dtype
        possible_zeros = CODE_RANGES[code_type] if self.has_zero_points else zeros
        largest_weight = largest_difference(possible_zeros, code_type, "weight_zero_point")
        if a.dtype in BYTES:
            check_sum_fits(length, largest_difference((self.zero_point,), a.dtype, "zero_point") * largest_weight, "K")


@dataclass(frozen=True)
class Matmul(Gemm):
    """a [..., M, K] times b [..., K, N] by the rule of `Gemm`, with the shapes and broadcasting of `np.matmul`.

    A transposed operand has its last two axes swapped. The bias broadcasts to the result.

    Unless `residual_at` is None, the last input has the output's shape, and is added in f32 after that many post-ops.
    """

    name = "matmul"
    implementation = "gemm.matmul"
    input_names = ("a", "b", "bias or residual")
    f32_inputs = ("bias or residual",)
    transpose_a: bool = False
    transpose_b: bool = False
    residual_at: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            transpose_a=flag(self.transpose_a, "transpose_a"),
            transpose_b=flag(self.transpose_b, "transpose_b"),
            residual_at=None if self.residual_at is None else integer(self.residual_at, "residual_at", 0),
        )
        if self.code_type and not self.transpose_b:
            raise ArgumentError("compressed weights are [..., N, K]; pass transpose_b=True")

    @classmethod
    def operand_arguments(cls) -> tuple[str, ...]:
        return ("a", "b", "bias", "residual")

    def roles(self, inputs: Sequence[Layout]) -> dict[str, Layout]:
        if self.residual_at is None:
            return super().roles(inputs)
        return super().roles(inputs[:-1]) | {"residual": inputs[-1]}

    def epilogue(self, inputs: Sequence[Layout]) -> EpilogueForm:
        residual = self.roles(inputs).get("residual")
        return super().epilogue(inputs)._replace(residual=residual, residual_at=self.residual_at)

    def sizes(self, roles: dict[str, Layout]) -> tuple[tuple[int, ...], int, int]:
        a, b = roles["a"].shape, self.weight_shape(roles["weights"])
        shapes = f"a has shape {list(a)} and b {list(b)}"
        if not a or not b:
            raise ArgumentError(f"{shapes}; give each at least one axis")
        *rows, depth = a[-2:][::-1] if self.transpose_a else a[-2:]
        *columns, b_depth = b[-2:] if self.transpose_b else b[-2:][::-1]
        if depth != b_depth:
            raise ArgumentError(f"{shapes}, so K is both {depth} and {b_depth}; check transpose_a and transpose_b")
        try:
            shape = (*np.broadcast_shapes(a[:-2], b[:-2]), *rows, *columns)
        except ValueError:
            raise ArgumentError(f"{shapes}; make each pair of leading axes equal, or one of them 1") from None
        if (bias := roles.get("bias")) is not None:
            pairs = zip(reversed(bias.shape), reversed(shape), strict=False)
            if bias.rank > len(shape) or any(size not in (1, whole) for size, whole in pairs):
                raise ArgumentError(f"bias has shape {list(bias.shape)}; give one that broadcasts to {list(shape)}")
        return shape, columns[0] if columns else 1, depth


def fits_runs(depth: int, groups: int) -> bool:
    """Whether each run of `accumulate="int8"` has a single scale of the weights."""
    return groups == 1 or depth // groups % INT8_RUN == 0


def _check_runs(weights_name: str, scales: Layout | None, depth: int) -> None:
    if scales is None:
        raise ArgumentTypeError(
            f"accumulate='int8' needs compressed weights; pass {weights_name} through compress_weights"
        )
    if not fits_runs(depth, scales.shape[-1]):
        raise ArgumentError(
            f"accumulate='int8' needs one scale for a row of weights, or groups of a multiple of {INT8_RUN}, "
            f"not of {depth // scales.shape[-1]}"
        )


def weight_operands(weights: Any, last: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], str | None, bool]:
    """The weights' input, the inputs after the leading ones, `code_type` and `has_zero_points`."""
    if not isinstance(weights, CompressedWeights):
        return weights, last, None, False
    return weights.codes, weights.parts[1:] + last, weights.code_type, weights.zero_points is not None


def matmul(
    backend: Backend,
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    zero_point: int = 0,
    weight_zero_point: int | Sequence[int] = 0,
    accumulate: str = "fma",
    residual: Any = None,
    residual_at: int | None = None,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """a @ b + bias. `zero_point` is a's; `weight_zero_point` is b's, one in all or one per column of the result.

    8-bit operands give i32 by default. Per-feature post-op parameters follow the last axis.
    `residual` is added after the first `residual_at` post-ops; by default after all of them.
    """
    last, position = epilogue_operands("matmul", bias, residual, residual_at, post)
    b, rest, code_type, has_zero_points = weight_operands(b, last)
    shared = (zero_point, weight_zero_point, accumulate, code_type, has_zero_points)
    parameters = (*shared, transpose_a, transpose_b, position)
    return backend.call(Matmul, parameters, (a, b, *rest), format, dtype, padding, post, out)
