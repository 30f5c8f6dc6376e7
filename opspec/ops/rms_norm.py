"""Normalization by the root mean square."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layouts import ArgumentError, Layout
from layouts.dtypes import FLOATS
from opspec.backend import Backend, Padding, Post
from opspec.checks import finite_f32, require_dtype
from opspec.op import Op, Result


@dataclass(frozen=True)
class RmsNorm(Op):
    """(x * r) * scale along the last axis, in f32, where r = 1 / sqrt(mean(x * x) + epsilon).

    The mean is that of `Reduce`, over the rounded squares.
    """

    name = "rms_norm"
    implementation = "norm.rms_norm"
    input_names = ("x", "scale")
    f32_inputs = ("scale",)
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        self._store(epsilon=checked_epsilon(self.epsilon))

    def results(self, inputs: Sequence[Layout]) -> tuple[Result, ...]:
        x, scale = inputs
        require_dtype(x, FLOATS, "x")
        require_dtype(scale, FLOATS, "scale")
        if not x.rank or scale.shape != x.shape[-1:]:
            raise ArgumentError(f"x has shape {list(x.shape)} and scale {list(scale.shape)}; give [..., D] and [D]")
        return (Result(x.shape, x.dtype),)


def checked_epsilon(epsilon: Any) -> float:
    if (value := finite_f32(epsilon, "epsilon")) < 0:
        raise ArgumentError(f"epsilon must be at least 0, not {epsilon}")
    return value


def rms_norm(
    backend: Backend,
    x: Any,
    scale: Any,
    *,
    epsilon: float = 1e-6,
    format: str | None = None,
    dtype: Any = None,
    padding: Padding = None,
    post: Post = None,
    out: Any = None,
) -> Any:
    """x / sqrt(mean(x * x) + epsilon) * scale for x [..., D] and scale [D]."""
    return backend.call(RmsNorm, (epsilon,), (x, scale), format, dtype, padding, post, out)
