"""What ONNX's node cases leave out: constant operands, older opsets, quantized products and faulty models."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError
from tests.graph_helpers import launched, normal, onnx_model

X = normal(2, 4, 5, 6)
VECTOR, POSITIVE = normal(4, seed=1), np.float32([0.5, 1, 2, 3])


def single(op, constants=(), opset=20, x=X, output_type=TensorProto.FLOAT, **attributes):
    named = {f"c{number}": value for number, value in enumerate(constants)}
    return onnx_model([make_node(op, ["x", *named], ["y"], **attributes)], {"x": x}, named, output_type, opset)


@pytest.mark.parametrize(
    "model",
    [
        single("Softmax", opset=11),
        single("Slice", opset=9, starts=[1, -4], ends=[99, -1], axes=[1, 3]),
        single("Slice", [[-99], [-100], [2], [-1]]),
        single("Squeeze", x=X[:1]),
        single("ReduceMean", opset=13, axes=[1, -1], keepdims=0),
        single("Resize", [np.float32([1, 1, 2, 1.5])], opset=10),
        single("Resize", [np.float32([1, 1, 2, 0.6])], opset=10, mode="linear"),
        single("Resize", [np.float32([1, 1, 0.6, 0.7])], opset=10),
        single("Sub", [VECTOR.reshape(4, 1, 1)]),
        single("Mul", [normal(6)]),
        single("Mul", [np.float32(np.inf)]),
        single("Add", [normal(1, 1, 1, 1, 1)]),
        single("LayerNormalization", [normal(6)]),
        single("LayerNormalization", [normal(6), normal(6, seed=1)], x=X[0, 0]),
        single("GroupNormalization", [VECTOR, POSITIVE], opset=21, num_groups=2),
        single("BatchNormalization", [VECTOR, -VECTOR, VECTOR, POSITIVE]),
        single("MaxPool", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_agrees_with_onnxruntime(model):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    x = normal(*shape)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(samebits.load(model, "cpu").run(x)["y"], expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_constant_operand_gives_the_bits_of_a_variable_one(op, dtype):
    x = np.array([[0.0, -0.0, 0.3, np.inf]] * 4, dtype).T.copy()
    c, nodes = np.array([0.0, -0.0, -0.7, 3], dtype), [make_node(op, ["x", "c"], ["y"])]
    constant = samebits.load(onnx_model(nodes, {"x": x}, {"c": c}, 0), "cpu")
    variable = samebits.load(onnx_model(nodes, {"x": x, "c": c}, {}, 0), "cpu")
    assert launched(constant.plan()) == ["reorder"]
    assert constant.run(x)["y"].tobytes() == variable.run({"x": x, "c": c})["y"].tobytes()


def test_integers_wrap_and_divide_toward_zero():
    x = np.int8([100, -7, -128])
    for op, other, expected in (("Add", 100, [-56, 93, -28]), ("Div", -2, [-50, 3, 64]), ("Mod", 3, [1, 2, 1])):
        model = single(op, [np.int8(other)], x=x, output_type=TensorProto.INT8)
        assert samebits.load(model, "cpu").run(x)["y"].tolist() == expected


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_a_product_behind_dequantize_is_exact(ops, op):
    random = np.random.default_rng(0)
    x, w = random.integers(0, 256, (3, 700), np.uint8), random.integers(-128, 128, (700, 4), np.int8)
    constants = {"xs": np.float32(0.5), "xz": np.uint8(7), "w": w, "ws": POSITIVE, "wz": np.int8([0, 1, -2, 3])}
    nodes = [
        make_node("DequantizeLinear", ["x", "xs", "xz"], ["a"]),
        make_node("DequantizeLinear", ["w", "ws", "wz"], ["b"], axis=1),
        make_node(op, ["a", "b", "bias"][: 2 + (op == "Gemm")], ["y"]),
    ]
    model = samebits.load(onnx_model(nodes, {"x": x}, constants | {"bias": VECTOR}), ops)
    sums = (x.astype(int) - 7) @ (w.astype(int) - constants["wz"])
    assert launched(model.plan()) == ["matmul"]
    np.testing.assert_array_equal(model.run(x)["y"], np.float32(sums * 0.5 * POSITIVE + VECTOR * (op == "Gemm")))


def test_matmul_integer_with_a_zero_point_for_each_row():
    x, w = np.uint8([[1, 2, 3], [200, 5, 6]]), np.int8([[1, -2], [3, 4], [-5, 6]])
    model = single("MatMulInteger", [w, np.uint8([9, 250]), np.int8([1, -1])], x=x, output_type=TensorProto.INT32)
    expected = (x.astype(int) - [[9], [250]]) @ (w.astype(int) - [1, -1])
    assert samebits.load(model, "cpu").run(x)["y"].tolist() == expected.tolist()


def test_cast_like_a_bool_tests_for_zero():
    x = np.float32([0, 0.5, -256])
    model = single("CastLike", [np.True_], x=x, output_type=TensorProto.BOOL)
    assert samebits.load(model, "cpu").run(x)["y"].tobytes() == bytes([0, 1, 1])


def test_what_the_newer_pytorch_exporter_writes(ops):
    nodes = [
        make_node("Shape", ["x"], ["n"], start=0, end=1),
        make_node("Concat", ["n", "rest"], ["shape"], axis=0),
        make_node("Reshape", ["x", "shape"], ["flat"], allowzero=1),
        make_node("Split", ["flat"], ["a", "b"], axis=1, num_outputs=2),
        make_node("Less", ["a", "b"], ["less"]),
        make_node("Cast", ["a"], ["set"], to=TensorProto.BOOL),
        make_node("And", ["less", "set"], ["both"]),
        make_node("Where", ["both", "a", "b"], ["y"]),
    ]
    onnx_file = onnx_model(nodes, {"x": ["n", 4, 5, 6]}, {"rest": [-1]})
    model, x = samebits.load(onnx_file, ops), np.rint(X)
    assert launched(model.plan(x)) == ["elementwise"]
    assert model.run(x)["y"].tobytes() == ReferenceEvaluator(onnx_file).run(None, {"x": x})[0].tobytes()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Gather", [[0, 2]]), "indices run from 0 to 2, but axis 0 has size 2"),
        (single("Split", [[3]], axis=1), "add up to 4"),
        (single("Squeeze", [[1]]), "must each have size 1"),
        (single("Add", [np.int64(1)]), "must have one dtype"),
        (single("Add", [normal(7)]), "do not broadcast"),
        (single("Tile", [[2]]), "one entry for each of the 4 axes"),
        (single("Slice", [[0], [1], [0], [0]]), "holds a zero"),
        (single("Reshape", [[0] * 5]), "an axis that x does not have"),
        (single("Upsample", [np.float32([2, 2])], opset=9), "one entry for each of the 4 axes"),
        (single("ConvTranspose", [normal(4, 1, 2, 2)], output_shape=[7]), "describe 2 spatial axes"),
        (single("TopK", [[7]]), "use k <= 6"),
        (single("Resize", mode="sinc"), "mode 'sinc' is not one of"),
        (single("GroupNormalization", [VECTOR, VECTOR], num_groups=3), "3 groups divide"),
        (single("Expand", [[2**40, 1, 1, 1, 1]]), "too large"),
        (single("ConvInteger", [np.uint8([[[[1]]]])], colour=1), "attribute colour is not supported"),
    ],
    ids=lambda value: "" if isinstance(value, str) else value.graph.node[0].op_type,
)
def test_a_faulty_node_is_named(ops, model, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"(?s)(?=.*node 'y').*{message}"):
        samebits.load(model, ops).run(X)


def test_prelu_of_integers_is_exact():
    x = np.int32([-(2**25) - 1, 2**25 + 1])
    model = single("PRelu", [np.int32([3])], x=x, output_type=TensorProto.INT32)
    assert samebits.load(model, "cpu").run(x)["y"].tolist() == [-3 * 2**25 - 3, 2**25 + 1]


@pytest.mark.parametrize("op", ["Clip", "PRelu"])
def test_a_parameter_that_depends_on_data_costs_no_new_plan(op):
    x, nodes = np.float32([-2, -0.0, 3, -np.nan]), [make_node(op, ["x", "c"], ["y"])]
    model = samebits.load(onnx_model(nodes, {"x": x, "c": ()}), "cpu")
    assert launched(model.plan()) == ["elementwise"]
    for c in np.float32([0, -0.5]):
        constant = samebits.load(onnx_model(nodes, {"x": x}, {"c": c}), "cpu")
        assert model.run({"x": x, "c": c})["y"].tobytes() == constant.run(x)["y"].tobytes()


@pytest.mark.parametrize(
    "between",
    [
        make_node("Slice", ["floats", "zero", "one", "zero"], ["a"]),
        make_node("Reshape", ["floats", "row"], ["a"]),
    ],
    ids=lambda node: node.op_type,
)
def test_a_node_that_does_nothing_at_one_shape_does_not_make_an_integer_product(between):
    constants = {"scale": np.float32(0.1), "w": np.ones((4, 2), np.int8), "zero": [0], "one": [1], "row": [1, 4]}
    nodes = [
        make_node("DequantizeLinear", ["x", "scale"], ["floats"]),
        between,
        make_node("DequantizeLinear", ["w", "scale"], ["b"]),
        make_node("MatMul", ["a", "b"], ["y"]),
    ]
    model = samebits.load(onnx_model(nodes, {"x": np.ones((1, 4), np.uint8)}, constants), "cpu")
    assert [row.inputs[0].dtype for row in model.plan().rows if row.op == "matmul"] == ["f32"]


@pytest.mark.parametrize(
    ("node", "x"),
    [
        (make_node("Gather", ["table", "x"], ["a"]), np.int64([3, 1, 0, 2])),
        (make_node("Where", ["x", "table", "table"], ["a"]), np.ones((4, 4), bool)),
        (make_node("MatMul", ["table", "x"], ["a"]), normal(4, 4)),
    ],
    ids=["Gather", "Where", "MatMul"],
)
def test_an_f16_model_is_f16_behind_a_constant_too(node, x):
    proto = onnx_model([node, make_node("MatMul", ["table", "a"], ["y"])], {"x": x}, {"table": normal(4, 4)})
    model = samebits.load(proto, "cpu", precision="f16", accumulate="hopper", optimize=False)
    assert {row.outputs[0].dtype for row in model.plan().rows[:-1]} - {"i64"} == {"f16"}  # i64 checks indices
    table = normal(4, 4, dtype="f2")
    product = partial(refimpl.matmul, table, accumulate="hopper")
    a = table[x] if node.op_type == "Gather" else table if node.op_type == "Where" else product(x.astype("f2"))
    assert model.run(x)["y"].tolist() == product(a).tolist()


@pytest.mark.parametrize("given", [[True, False], np.uint8([2, 0])])
def test_a_bool_input_is_held_as_0_or_1(given):
    model = single("And", [np.True_], x=np.ones(2, bool), output_type=TensorProto.BOOL)
    assert samebits.load(model, "cpu").run(given)["y"].tobytes() == bytes([1, 0])


def test_an_optional_output_with_no_name_is_absent():
    model = onnx_model([make_node("MaxPool", ["x"], ["y", ""], kernel_shape=[5, 6])], {"x": X})
    assert samebits.load(model, "cpu").run(X)["y"].tolist() == X.max((2, 3), keepdims=True).tolist()
