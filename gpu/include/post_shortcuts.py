"""What a chain of post-ops lets a kernel leave out: checks for NaN, and arithmetic on the 256 values of a code."""

import math
from collections.abc import Sequence

from opspec import Affine, Apply, Dequantize, LeakyRelu, PostOp, Quantize, Relu, Sigmoid, Silu

_LARGEST_SAFE = 2.0**120  # far enough below f32's end for the roundings of a chain
_LARGEST_CODE = 255


def bound_after(step: PostOp, bound: float) -> float:
    """The greatest magnitude of a step's result, given that of its input. Infinity stands for NaN too."""
    if isinstance(step, Quantize):
        return _LARGEST_CODE
    if math.isinf(bound):
        return bound
    sizes = [float(abs(values).max(initial=0)) for values in step.parameters]
    if isinstance(step, Affine):
        bound = bound * sizes[0] + sizes[1]
    elif isinstance(step, Dequantize):
        bound = (bound + sizes[1]) * sizes[0]
    elif isinstance(step, LeakyRelu):
        bound *= max(sizes[0], 1)
    elif not isinstance(step, (Relu, Silu)):
        return math.inf
    return bound if bound < _LARGEST_SAFE else math.inf


def bound_of_residual(decoding: Dequantize | None) -> float:
    return math.inf if decoding is None else bound_after(decoding, _LARGEST_CODE)


def tabled_steps(post: Sequence[PostOp], residual_at: int | None) -> range:
    """The first steps that follow a `Quantize`, are the same for all features, and hold a long function."""
    for first, step in enumerate(post, 1):
        if not isinstance(step, Quantize) or not has_short_division(step):
            continue
        end = first
        while end < len(post) and end != residual_at and all(values.size == 1 for values in post[end].parameters):
            end += 1
        if any(isinstance(each, (Apply, Sigmoid, Silu)) for each in post[first:end]):
            return range(first, end)
    return range(0)


def has_short_division(step: Quantize) -> bool:
    """Whether no step of `post_quantize_to_bits` can overflow or underflow."""
    scale, _ = step.parameters
    return bool(((scale > 2.0**-60) & (scale < 2.0**60)).all())
