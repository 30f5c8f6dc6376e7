"""A Swin transformer's windows pass through eight axes, and a quantizer writes its nodes among them."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from torch import nn

import samebits
from layouts import ArgumentError
from tests.graph_helpers import normal
from tests.samebits.quantized_models import by_onnxruntime, exported, result_of

X = normal(2, 3, 4, 4, 4)


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv3d(3, 3, 1)

    def forward(self, x):
        return self.conv(x).view(2, 3, 2, 2, 2, 2, 2, 2).permute(0, 2, 4, 6, 3, 5, 7, 1).reshape(16, 8, 3)


def quantized(form, folder):
    samples = iter([{"x": X}])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    settings = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}  # its sums saturate on AVX2
    quantization.quantize_static(exported(Windows, X), folder / "m.onnx", reader, form, **settings)
    return onnx.load(folder / "m.onnx")


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_a_quantized_shuffle_agrees_with_onnxruntime(form, tmp_path):
    model = quantized(form, tmp_path)
    np.testing.assert_allclose(result_of(model, X), by_onnxruntime(model, X), atol=0.03)  # a step of the codes


def test_codes_inside_a_shuffle_are_not_returned_in_another_shape(tmp_path):
    model = quantized(quantization.QuantFormat.QDQ, tmp_path)
    (transpose,) = (node for node in model.graph.node if node.op_type == "Transpose")
    model.graph.output.append(onnx.helper.make_tensor_value_info(transpose.input[0], onnx.TensorProto.FLOAT, None))
    with pytest.raises(ArgumentError, match="rank 8"):
        samebits.load(model, "cpu").run(X)
