"""DynamicQuantizeLinear, and integer products whose zero points only the device knows."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnxruntime import quantization
from torch import nn

import samebits
from layouts import ArgumentError
from samebits import onnx_backend
from tests.graph_helpers import launched, normal
from tests.samebits.quantized_models import by_onnxruntime, cosine, exported, kinds, model_of, result_of

X = normal(2, 4, 9, 8)
DYNAMIC = make_node("DynamicQuantizeLinear", ["x"], ["codes", "scale", "zero"])


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("dynamic") / "model.onnx"
    model = exported(lambda: nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(), nn.Linear(8, 5)), X)
    quantization.quantize_dynamic(model, path, per_channel=True, reduce_range=True)
    return onnx.load(path)


def codes(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.slow
def test_a_network_equals_onnxruntime(ops, network):
    assert kinds(network) >= {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}
    np.testing.assert_array_equal(result_of(network, X, ops), by_onnxruntime(network, X))


def test_new_data_makes_no_new_plan_and_the_plan_names_the_batch(network):
    model = samebits.load(network, "cpu")
    for x in (X, X * 3 + 1, -np.abs(X), X * 0):
        np.testing.assert_array_equal(model.run(x)["y"], by_onnxruntime(network, x))
    assert len(model._executables) == 1
    plan = model.plan(X.shape)
    assert str(plan).count("one scale over the whole batch") >= 2
    assert [launched(plan).count(op) for op in ("conv", "matmul")] == [1, 1]


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize("size", [1, 1e-3])
def test_reduced_precision_keeps_sums_and_scales(network, precision, size):
    assert cosine(result_of(network, X * size, precision=precision), by_onnxruntime(network, X * size)) > 0.999


def test_a_dynamic_scale_stays_on_the_device_through_quantize_and_dequantize(ops):
    nodes = [
        DYNAMIC,
        make_node("Add", ["scale", "scale"], ["coarse"]),
        make_node("QuantizeLinear", ["x", "coarse", "zero"], ["again"]),
        make_node("DequantizeLinear", ["again", "scale", "zero"], ["y"]),
    ]
    source = model_of(nodes, {"x": X}, {})
    model = samebits.load(source, ops)
    for x in (X, X * 5 - 2):
        np.testing.assert_array_equal(model.run(x)["y"], by_onnxruntime(source, x))
    assert len(model._executables) == 1


@pytest.mark.parametrize(
    ("op", "shape", "last"), [("QLinearMatMul", (8, 4), []), ("QLinearConv", (4, 4, 3, 3), ["bias"])]
)
def test_qlinear_products_give_the_same_codes_with_dynamic_parameters(op, shape, last):
    node = make_node(op, ["codes", "scale", "zero", "w", "w_scale", "w_zero", "scale", "zero", *last], ["y"])
    constants = {"w": codes(shape, np.int8), "w_scale": np.abs(normal(4)) / 300, "w_zero": np.int8([3, 0, -7, 1])}
    constants |= {"bias": np.int32([900, -4000, 0, 77])}
    model = samebits.load(model_of([DYNAMIC, node], {"x": X}, constants, TensorProto.UINT8), "cpu")
    for x in (X, X + 1):
        given = dict(zip(DYNAMIC.output, onnx_backend.run_node(DYNAMIC, [x]), strict=True))
        fixed = model_of([node], {"codes": given["codes"]}, constants | {n: given[n] for n in ("scale", "zero")}, 0)
        np.testing.assert_array_equal(model.run(x)["y"], samebits.load(fixed, "cpu").run(given["codes"])["y"])
    assert len(model._executables) == 1


def integer_op(op, arrays, fed, **attributes):
    """The result when the operands named in `fed` are inputs, which must not shape the plan."""
    node = make_node(op, list(arrays), ["y"], **attributes)
    inputs = {name: arrays[name] for name in fed}
    source = model_of([node], inputs, {n: a for n, a in arrays.items() if n not in fed}, TensorProto.INT32)
    model = samebits.load(source, "cpu")
    model.plan({name: array.shape for name, array in inputs.items()})
    return model.run(inputs)["y"]


FED = [("a", "a_zero"), ("a", "b_zero"), ("a", "b", "a_zero", "b_zero")]


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3, 40), (40, 5), (), (5,)),
        ((3, 40), (40, 5), (3,), ()),
        ((2, 3, 40), (2, 40, 5), (2, 3, 1), (2, 1, 5)),
        ((40,), (2, 40, 5), (1,), (2, 1, 5)),
        ((3, 40), (40,), (3,), ()),
        ((0, 40), (40, 5), (), ()),
    ],
)
def test_matmul_integer_is_exact(shapes):
    for fed, (left, right) in itertools.product(FED, [(np.uint8, np.int8), (np.int8, np.uint8)]):
        names = ("a", "b", "a_zero", "b_zero")
        arrays = {name: codes(shapes[n], (left, right)[n % 2], n) for n, name in enumerate(names)}
        a, b, a_zero, b_zero = (each.astype(np.int64) for each in arrays.values())
        expected = (a - (a_zero[:, None] if a_zero.shape == (3,) else a_zero)) @ (b - b_zero)
        np.testing.assert_array_equal(integer_op("MatMulInteger", arrays, fed), expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"pads": [1, 1, 1, 1], "group": 2},
        {"pads": [3, 0, 1, 4], "strides": [2, 3], "dilations": [2, 1]},
        {"pads": [9, 2, 9, 2], "dilations": [7, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ],
)
def test_conv_integer_is_exact_at_the_borders(attributes):
    weights = codes((6, 4 // attributes.get("group", 1), 3, 2), np.int8)
    arrays = {"a": codes((2, 4, 13, 11), np.uint8), "b": weights, "a_zero": np.array(201, np.uint8)}
    arrays["b_zero"] = codes(6, np.int8, 1)
    expected = integer_op("ConvInteger", arrays, ("a",), **attributes)
    for fed in FED:
        np.testing.assert_array_equal(integer_op("ConvInteger", arrays, fed, **attributes), expected)


def test_a_sum_that_could_overflow_is_refused():
    nodes = [DYNAMIC, make_node("MatMulInteger", ["codes", "w", "zero"], ["y"])]
    source = model_of(nodes, {"x": (1, 40000)}, {"w": np.ones((40000, 1), np.uint8)}, TensorProto.INT32)
    with pytest.raises(ArgumentError, match="overflow"):
        samebits.load(source, "cpu").plan()
