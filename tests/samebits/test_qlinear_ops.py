"""The ops on codes that onnxruntime's QOperator quantizer writes."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from onnx.helper import make_node
from onnxruntime import quantization
from torch import nn

import samebits
from layouts import ArgumentError
from tests.graph_helpers import launched, normal
from tests.samebits.quantized_models import by_onnxruntime, cosine, exported, kinds, model_of, result_of

X = normal(2, 4, 6, 6)
OPS = ("Add", "Mul", "Concat", "LeakyRelu", "Sigmoid", "AveragePool", "GlobalAveragePool", "Softmax", "Where")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(8, 5)
        self.register_buffer("mask", torch.rand(6, 6) > 0.5)

    def forward(self, x):
        y = nn.functional.leaky_relu(self.conv(x), 0.2)
        z = torch.cat([torch.where(self.mask, y + x, y), y * torch.sigmoid(x)], 1)
        z = nn.functional.avg_pool2d(z, 3, 2, 1, count_include_pad=False)
        return torch.softmax(self.head(nn.functional.adaptive_avg_pool2d(z, 1).flatten(1)), 1)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter([{"x": X}])

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("qlinear") / "model.onnx"
    form, codes = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    settings = {"per_channel": True, "reduce_range": True, "activation_type": codes}
    settings["extra_options"] = {"ForceQuantizeNoInputCheck": True}  # or Where is left as it is
    quantization.quantize_static(exported(Network, X), path, Samples(), form, **settings)
    return onnx.load(path)


@pytest.mark.slow
def test_a_network_is_close_to_onnxruntime(ops, network):
    assert kinds(network) >= {"QGemm", *(f"QLinear{name}" for name in OPS)}
    np.testing.assert_allclose(result_of(network, X, ops), by_onnxruntime(network, X), atol=1.01 / 256)


def test_reduced_precision_leaves_codes_alone(network):
    assert cosine(result_of(network, X, precision="bf16"), result_of(network, X)) > 0.9999


def single(op, names, dtype, **attributes):
    """A node on x and the constant w. The scales are a, b and c, with zero points az, bz and cz."""
    random, middle = np.random.default_rng(0), 128 if dtype == np.uint8 else 0
    shape = (6, 6) if op == "QGemm" else X.shape
    x, w = ((random.integers(-128, 128, shape) + middle).astype(dtype) for _ in range(2))
    constants = {"w": w if op != "QGemm" else random.integers(-60, 60, shape, np.int8), "mask": normal(6, 6) > 0}
    constants |= {"a": np.float32(0.031), "b": np.float32(0.017), "c": np.float32(0.043), "p": np.float32(1 / 256)}
    constants |= {"az": dtype(middle - 9), "bz": dtype(middle + 20), "cz": dtype(middle + 3), "pz": dtype(middle - 128)}
    constants |= {"wz": np.int8(0), "bias": random.integers(-9000, 9000, 6, np.int32)}
    inputs = names.split()
    node = make_node(op, inputs, ["y"], domain="com.microsoft", **attributes)
    output_type = TensorProto.FLOAT if inputs[-1] == "bias" else onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return model_of([node], {"x": x}, {name: constants[name] for name in inputs if name in constants}, output_type), x


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "names", "attributes"),
    [
        ("QLinearAdd", "x a az w b bz c cz", {}),
        ("QLinearMul", "x a az w b bz c cz", {}),
        ("QLinearConcat", "c cz x c cz w b bz x a az", {"axis": -2}),
        ("QLinearLeakyRelu", "x a az c cz", {"alpha": 0.3}),
        ("QLinearSigmoid", "x a az p pz", {}),
        ("QLinearAveragePool", "x a az b bz", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("QLinearAveragePool", "x a az b bz", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearGlobalAveragePool", "x a az b bz", {"channels_last": 0}),
        ("QLinearSoftmax", "x a az p pz", {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", "x a az p pz", {"opset": 11, "axis": 2}),
        ("QLinearWhere", "mask x a az w b bz c cz", {}),
        ("QGemm", "x a az w b wz bias c cz", {"transB": 1, "alpha": 0.5}),
        ("QGemm", "x a az w b wz bias", {"transA": 1}),
    ],
)
def test_each_op_is_within_one_code_of_onnxruntime(op, names, attributes, dtype):
    model, x = single(op, names, dtype, **attributes)
    errors = np.abs(np.float64(result_of(model, x)) - by_onnxruntime(model, x))
    assert errors.max() <= 1
    assert errors.mean() < 0.02


def test_an_addition_is_one_launch():
    model, _ = single("QLinearAdd", "x a az w b bz c cz", np.uint8)
    assert launched(samebits.load(model, "cpu").plan()) == ["elementwise"]


@pytest.mark.parametrize(
    ("op", "names", "attributes", "message"),
    [
        ("QLinearConcat", "c cz x a", {"axis": 1}, "each part must come with"),
        ("QLinearSigmoid", "x a w c cz", {}, "one scale and one zero point"),
        ("QLinearGlobalAveragePool", "x a az b bz", {"channels_last": 1}, "channels_last is not supported"),
    ],
)
def test_bad_nodes_are_explained(op, names, attributes, message):
    with pytest.raises(ArgumentError, match=message):
        samebits.load(single(op, names, np.uint8, **attributes)[0], "cpu").plan()
