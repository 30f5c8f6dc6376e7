"""The routing of a lone token, for which four ops would spend their time on starting kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.arguments import integer
from layouts.dtypes import FLOATS
from opspec.backend import Backend
from opspec.checks import require_dtype
from opspec.op import Op, Result

MOST_EXPERTS = 256


@dataclass(frozen=True)
class RouteToken(Op):
    """The bits of softmax and TopK of `logits` [1, E], `SortByExpert` of the indices, and the gather of `x` [1, H].

    The outputs are TopK's `weights` [1, k], the sort's `offsets` [E] and `rows` [1, k], and the `copies` [k, H] of x.
    """

    name = "route_token"
    implementation = "moe.route_token"
    input_names = ("logits", "x")
    output_names = ("weights", "offsets", "rows", "copies")
    f32_inputs = ("logits",)
    writes_plain = True
    top_k: int

    def __post_init__(self) -> None:
        self._store(top_k=integer(self.top_k, "top_k", 1))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        (logits, x), k = inputs, self.top_k
        require_dtype(logits, ("f32",), "logits")
        require_dtype(x, FLOATS, "x")
        if logits.shape[:-1] != (1,) or not k <= logits.shape[1] <= MOST_EXPERTS:
            raise ArgumentError(f"logits has shape {list(logits.shape)}; give [1, E] with E from {k} to {MOST_EXPERTS}")
        if x.shape[:-1] != (1,):
            raise ArgumentError(f"x has shape {list(x.shape)}; give [1, H]")
        offsets, copies = Result(logits.shape[1:], "i32"), Result((k, x.shape[1]), x.dtype)
        return Result((1, k), "f32"), offsets, Result((1, k), "i32"), copies


def route_token(backend: Backend, logits: Any, x: Any, top_k: int) -> Any:
    """Returns (weights, offsets, rows, copies), which `grouped_gemm` and `weighted_sum` take."""
    return backend.call(RouteToken, (top_k,), (logits, x))
