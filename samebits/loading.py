"""The way in: from a file, an ONNX model or a graph to a model that runs."""

from collections.abc import Collection
from typing import Any

from opspec import Ops
from samebits.ir.graph import Graph
from samebits.ir.signature import Bounds
from samebits.runtime.model import Model


def load(
    source: Any,
    backend: str | Ops = "auto",
    *,
    optimize: bool = True,
    accumulate: str = "fma",
    precision: str | None = None,
    bounds: Bounds | None = None,
    disable: str | Collection[str] = (),
) -> Model:
    """A model from the path of an ONNX file, an `onnx.ModelProto` or a `Graph`.

    `optimize=False` turns all passes off, and `disable` some of them; neither changes a bit of any output.
    `accumulate` applies to f16 and bf16 dot products. `precision`, "f16" or "bf16", runs an f32 model in that type.
    `bounds` gives the largest size of each dynamic axis, so that memory is allocated once, here.
    """
    if not isinstance(source, Graph):
        from samebits.frontends.onnx import read_onnx  # importing onnx takes a while

        source = read_onnx(source)
    return Model(source, backend, optimize, disable, accumulate, precision, bounds)
