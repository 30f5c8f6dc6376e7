import os
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import samebits
from benchmarks.unet import Unet
from layouts import ArgumentError
from tests.graph_helpers import launched, normal, onnx_model

ROOT = Path(__file__).parents[2]
BRAIN = ROOT / "examples" / "brain_unet_int8.onnx"


def node_by_node(model, inputs):
    """The file's literal meaning, by onnxruntime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {"auto_pad": pad}) for op in ("Conv", "ConvTranspose") for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")),
        ("Conv", {"pads": [0, 1, 2, 0], "dilations": [2, 1]}),
        ("ConvTranspose", {"pads": [0, 1, 2, 0], "output_padding": [1, 0]}),
        ("ConvTranspose", {"output_shape": [14, 17]}),
    ],
)
def test_convolution_attributes(op, attributes):
    inputs, constants = {"x": normal(2, 4, 7, 6)}, {"w": normal(4, 2, 3, 4), "b": normal(4)}
    model = onnx_model([make_node(op, [*"xwb"], ["y"], strides=[2, 3], group=2, **attributes)], inputs, constants)
    np.testing.assert_allclose(samebits.load(model, "cpu").run(inputs)["y"], node_by_node(model, inputs), atol=1e-5)


@pytest.mark.parametrize("codes", [np.uint8, np.int8])
@pytest.mark.parametrize(("op", "axis", "features"), [("Conv", 0, 4), ("ConvTranspose", 1, 2)])
@pytest.mark.parametrize("optimize", [False, True])
def test_qdq_means_the_exact_integer_op(codes, op, axis, features, optimize):
    random, inputs = np.random.default_rng(0), {"x": normal(1, 4, 5, 5)}
    constants = {
        "scale": np.array([0.02], "f4"),
        "zero": codes(37),
        "w": random.integers(0, 127, (4, 2, 3, 3)).astype(codes),
        "w_scale": random.uniform(0.01, 0.02, features).astype("f4"),
        "w_zero": random.integers(50, 70, features).astype(codes),
        "b": random.integers(-999, 999, 4, np.int32),
        "b_scale": np.float32(0.001),
    }
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"]),
        make_node("DequantizeLinear", ["q", "scale", "zero"], ["dq"]),
        make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["weights"], axis=axis),
        make_node("DequantizeLinear", ["b", "b_scale"], ["bias"]),
        make_node(op, ["dq", "weights", "bias"], ["y"], pads=[1] * 4, group=2),
    ]
    proto = onnx_model(nodes, inputs, constants)
    model = samebits.load(proto, "cpu", optimize=optimize)
    np.testing.assert_allclose(model.run(inputs)["y"], node_by_node(proto, inputs), atol=1e-4)
    assert [row.inputs[0].itemsize for row in model.plan().rows] == [4, 1]


def test_a_constant_vector_broadcasts_as_in_numpy_through_a_cast(ops):
    nodes = [make_node("Cast", ["c"], ["floats"], to=TensorProto.FLOAT), make_node("Add", ["x", "floats"], ["y"])]
    for shape in ((3,), (2, 3, 3, 3)):
        x = normal(*shape)
        y = samebits.load(onnx_model(nodes, {"x": x}, {"c": np.arange(3)}), ops).run(x)["y"]
        assert (y.shape, y.tolist()) == (shape, (x + np.arange(3, dtype="f4")).tolist())


def test_prior_boxes_follow_the_feature_map():
    node = make_node("PriorBox", ["x", "image"], ["y"], domain="org.openvinotoolkit", min_size=[20.0], offset=0.5)
    model = samebits.load(onnx_model([node], {"x": (1, 1, "h", "w"), "image": (1, 3, 100, 200)}), "cpu")
    y = model.run({"x": normal(1, 1, 1, 2), "image": normal(1, 3, 100, 200)})["y"]
    np.testing.assert_allclose(y, [[[0.2, 0.4, 0.3, 0.6, 0.7, 0.4, 0.8, 0.6], [0.1] * 8]], rtol=1e-6)


def test_a_float_model_runs_in_f16():
    net, x = Unet((8, 16), 2, 3), normal(1, 2, 4, 4, 4)
    exact = samebits.load(net.in_onnx("f32"), "cpu").run(x)["logits"]
    model = samebits.load(net.in_onnx("f32"), "cpu", precision="f16", accumulate="hopper")
    halved = model.run(x)["logits"]
    assert halved.dtype == np.float32
    assert 0 < np.abs(halved - exact).max() < 0.05
    assert {row.inputs[0].dtype for row in model.plan(x).rows[1:]} == {"f16"}
    assert model.run(x.astype("f2"))["logits"].tobytes() == halved.tobytes()


def test_external_data(tmp_path):
    proto, x = Unet((8,), 1, 2).in_onnx("f32"), normal(1, 1, 3, 3, 3)
    expected = samebits.load(proto, "cpu").run(x)["logits"]
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert samebits.load(tmp_path / "m.onnx", "cpu").run(x)["logits"].tobytes() == expected.tobytes()
    with pytest.raises(ArgumentError, match="external file that was not loaded"):
        samebits.load(onnx.load(tmp_path / "m.onnx", load_external_data=False), "cpu")
    (tmp_path / "m.data").write_bytes(b"short")
    with pytest.raises(ArgumentError, match="external data cannot be read"):
        samebits.load(tmp_path / "m.onnx", "cpu")
    (tmp_path / "m.data").unlink()
    with pytest.raises(ArgumentError, match="external data cannot be read"):
        samebits.load(tmp_path / "m.onnx", "cpu")


def test_local_functions():
    text = """
        <ir_version: 10, opset_import: ["": 20, "own": 1]>
        net (float[1] x) => (float[1] y) { t = own.Leaky<slope = 0.25>(x)  y = own.Leaky(t) }
        <domain: "own", opset_import: ["": 20]>
        Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert samebits.load(onnx.parser.parse_model(text), "cpu").run(np.float32([-8]))["y"].tolist() == [-1]
    with pytest.raises(ArgumentError, match="local functions are damaged"):
        samebits.load(onnx.parser.parse_model(text.replace("Leaky(t)", "Leaky(t, t)")), "cpu")


