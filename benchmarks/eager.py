"""A detector's ONNX graph as the eager PyTorch calls that it was exported from, for one input shape.

The peer gets every advantage of a hand-written model: what follows from shapes is computed once, Sigmoid and Mul are
one SiLU, and convolutions run channels-last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

Function = Callable[..., Any]

# These take all inputs but the first as Python numbers.
_TAKE_NUMBERS = ("Reshape", "Split", "Slice", "Resize", "TopK", "Unsqueeze", "Expand", "Tile", "ReduceMax")

# Each takes a node's attributes and its numbers, and gives a function of its tensors.
_CALLS: dict[str, Callable[..., Function]] = {
    "Add": lambda a: torch.add,
    "Sub": lambda a: torch.sub,
    "Mul": lambda a: torch.mul,
    "Div": lambda a: lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "Mod": lambda a: torch.remainder,
    "MatMul": lambda a: torch.matmul,
    "Sigmoid": lambda a: torch.sigmoid,
    "Silu": lambda a: functional.silu,
    "Softmax": lambda a: lambda x: x.softmax(a["axis"]),
    "Cast": lambda a: lambda x: x.to(a["floats"] if a["to"] == onnx.TensorProto.FLOAT else torch.int64),
    "Concat": lambda a: lambda *parts: torch.cat(parts, a["axis"]),
    "Conv": lambda a: lambda *x: torch.conv2d(*x, a["strides"], a["pads"][:2], a["dilations"], a["group"]),
    "MaxPool": lambda a: lambda x: torch.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
    "Transpose": lambda a: lambda x: x.permute(a["perm"]),
    "Flatten": lambda a: lambda x: x.flatten(a["axis"]),
    "GatherElements": lambda a: lambda x, indices: x.gather(a["axis"], indices),
    "Reshape": lambda a, shape: lambda x: x.reshape(shape),
    "Split": lambda a, sizes: lambda x: x.split(sizes, a["axis"]),
    "Slice": lambda a, start, end, axis: lambda x: x.narrow(axis[0], start[0], end[0] - start[0]),
    "Resize": lambda a, scales: lambda x: functional.interpolate(x, scale_factor=scales[2:]),
    "TopK": lambda a, k: lambda x: x.topk(k[0]),
    "Unsqueeze": lambda a, axes: lambda x: x.unsqueeze(axes[0]),
    "Expand": lambda a, ones: lambda x: x,
    "Tile": lambda a, repeats: lambda x: x.expand(-1, -1, repeats[2]),
    "ReduceMax": lambda a, axes: lambda x: x.amax(axes),
}


def in_eager_torch(model: onnx.ModelProto, x: Any) -> Function:
    """The model as a function of tensors like x, with floats in the dtype of x."""
    known = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    tensors, sigmoids = {model.graph.input[0].name: _laid_out(x)}, dict[str, str]()
    calls: list[tuple[Function, list[str], list[str]]] = []

    def run(call: tuple[Function, list[str], list[str]], values: dict[str, Any]) -> Any:
        function, inputs, outputs = call
        results = function(*[values[name] for name in inputs])
        values.update(zip(outputs, [results] if len(outputs) == 1 else results, strict=True))
        return results

    for node in model.graph.node:
        kind, inputs, outputs = node.op_type, [name for name in node.input if name], list(node.output)
        if kind == "Shape" and inputs[0] in tensors:
            known[outputs[0]] = np.array(tensors[inputs[0]].shape)
            continue
        if all(name in known for name in inputs):
            results: Any = ReferenceEvaluator(node).run(None, {name: known[name] for name in inputs})
            known.update(zip(outputs, results, strict=True))
            continue
        if kind == "Sigmoid":
            sigmoids[outputs[0]] = inputs[0]
        elif kind == "Mul" and sigmoids.get(inputs[1]) == inputs[0]:
            calls = [call for call in calls if call[2] != [inputs[1]]]
            kind, inputs = "Silu", inputs[:1]
        split = 1 if kind in _TAKE_NUMBERS else len(inputs)
        for name in set(inputs[:split]).difference(tensors):
            constant = torch.tensor(known[name], device=x.device)
            tensors[name] = _laid_out(constant.to(x.dtype) if constant.is_floating_point() else constant)
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        function = _CALLS[kind](attributes | {"floats": x.dtype}, *(known[name].tolist() for name in inputs[split:]))
        calls.append((function, inputs[:split], outputs))
        run(calls[-1], tensors)
    last_reads = {name: number for number, (_, inputs, _) in enumerate(calls) for name in inputs}

    def forward(x: Any) -> Any:
        values = tensors | {model.graph.input[0].name: x}
        for number, call in enumerate(calls):
            results = run(call, values)
            for name in call[1]:
                if last_reads[name] == number:
                    values.pop(name, None)
        return results

    return forward


def _laid_out(tensor: Any) -> Any:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
