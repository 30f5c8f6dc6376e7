"""The CNNs in ONNX's own test data. There each weight is one repeated number, so all classes get the same score."""

import math
import shutil
from pathlib import Path

import onnx
from onnx import numpy_helper

from layouts.dtypes import Array
from zoo.catalog import Entry
from zoo.samples import noise


def write(entry: Entry, path: Path) -> list[Array]:
    source = Path(onnx.__file__).parent / f"backend/test/data/light/light_{entry.model}.onnx"
    if entry.form == "light":
        shutil.copy(source, path)
    else:
        onnx.save(_seeded(onnx.load(source)), path)
    return [noise(1, 3, 224, 224)]


def _seeded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With weights that vary, so that a wrong value shows in the scores."""
    graph = model.graph
    shapes = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    for number, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            values, fan_in = noise(*shape, seed=number) - 0.5, math.prod(shape[1:])
            weights = values * (12 / fan_in) ** 0.5 if fan_in > 1 else values / 2 + 0.5  # a variance must be positive
            graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
            del graph.node[number]
    model.ir_version = 4  # before it, each initializer is an input too
    return model
