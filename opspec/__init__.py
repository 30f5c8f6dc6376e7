"""What each op and post-op means, and the functions that both backends offer."""

from opspec.functions import Ops
from opspec.post import (
    Affine,
    Clamp,
    Dequantize,
    FakeQuantize,
    LeakyRelu,
    PostOp,
    Quantize,
    Relu,
    RoundTo,
    Sigmoid,
    Silu,
)

__all__ = [
    "Affine",
    "Clamp",
    "Dequantize",
    "FakeQuantize",
    "LeakyRelu",
    "Ops",
    "PostOp",
    "Quantize",
    "Relu",
    "RoundTo",
    "Sigmoid",
    "Silu",
]
