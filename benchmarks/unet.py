"""nnU-Net's plain 3D U-Net with random weights, as an ONNX model and as a PyTorch function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from layouts.dtypes import NUMPY, Array

T = TypeVar("T")


class Layers(NamedTuple):
    """One framework's layers. Each takes the name under which its weights are kept."""

    conv: Callable[[str, Any, int], Any]  # with a stride
    norm_and_activate: Callable[[str, Any], Any]
    deconv: Callable[[str, Any], Any]
    concat: Callable[[str, Any, Any], Any]


class Unet:
    def __init__(self, widths: Sequence[int], channels: int, classes: int) -> None:
        self.widths, self.channels, self.classes = widths, channels, classes
        self.weights: dict[str, Array] = {}
        self._random = np.random.default_rng(0)
        for level, (before, width) in enumerate(zip([channels, *widths], widths, strict=False)):
            self._draw_stage(f"down{level}", before, width)
            if level:
                self._draw(f"deconv{level - 1}", (width, before, 2, 2, 2), width, before)
                self._draw_stage(f"up{level - 1}", 2 * before, before)
        self._draw("head", (classes, widths[0], 1, 1, 1), widths[0], classes)

    def forward(self, layers: Layers, x: T) -> T:
        def stage(name: str, x: Any, stride: int) -> Any:
            x = layers.norm_and_activate(f"{name}.norm0", layers.conv(f"{name}.conv0", x, stride))
            return layers.norm_and_activate(f"{name}.norm1", layers.conv(f"{name}.conv1", x, 1))

        skips = []
        for level in range(len(self.widths)):
            x = stage(f"down{level}", x, 2 if level else 1)
            skips.append(x)
        for level in reversed(range(len(self.widths) - 1)):
            x = stage(f"up{level}", layers.concat(f"join{level}", layers.deconv(f"deconv{level}", x), skips[level]), 1)
        return layers.conv("head", x, 1)

    def in_torch(self, weights: Mapping[str, Any]) -> Callable[[Any], Any]:
        import torch
        from torch.nn import functional

        def conv(name: str, x: Any, stride: int) -> Any:
            return functional.conv3d(x, weights[name], weights[f"{name}.bias"], stride, weights[name].shape[-1] // 2)

        def norm_and_activate(name: str, x: Any) -> Any:
            return functional.leaky_relu(
                functional.instance_norm(x, weight=weights[name], bias=weights[f"{name}.bias"])
            )

        def deconv(name: str, x: Any) -> Any:
            return functional.conv_transpose3d(x, weights[name], weights[f"{name}.bias"], 2)

        layers = Layers(conv, norm_and_activate, deconv, lambda _, a, b: torch.cat([a, b], 1))
        return lambda x: self.forward(layers, x)

    def in_onnx(self, dtype: str) -> onnx.ModelProto:
        """With "u8", in the form that onnxruntime's static quantizer writes: a QDQ pair behind every node."""
        writer = _OnnxWriter(self.weights, dtype)
        layers = Layers(writer.conv, writer.norm_and_activate, writer.deconv, writer.concat)
        last = self.forward(layers, writer.rounded("image", -4, 4))
        kind = onnx.TensorProto.FLOAT16 if dtype == "f16" else onnx.TensorProto.FLOAT
        image, logits = (
            helper.make_tensor_value_info(name, kind, ["batch", features, "depth", "height", "width"])
            for name, features in (("image", self.channels), ("logits", self.classes))
        )
        nodes = [*writer.nodes, helper.make_node("Identity", [last], ["logits"])]
        graph = helper.make_graph(nodes, "unet", [image], [logits], writer.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def _draw_stage(self, name: str, inputs: int, width: int) -> None:
        for number, features in enumerate((inputs, width)):
            self._draw(f"{name}.conv{number}", (width, features, 3, 3, 3), 27 * features, width)
            self._draw(f"{name}.norm{number}", (width,), 100, width)
            self.weights[f"{name}.norm{number}"] += 1

    def _draw(self, name: str, shape: tuple[int, ...], terms: int, features: int) -> None:
        self.weights[name] = self._random.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / terms))
        self.weights[f"{name}.bias"] = self._random.standard_normal(features, np.float32) / 10


class _OnnxWriter:
    """The weights keep activations near unit variance, so fixed ranges stand in for calibration."""

    def __init__(self, weights: Mapping[str, Array], dtype: str) -> None:
        self._weights, self._dtype = weights, dtype
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def conv(self, name: str, x: str, stride: int) -> str:
        pads = [self._weights[name].shape[-1] // 2] * 6
        return self.rounded(
            self._node("Conv", name, x, *self._parameters(name, 0), strides=[stride] * 3, pads=pads), -6, 5
        )

    def norm_and_activate(self, name: str, x: str) -> str:
        x = self.rounded(self._node("InstanceNormalization", name, x, *self._parameters(name, 0)), -5, 6)
        return self.rounded(self._node("LeakyRelu", f"{name}.relu", x), -0.05, 6)

    def deconv(self, name: str, x: str) -> str:
        return self.rounded(self._node("ConvTranspose", name, x, *self._parameters(name, 1), strides=[2] * 3), -5, 5.5)

    def concat(self, name: str, a: str, b: str) -> str:
        return self.rounded(self._node("Concat", name, a, b, axis=1), -5, 6)

    def rounded(self, x: str, low: float, high: float) -> str:
        if self._dtype != "u8":
            return x
        scale = np.float32((high - low) / 255)
        parameters = self._constant(f"{x}.scale", scale), self._constant(f"{x}.zero", np.uint8(round(-low / scale)))
        return self._node(
            "DequantizeLinear", f"{x}.dq", self._node("QuantizeLinear", f"{x}.q", x, *parameters), *parameters
        )

    def _parameters(self, name: str, axis: int) -> list[str]:
        weights, bias = self._weights[name], self._weights[f"{name}.bias"]
        if self._dtype != "u8":
            return [self._constant(f"{name}.{i}", a.astype(NUMPY[self._dtype])) for i, a in enumerate((weights, bias))]
        scales = np.abs(weights).max(tuple(a for a in range(weights.ndim) if a != axis), keepdims=True) / 127
        bias_scale = np.full(1, 2.0**-14, np.float32)
        return [
            self._dequantized(f"{name}.0", np.rint(weights / scales).astype(np.int8), scales.reshape(-1), axis),
            self._dequantized(f"{name}.1", np.rint(bias / bias_scale).astype(np.int32), bias_scale, 0),
        ]

    def _dequantized(self, name: str, codes: Array, scales: Array, axis: int) -> str:
        inputs = self._constant(f"{name}.codes", codes), self._constant(f"{name}.scales", scales)
        return self._node("DequantizeLinear", name, *inputs, axis=axis)

    def _constant(self, name: str, values: Any) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _node(self, op_type: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name
