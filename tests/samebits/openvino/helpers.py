"""IRs that OpenVINO itself writes, and what its CPU plugin makes of them."""

from pathlib import Path

import numpy as np
import pytest

openvino = pytest.importorskip("openvino")
opset = pytest.importorskip("openvino.opset15")

TINY_INT8 = Path(__file__).parents[2] / "data" / "openvino" / "tiny_int8.xml"

# Without its integer kernels, which saturate on AVX2, the plugin gives a file's literal meaning.
_LITERAL = {"INFERENCE_PRECISION_HINT": "f32", "LP_TRANSFORMS_MODE": False, "INFERENCE_NUM_THREADS": 1}


def saved(folder, build, *inputs):
    """An IR from the inputs x0, x1, ... to what `build` makes of them."""
    parameters = [opset.parameter(x.shape, x.dtype, name=f"x{i}") for i, x in enumerate(inputs)]
    results = build(*parameters)
    results = results.outputs() if isinstance(results, openvino.Node) else results
    openvino.save_model(openvino.Model(results, parameters), folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def by_openvino(model, *inputs):
    """`model` is a path, or a model of OpenVINO's."""
    return list(openvino.Core().compile_model(model, "CPU", _LITERAL)(list(inputs)).values())


def by_samebits(model, *inputs):
    return list(model.run(dict(zip(model.inputs, inputs, strict=True))).values())


def every_layer(model, x):
    """By name, the first output of each layer that depends on what the input holds."""
    layers = {}
    for layer in model.get_ordered_ops():
        kind, sources = layer.get_type_name(), [each.get_node().get_friendly_name() for each in layer.input_values()]
        if kind == "Parameter" or (kind not in ("ShapeOf", "Result") and not layers.keys().isdisjoint(sources)):
            layers[layer.get_friendly_name()] = layer
    tapped = openvino.Model([layer.output(0) for layer in layers.values()], model.get_parameters())
    return {name: (layers[name], y) for name, y in zip(layers, by_openvino(tapped, x), strict=True)}


def assert_close(actual, expected, share=1e-5):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, 0, share * np.abs(expected[np.isfinite(expected)]).max(initial=0))
