"""InstanceNormalization: an MVN over the spatial axes, and then a scale and a shift for each feature."""

from typing import Any

import numpy as np

from layouts import ArgumentError
from opspec import Affine
from samebits.onnx_import.converters.quantization import codes_of, known_floats
from samebits.onnx_import.registry import converter
from samebits.steps import Value
from samebits.tracer import Tracer


@converter("InstanceNormalization")
def instance_normalization(ops: Tracer, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Any:
    """Behind DequantizeLinear it means an MVN of the codes, with epsilon / scale^2."""
    if x.rank < 3:
        raise ArgumentError("x needs a batch axis, a feature axis and at least one more")
    axes, post = range(2, x.rank), Affine(known_floats(ops, scale), known_floats(ops, bias))
    source = codes_of(x)
    if source is None or source.scale[0] <= 0:
        return ops.mvn(x, axes, eps=epsilon, post=post)
    eps = min(float(np.float32(epsilon)) / float(source.scale[0]) ** 2, float(np.finfo(np.float32).max))
    return ops.mvn(source.codes, axes, eps=eps, post=post, dtype=x.dtype)
