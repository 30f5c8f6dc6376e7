"""What each op and post-op means, and the functions that both backends offer."""

from opspec.compressed import CompressedWeights, compress_weights
from opspec.functions import Ops
from opspec.post import (
    Affine,
    Apply,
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
    "Apply",
    "Clamp",
    "CompressedWeights",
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
    "compress_weights",
]
