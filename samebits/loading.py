"""The way in: from a file, an ONNX model or a graph to a model that runs."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from opspec import Ops
from samebits.ir.graph import Graph
from samebits.ir.sections import has_cuts
from samebits.ir.signature import Bounds
from samebits.runtime.model import Model
from samebits.runtime.sectioned import SectionedModel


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
    """A model from the path of an ONNX file or of an OpenVINO IR's .xml, an `onnx.ModelProto` or a `Graph`.

    `optimize=False` turns all passes off, and `disable` some of them; neither changes a bit of any output.
    `accumulate` is "hopper" for f16 and bf16 dot products, or "int8" for products with constant weights.
    `precision`, "f16" or "bf16", runs an f32 model in that type.
    `bounds` gives the largest size of each dynamic axis, so that memory is allocated once, here.
    """
    graph = source if isinstance(source, Graph) else read_graph(source)
    kind = SectionedModel if has_cuts(graph) else Model
    return kind(graph, backend, optimize, disable, accumulate, precision, bounds)


def read_graph(source: Any) -> Graph:
    """From an `onnx.ModelProto` or a path. One that ends in .xml is an OpenVINO IR, and any other an ONNX file."""
    if isinstance(source, (str, os.PathLike)) and Path(source).suffix.lower() == ".xml":
        from samebits.frontends.openvino import read_ir

        return read_ir(Path(source))
    from samebits.frontends.onnx import read_onnx  # importing onnx takes a while

    return read_onnx(source)
