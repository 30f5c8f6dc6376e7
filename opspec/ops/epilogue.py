"""What follows the sum of a convolution or a matrix product: a bias, post-ops, and a residual among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from layouts import ArgumentError, Layout
from layouts.arguments import integer
from layouts.dtypes import BYTES, FLOATS
from opspec.backend import Post
from opspec.checks import require_dtype
from opspec.op import Problem
from opspec.post import Dequantize


class EpilogueForm(NamedTuple):
    has_integer_sum: bool  # an exact i32, not an f32
    bias: Layout | None
    residual: Layout | None
    residual_at: int | None  # the post-ops that run before the residual is added
    residual_decoding: Dequantize | None = None  # from the residual's codes to the addends

    @property
    def has_float_bias(self) -> bool:
        return self.bias is not None and self.bias.dtype in FLOATS

    @property
    def adds_in_integers(self) -> bool:
        return self.has_integer_sum and not self.has_float_bias and self.residual is None

    def stays_integer(self, problem: Problem[Any]) -> bool:
        """Whether the i32 sum goes to the output without passing through f32."""
        return self.adds_in_integers and not problem.post and problem.output.dtype not in FLOATS

    def checked_dtype(self, input_dtype: str, shape: Sequence[int]) -> str:
        """Checks the operands for a result of this shape, but for the shape of the bias. Returns its default dtype."""
        if self.bias is not None:
            require_dtype(self.bias, ("i32", *FLOATS) if self.has_integer_sum else FLOATS, "bias")
        if self.residual is not None:
            require_dtype(self.residual, FLOATS + BYTES, "residual")
            if self.residual.shape != tuple(shape):
                raise ArgumentError(f"residual has shape {list(self.residual.shape)}; the result needs {list(shape)}")
        return input_dtype if input_dtype in FLOATS else "i32" if self.adds_in_integers else "f32"


def epilogue_operands(
    name: str, bias: Any, residual: Any, residual_at: int | None, post: Post
) -> tuple[tuple[Any, ...], int | None]:
    """An op's last inputs and its `residual_at`, from the arguments of its function."""
    operands = () if bias is None else (bias,)
    if residual is None:
        if residual_at is not None:
            raise ArgumentError(f"{name}: residual_at is set without a residual; give one, or leave it out")
        return operands, None
    length = len(post) if isinstance(post, (list, tuple)) else int(post is not None)
    position = length if residual_at is None else integer(residual_at, f"{name}: residual_at", 0)
    if position > length:
        raise ArgumentError(f"{name}: residual_at must be at most {length}, the number of post-ops, not {position}")
    return (*operands, residual), position