def test_an_attribute_that_an_outer_function_lacks_takes_the_inner_default():
    text = """
        <ir_version: 10, opset_import: ["": 20, "own": 1]>
        net (float[1] x) => (float[1] y) { t = own.Outer<tilt = 0.25>(x)  y = own.Outer(t) }
        <domain: "own", opset_import: ["own": 1]>
        Outer <tilt> (a) => (b) { b = own.Leaky<slope: float = @tilt>(a) }
        <domain: "own", opset_import: ["": 20, "own": 1]>
        Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert samebits.load(onnx.parser.parse_model(text), "cpu").run(np.float32([-8]))["y"].tolist() == [-1]
    endless = text.replace("LeakyRelu<alpha: float = @slope>", "own.Outer")
    with pytest.raises(ArgumentError, match="local functions are damaged"):
        samebits.load(onnx.parser.parse_model(endless), "cpu")


def test_all_unsupported_nodes_are_listed_at_once():
    nodes = [
        make_node("LSTM", ["x"], ["a"], "first"),
        make_node("Relu", ["a"], ["b"], "second", slope=2.0),
        make_node("Cast", ["b"], ["c"], "third", to=TensorProto.STRING),
        make_node("LSTM", ["c"], ["y"], "fourth"),
    ]
    with pytest.raises(ArgumentError) as caught:
        samebits.load(onnx_model(nodes, {"x": (1,)}), "cpu")
    assert str(caught.value).splitlines()[1:] == [
        "  the op LSTM is not supported: node 'first', node 'fourth'",
        "  Relu: the attribute slope is not supported: node 'second'",
        "  Cast: the dtype string is not supported: node 'third'",
    ]


@pytest.mark.parametrize(
    "content", [b"", b"PK\3\4 a checkpoint", b"hello\n", *(slice(n) for n in (2, 999, 200_000, -3))]
)
def test_truncated_and_foreign_files_are_refused(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content if isinstance(content, bytes) else BRAIN.read_bytes()[content])
    with pytest.raises(ArgumentError, match=r"m\.onnx.*cut short, or is not an ONNX model"):
        samebits.load(tmp_path / "m.onnx", "cpu")


@pytest.mark.parametrize("name", ["int8", "f32"])
def test_the_brain_model_has_the_same_bits_with_and_without_passes_and_in_a_batch(name):
    model, x = onnx.load(BRAIN) if name == "int8" else Unet((16, 32, 48), 1, 3).in_onnx("f32"), normal(2, 1, 8, 12, 8)
    batch = samebits.load(model, "cpu").run(x)["logits"]
    assert samebits.load(model, "cpu", optimize=False).run(x[1:])["logits"].tobytes() == batch[1].tobytes()
    assert np.abs(batch - node_by_node(model, {"image": x})).mean() < (0.1 if name == "int8" else 1e-4)


def test_the_int8_brain_model_on_the_device():
    model, x = samebits.load(BRAIN, "gpu"), normal(1, 1, 32, 32, 32)
    assert model.run(x)["logits"].tobytes() == samebits.load(BRAIN, "cpu").run(x)["logits"].tobytes()
    plan = model.plan(x)
    assert not plan.warnings
    assert "concat" not in launched(plan)
    quantize, *skips = (row for row in plan.rows if row.op == "reorder")
    assert quantize is plan.rows[0]
    assert [(row.post, row.launches, row.outputs[0].is_padded) for row in skips] == [
        (("dequantize", "quantize"), 1, True)
    ] * 2
