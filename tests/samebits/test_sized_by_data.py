"""Models with NonZero or NonMaxSuppression run in sections."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import samebits
from samebits.lowering import tracer
from samebits.runtime import model as model_module
from tests.graph_helpers import normal, onnx_model

WEIGHTS = normal(4, 4, seed=5)


def filtering():
    """The positive entries of a product, times their number."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["p"], "product"),
        make_node("Greater", ["p", "zero"], ["mask"]),
        make_node("NonZero", ["mask"], ["found"], "find"),
        make_node("Transpose", ["found"], ["tuples"]),
        make_node("GatherND", ["p", "tuples"], ["kept"], "keep"),
        make_node("Size", ["kept"], ["size"]),
        make_node("Cast", ["size"], ["count"], to=TensorProto.FLOAT),
        make_node("Mul", ["kept", "count"], ["y"]),
    ]
    return onnx_model(nodes, {"x": [8, 4]}, {"w": WEIGHTS, "zero": np.float32(0)})


def filtered(x):
    product = x @ WEIGHTS
    return product[product > 0] * (product > 0).sum()


def test_the_network_is_planned_once_and_never_runs_on_the_host(ops, monkeypatch):
    model, reference = samebits.load(filtering(), ops), samebits.load(filtering(), "cpu", optimize=False)
    inputs = [normal(8, 4, seed=seed) for seed in range(8)] + [np.zeros((8, 4), np.float32)]
    expected = [reference.run(x)["y"] for x in inputs]
    assert len({len(y) for y in expected}) > 4
    traced, evaluated = [], []
    resolve, evaluate = model_module.resolve, tracer.evaluate
    monkeypatch.setattr(model_module, "resolve", lambda graph, *a: traced.extend(graph.nodes) or resolve(graph, *a))
    monkeypatch.setattr(tracer, "evaluate", lambda step, given: evaluated.append(step.name) or evaluate(step, given))
    sizes = []
    for _ in range(2):
        for x, wanted in zip(inputs, expected, strict=True):
            result = model.run(x)["y"]
            assert result.tobytes() == wanted.tobytes()
            np.testing.assert_allclose(result, filtered(x), 1e-4)
        sizes.append((model.pool.nbytes, len(traced)))
    assert sizes[0] == sizes[1]
    assert "product" not in [*(node.name for node in traced), *evaluated]
    assert [row.node for row in model.plan().rows if row.op == "matmul"] == ["product"]
    assert ("find", "runs on the host") in model.plan().removed


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_what_follows_a_cut_keeps_the_range_of_f32(dtype):
    x = (normal(8, 4) * 4000).astype(dtype)
    result = samebits.load(filtering(), "cpu", precision="f16").run(x)["y"]
    assert result.dtype == np.float32
    assert result.max() > 65504
    np.testing.assert_allclose(result, filtered(x.astype(np.float32)), atol=500)


def test_each_section_is_dumped(tmp_path):
    model, x = samebits.load(filtering(), "cpu"), normal(8, 4)
    result = model.run(x, dump=samebits.Dump(tmp_path, ["product", "find", "keep"]))["y"]
    assert np.array_equal(result, model.run(x)["y"])
    assert all(list(tmp_path.glob(f"*{layer}*dst0*")) for layer in ("product", "find", "keep"))


def test_nonzero_of_a_shape_is_a_constant():
    nodes = [make_node("Shape", ["x"], ["s"]), make_node("NonZero", ["s"], ["y"])]
    model = samebits.load(onnx_model(nodes, {"x": [2, 3]}, output_type=TensorProto.INT64), "cpu")
    assert type(model) is model_module.Model
    assert model.run(normal(2, 3))["y"].tolist() == [[0, 1]]


@pytest.mark.parametrize("is_centered", [0, 1])
def test_suppression_agrees_with_onnxruntime(is_centered):
    inputs = {"boxes": np.abs(np.rint(normal(2, 200, 4) * 4)), "scores": np.rint(normal(2, 3, 200, seed=1) * 8)}
    limits = {"most": np.int64([30]), "overlap": np.float32([0.25]), "least": np.float32([-1])}
    node = make_node("NonMaxSuppression", [*inputs, *limits], ["y"], center_point_box=is_centered)
    model = onnx_model([node], inputs, limits, TensorProto.INT64)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    assert samebits.load(model, "cpu").run(inputs)["y"].tolist() == expected.tolist()
