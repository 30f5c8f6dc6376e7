"""f64 constants, the rules of old opsets, and unusual attributes that real files have."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

import samebits
from layouts import ArgumentError
from tests.graph_helpers import normal, onnx_model

STAMP = 1700000001  # f32 cannot hold it
X = normal(2, 3, 4, 3)


def run(nodes, x, constants=None, opset=20, backend="cpu", **options):
    return samebits.load(onnx_model(nodes, {"x": x}, constants, 0, opset), backend, **options).run(x)["y"]


def single(op, x, *constants, opset=20, backend="cpu", **attributes):
    named = {f"c{number}": value for number, value in enumerate(constants)}
    return run([make_node(op, ["x", *named], ["y"], **attributes)], x, named, opset, backend)


def then_added_as_i64(*nodes, x=0, backend="cpu", **options):
    constants = {"stamp": np.float64([STAMP]), "one": np.float64(1), "first": np.int64([0]), "sizes": np.int64([1])}
    constants |= {"start": np.float64(STAMP), "stop": np.float64(STAMP + 1)}
    last = [make_node("Cast", ["f64"], ["i64"], to=TensorProto.INT64), make_node("Add", ["x", "i64"], ["y"])]
    return run([*nodes, *last], np.int64([x]), constants, backend=backend, **options).tolist()


@pytest.mark.parametrize("precision", [None, "f16"])
def test_an_f64_constant_is_cast_exactly(ops, precision):
    assert then_added_as_i64(make_node("Identity", ["stamp"], ["f64"]), backend=ops, precision=precision) == [STAMP]


@pytest.mark.parametrize(
    "nodes",
    [
        [make_node("Constant", [], ["f64"], value=numpy_helper.from_array(np.float64([STAMP])))],
        [make_node("ConstantOfShape", ["sizes"], ["f64"], value=numpy_helper.from_array(np.float64([STAMP])))],
        [make_node("Range", ["start", "stop", "one"], ["f64"])],
        [make_node("Concat", ["stamp", "stamp"], ["two"], axis=0), make_node("Gather", ["two", "first"], ["f64"])],
        [make_node("Sub", ["stop", "one"], ["less"]), make_node("Relu", ["less"], ["f64"])],
        [make_node("Clip", ["stop", "", "start"], ["f64"])],
        [make_node("Less", ["start", "stop"], ["less"]), make_node("Where", ["less", "stamp", "one"], ["f64"])],
        [make_node("Cast", ["stamp"], ["n"], to=TensorProto.INT32), make_node("CastLike", ["n", "one"], ["f64"])],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_what_follows_from_f64_constants_is_exact(nodes):
    assert then_added_as_i64(*nodes) == [STAMP]


@pytest.mark.parametrize(
    "node",
    [
        make_node("Gather", ["stamp", "x"], ["f64"]),
        make_node("ReduceSum", ["stamp"], ["f64"]),
        make_node("CastLike", ["x", "one"], ["f64"]),
    ],
    ids=lambda node: node.op_type,
)
def test_an_integer_that_would_pass_through_f32_is_refused(node):
    with pytest.raises(ArgumentError, match=r"f32 (cannot hold|would round)"):
        then_added_as_i64(node)


def test_casts_of_f64_constants():
    values = np.float64([1e-60, -2.9, 1e30, -1e30, np.nan, 0])
    for to, expected in (
        (TensorProto.INT64, [0, -2, 2**63 - 1, -(2**63), 0, 0]),
        (TensorProto.UINT8, [0, 0, 255, 0, 0, 0]),
        (TensorProto.BOOL, [1, 1, 1, 1, 1, 0]),
    ):
        assert run([make_node("Cast", ["c"], ["y"], to=to)], X, {"c": values}).tolist() == expected


def test_f64_arithmetic_has_the_bits_of_f32_unless_those_are_wrong():
    nodes = [make_node("Sub", ["a", "b"], ["d"]), make_node("Cast", ["d"], ["y"], to=TensorProto.FLOAT)]
    result = run(nodes, X, {"a": np.float64([0.3, STAMP]), "b": np.float64([0.1, STAMP - 1])})
    assert result.tolist() == [np.float32(0.3) - np.float32(0.1), 1]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_large_integers_keep_every_digit(ops, dtype):
    x = np.array([STAMP, -STAMP], dtype)
    assert single("Relu", x, backend=ops).tolist() == [STAMP, 0]
    assert single("Clip", x, dtype(2 - STAMP), dtype(STAMP - 2), backend=ops).tolist() == [STAMP - 2, 2 - STAMP]
    assert single("Range", np.array(STAMP, dtype), dtype(STAMP + 2), dtype(1)).tolist() == [STAMP, STAMP + 1]
    assert single("ReduceMean", x[:1]).tolist() == [STAMP]


def test_before_opset_7_prelu_has_one_slope_for_each_channel(ops):
    x, slopes = np.full((1, 2, 2), -4, np.float32), np.float32([0.5, 0.25])
    assert single("PRelu", x, slopes, opset=6, backend=ops).tolist() == [[[-2, -2], [-1, -1]]]
    assert single("PRelu", x, slopes, opset=7, backend=ops).tolist() == [[[-2, -1], [-2, -1]]]


@pytest.mark.parametrize(
    ("op", "opset", "constants", "attributes", "expected"),
    [
        ("Add", 6, [X[0, 0, 0]], {"broadcast": 1, "axis": 1}, X + X[0, 0, 0][:, None, None]),
        ("Mul", 6, [X[0, 0, 0]], {"broadcast": 1}, X * X[0, 0, 0]),
        ("Less", 1, [X[..., 0, 0]], {"broadcast": 1, "axis": 0}, X[..., :1, :1] > X),
        ("Relu", 1, [], {"consumed_inputs": [0]}, np.maximum(X, 0)),
        ("Concat", 1, [X], {}, np.concatenate([X, X], 1)),
        ("Reshape", 1, [], {"shape": [0, -1]}, X.reshape(2, -1)),
        ("Cast", 1, [], {"to": "INT32"}, X.astype(np.int32)),
        ("Upsample", 1, [], {"height_scale": 2.0, "width_scale": 1.0}, X.repeat(2, 2)),
        ("BatchNormalization", 6, [np.ones(3, "f4")] * 4, {"is_test": 1, "epsilon": 0.0}, X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_old_opset_keeps_its_rule(op, opset, constants, attributes, expected):
    assert single(op, X, *constants, opset=opset, **attributes).tolist() == expected.tolist()


def test_old_gemm_and_clip():
    ones = np.ones((2, 2), np.float32)
    assert single("Gemm", ones, ones, np.float32([1, 2]), opset=6, broadcast=1).tolist() == [[3, 4], [3, 4]]
    assert single("Clip", np.float32([-1, np.inf]), opset=6, min=0.0).tolist() == [0, np.finfo("f4").max]


def test_what_an_old_opset_cannot_mean_is_refused():
    with pytest.raises(ArgumentError, match="does not fit into the first from axis 3"):
        single("Add", X, X[0, 0], opset=6, broadcast=1, axis=3)
    with pytest.raises(ArgumentError, match="training mode"):
        single("BatchNormalization", X, *[np.ones(3, "f4")] * 4, opset=6, is_test=0)


@pytest.mark.parametrize("quantized_in_the_file", [False, True])
def test_a_weight_channel_of_zeros_may_have_a_scale_of_zero(ops, quantized_in_the_file):
    w = np.float32([0, 1.5]).reshape(2, 1, 1, 1)
    constants = {"w": w, "scales": np.float32([0, 0.5]), "zeros": np.int8([0, 0]), "one": np.float32(1)}
    nodes = [
        make_node("QuantizeLinear", ["w", "scales", "zeros"], ["codes"], axis=0),
        make_node("DequantizeLinear", ["codes", "scales", "zeros"], ["weights"], axis=0),
        make_node("DequantizeLinear", ["x", "one"], ["floats"]),
        make_node("Conv", ["floats", "weights"], ["y"]),
    ]
    if quantized_in_the_file:
        nodes, constants = nodes[1:], constants | {"codes": (w * 2).astype(np.int8)}
    assert run(nodes, np.uint8([[[[2, 4]]]]), constants, backend=ops).tolist() == [[[[0, 0]], [[3, 6]]]]


def test_quantize_divides_in_the_precision_that_it_names():
    x, scale = np.float32([100.51]), np.float32(1)  # f16 makes it a tie
    assert single("QuantizeLinear", x, scale, opset=23).tolist() == [101]
    assert single("QuantizeLinear", x, scale, opset=23, precision=TensorProto.FLOAT16).tolist() == [100]


@pytest.mark.parametrize(
    ("op", "constants", "attributes"),
    [
        ("Conv", [normal(3, 3, 3, 3)], {}),
        ("ConvTranspose", [normal(3, 3, 3, 3)], {}),
        ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ],
)
def test_an_empty_auto_pad_means_none(op, constants, attributes):
    empty, absent = (single(op, X, *constants, pads=[1] * 4, **attributes, **more) for more in ({"auto_pad": ""}, {}))
    np.testing.assert_array_equal(empty, absent, strict=True)


@pytest.mark.parametrize("axes", [[1], []])
def test_mean_variance_normalization_takes_an_epsilon(ops, axes):
    node = make_node("MeanVarianceNormalization", ["x"], ["y"], epsilon=2.0)
    node.attribute.add(name="axes", ints=axes, type="INTS")
    assert run([node], np.float32([[-2, 2]]), opset=29, backend=ops).tolist() == [[-0.5, 0.5]]


@pytest.mark.parametrize(("mode", "value"), [("nearest", np.nan), ("linear", np.nan), ("linear", -np.inf)])
def test_resize_extrapolates_to_any_float(ops, mode, value):
    crop = {"mode": mode, "coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": value}
    x, constants = np.float32([[1, 2, 3]]), {"roi": np.float32([0, 0, 1, 2]), "sizes": np.int64([1, 5])}
    node = make_node("Resize", ["x", "roi", "", "sizes"], ["y"], **crop)
    session = onnxruntime.InferenceSession(onnx_model([node], {"x": x}, constants).SerializeToString())
    np.testing.assert_array_equal(run([node], x, constants, backend=ops), session.run(None, {"x": x})[0])
    with pytest.raises(ArgumentError, match="which u8 cannot hold"):
        run([node], x.astype(np.uint8), constants, backend=ops)
