"""One matrix product for each expert of a mixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.dtypes import Array
from layouts.tensor import BaseTensor
from opspec.backend import Backend, Padding, Post
from opspec.checks import require_dtype
from opspec.ops.matmul import Gemm, weight_operands


@dataclass(frozen=True)
class GroupedGemm(Gemm):
    """a [M, K] times weights [E, N, K] by the rule of `Gemm`. Expert e has the rows from end[e - 1] up to end[e].

    end[e] = min(max(end[e - 1], offsets[e]), M), from end[-1] = 0. The bias is [E, N]. Rows from the last end on are
    zero, without bias or post-ops.
    """

    name = "grouped_gemm"
    implementation = "gemm.matmul"
    input_names = ("a", "weights", "offsets", "bias")
    leading_inputs = input_names[:3]
    host_inputs = ("offsets",)

    def sizes(self, roles: dict[str, Layout]) -> tuple[tuple[int, ...], int, int]:
        a, weights, offsets = roles["a"].shape, self.weight_shape(roles["weights"]), roles["offsets"]
        if len(a) != 2 or len(weights) != 3 or a[1] != weights[2]:
            raise ArgumentError(f"a has shape {list(a)} and weights {list(weights)}; give [M, K] and [E, N, K]")
        experts, columns, depth = weights
        require_dtype(offsets, ("i32", "i64"), "offsets")
        if offsets.shape != (experts,):
            raise ArgumentError(f"offsets has shape {list(offsets.shape)}; give one end for each expert: [{experts}]")
        if "bias" in roles and roles["bias"].shape != (experts, columns):
            raise ArgumentError(f"bias has shape {list(roles['bias'].shape)}; give [E, N]: [{experts}, {columns}]")
        return (a[0], columns), columns, depth


def grouped_gemm(
    backend: Backend,
    a: Any,
    weights: Any,
    offsets: Any,
    bias: Any = None,
    *,
    zero_point: int = 0,
    weight_zero_point: int | Sequence[int] = 0,
    accumulate: str = "fma",
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """Multiplies each expert's rows of a [M, K] by its weights [E, N, K], an array or `CompressedWeights`.

    `offsets` [E] holds the cumulative ends of those rows. Offsets on a device are clamped, never read by the host.
    """
    if isinstance(offsets, Tensor) or not isinstance(offsets, BaseTensor):
        _check_host_offsets(backend, a, offsets)
    weights, rest, code_type, has_zero_points = weight_operands(weights, () if bias is None else (bias,))
    parameters = (zero_point, weight_zero_point, accumulate, code_type, has_zero_points)
    return backend.call(GroupedGemm, parameters, (a, weights, offsets, *rest), format, dtype, padding, post, out)


def _check_host_offsets(backend: Backend, a: Any, offsets: Any) -> None:
    try:
        tensor = backend.tensor(offsets, "offsets")
        shape = a.shape if hasattr(a, "shape") else backend.tensor(a, "a").shape
    except (ArgumentError, ArgumentTypeError):
        return  # the call reports these, as it does wrong shapes and dtypes
    if (
        not isinstance(tensor, Tensor)
        or tensor.dtype not in ("i32", "i64")
        or (len(tensor.shape), len(shape)) != (1, 2)
    ):
        return
    check_offsets(np.asarray(tensor), shape[0])


def check_offsets(ends: Array, rows: int) -> None:
    for expert in np.flatnonzero((ends < np.append(0, ends[:-1])) | (ends > rows))[:1]:
        raise ArgumentError(
            f"grouped_gemm: offsets[{expert}] is {ends[expert]}; give cumulative ends, which never decrease and lie "
            f"from 0 to M = {rows}"
        )
