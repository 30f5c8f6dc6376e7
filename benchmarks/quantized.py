"""QDQ models from onnxruntime's static quantizer, as users make them."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import onnx

from layouts.dtypes import Array


def with_int8_convs(model: onnx.ModelProto, calibration: Iterable[Mapping[str, Array]]) -> onnx.ModelProto:
    return in_int8(model, calibration, ["Conv"])


def in_int8(
    model: onnx.ModelProto, calibration: Iterable[Mapping[str, Array]], op_types: list[str] | None = None
) -> onnx.ModelProto:
    """u8 activations, and s8 weights with a scale for each output feature. By default, for all ops that can be."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime.quantization import QuantType, quantize_static

    samples = iter(calibration)
    with TemporaryDirectory() as folder:
        quantize_static(
            copy.deepcopy(model),  # the quantizer changes the one that it is given
            Path(folder, "model.onnx"),
            SimpleNamespace(get_next=lambda: next(samples, None)),
            op_types_to_quantize=op_types,
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(Path(folder, "model.onnx"))
