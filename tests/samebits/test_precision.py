"""f16 and bf16 are for speed, and do not change what a model means."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from onnx.helper import make_node
from torch.nn import functional

import samebits
from benchmarks.unet import Unet
from layouts import ArgumentError
from layouts.dtypes import NUMPY
from opspec import Affine, CompressedWeights
from tests.graph_helpers import graph_of, launched, normal, onnx_model

TOLERANCES = {"f16": 4e-3, "bf16": 3e-2}
LEAST = float(np.finfo(np.float32).min)
W = torch.from_numpy(normal(8, 8, seed=1) / 3)
EYE = torch.eye(8)
X = normal(2, 4, 8)
LARGE = np.concatenate([X * 300, 0 * X])  # its squares overflow f16, and some rows are zeros
KEEP = np.int64([[1, 1, 1, 1], [1, 1, 0, 0]])

each_precision = pytest.mark.parametrize("precision", TOLERANCES)


def exported(function, *inputs, opset=17):
    """The model with the inputs x0, x1..., those by name, and torch's result."""

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    tensors, file = tuple(map(torch.from_numpy, inputs)), io.BytesIO()
    given = {f"x{number}": x for number, x in enumerate(inputs)}
    names = {"input_names": list(given), "output_names": ["y"], "dynamic_axes": {"x0": [0, 1]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Module(), tensors, file, dynamo=False, opset_version=opset, **names)
    return onnx.load_from_string(file.getvalue()), given, function(*tensors).numpy()


def attention(x, masked):
    return masked((x @ W) @ x.transpose(1, 2) / 8**0.5).softmax(-1) @ x


def rms_norm(x):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt((centred * centred).mean(-1, keepdim=True) + 1e-12)


def cosine(a, b):
    return (a * b).sum(-1) / ((a * a).sum(-1).sqrt() * (b * b).sum(-1).sqrt())


def shares(x):
    return x / x.sum(-1, keepdim=True)


def product_factors(plan):
    return {x.dtype for row in plan.rows if row.op in ("matmul", "conv", "deconv") for x in row.inputs[:2]}


BETWEEN_PRODUCTS = {
    "added mask": (lambda x, keep: attention(x, lambda s: s + (1.0 - keep[:, None].float()) * LEAST), X, KEEP),
    "float mask": (lambda x, keep: attention(x, lambda s: s + (1 - keep[:, None]) * -1e9), X, KEEP.astype("f4")),
    "filled mask": (lambda x, keep: attention(x, lambda s: s.masked_fill(keep[:, None] == 0, LEAST)), X, 0 * KEEP),
    "constant mask": (lambda x: attention(x, lambda s: s + torch.full((4, 4), LEAST).triu(0)), X),
    "rms norm": (lambda x: rms_norm(x @ EYE) @ W, LARGE),
    "layer norm": (lambda x: layer_norm(x @ EYE) @ W, LARGE),
    "shares of squares": (lambda x: shares((y := x @ EYE) * y) @ W, X * 300),
    "normalize": (lambda x: functional.normalize(x @ EYE, dim=-1) @ W, LARGE),
    "cosine": (lambda x: cosine(x @ EYE, x @ W), X * 300),
    "softmax": (lambda x: shares((x @ EYE).exp()) @ W, np.rint(X * 8)),
    "16-bit image": (lambda x: (x.transpose(0, 1) / 65535) @ W, np.full_like(X, 65535)),
    "time steps": (lambda x: (x * torch.linspace(0.1, 1, 8)).sin() @ W, X * 500),
    "tiny factor": (lambda x: (x @ W) * 1e-9 * 1e9, X),
    "one tiny factor": (lambda x: (x @ W) * torch.tensor([1e-9] + [1.0] * 7) / torch.tensor([1e-9] + [1.0] * 7), X),
}


@each_precision
@pytest.mark.parametrize("case", BETWEEN_PRODUCTS)
def test_an_export_keeps_its_meaning_with_narrow_products(case, precision):
    proto, inputs, expected = exported(*BETWEEN_PRODUCTS[case])
    fused, plain = (samebits.load(proto, "cpu", precision=precision, optimize=on) for on in (True, False))
    result = fused.run(inputs)["y"]
    np.testing.assert_allclose(result, expected, 0, TOLERANCES[precision] * np.abs(expected).max(), strict=True)
    assert product_factors(fused.plan(inputs)) == {precision}
    assert plain.run(inputs)["y"].tobytes() == result.tobytes()


@pytest.mark.parametrize(("case", "precision"), [("added mask", "bf16"), ("added mask", "f16"), ("normalize", "f16")])
def test_both_backends_and_any_batch_give_the_same_bits(ops, case, precision):
    proto, inputs, _ = exported(*BETWEEN_PRODUCTS[case])
    expected = samebits.load(proto, "cpu", precision=precision).run(inputs)["y"]
    model = samebits.load(proto, ops, precision=precision)
    assert model.run(inputs)["y"].tobytes() == expected.tobytes()
    if len(inputs) == 1:
        assert model.run(inputs["x0"][1:2])["y"].tobytes() == expected[1].tobytes()


def test_a_constant_that_vanishes_and_a_square_that_overflows(ops):
    x = np.float32([[0, 0], [300, 400]])
    proto, _, _ = exported(lambda x: x / (x * x).sum(-1, keepdim=True).sqrt().clamp(min=1e-12), x)
    np.testing.assert_allclose(samebits.load(proto, ops, precision="f16").run(x)["y"], [[0, 0], [0.6, 0.8]], 1e-3)


@each_precision
def test_indices_pass_through_floats_exactly(ops, precision):
    x = np.zeros((1, 80080), np.float32)
    x[0, [4079, 80079]] = 2, 1
    proto, _, _ = exported(lambda x: (x.topk(2).indices.float() / 80).floor().long(), x)
    assert samebits.load(proto, ops, precision=precision).run(x)["y"].tolist() == [[50, 1000]]


@each_precision
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x + torch.arange(x.shape[1]).float(), np.full((1, 4100), 0.25, "f4")),
        (lambda ids: ids.float()[..., None] @ torch.tensor([[1.0, 0.001]]), np.int64([[4079, 80079]])),
        (lambda x: (x / 80).floor().long(), np.float32([[4079, 80079]])),
    ],
    ids=["positions", "rotary angles", "future indices"],
)
def test_arithmetic_on_positions_is_f32(function, x, precision):
    proto, _, expected = exported(function, x)
    np.testing.assert_array_equal(samebits.load(proto, "cpu", precision=precision).run(x)["y"], expected)


@each_precision
@pytest.mark.parametrize("computed", [False, True])
def test_a_parameter_is_not_rounded(ops, precision, computed):
    nodes = [
        make_node("Reciprocal" if computed else "Identity", ["given"], ["scales"]),
        make_node("Resize", ["x", "", "scales"], ["y"]),
    ]
    inputs = {"x": normal(30), "given": np.float32([3 if computed else 1 / 3])}
    assert samebits.load(onnx_model(nodes, inputs), ops, precision=precision).run(inputs)["y"].shape == (10,)


def test_codes_that_span_more_than_f16_are_dequantized_to_f32():
    nodes = [make_node("DequantizeLinear", ["x", "scale", "zero"], ["masked"]), make_node("Softmax", ["masked"], ["y"])]
    codes = np.uint8([[255, 0], [0, 0]])
    proto = onnx_model(nodes, {"x": codes}, {"scale": np.float32(1e9 / 255), "zero": np.uint8(255)})
    assert samebits.load(proto, "cpu", precision="f16").run(codes)["y"].tolist() == [[1, 0], [0.5, 0.5]]


def test_a_constant_that_is_cast_like_narrow_data_is_not_rounded():
    nodes = [make_node("CastLike", ["c", "x"], ["like"]), make_node("Div", ["x", "like"], ["y"])]
    for constant in (np.float32(1e5), np.float64(1e5), np.int64(100_000)):
        model = samebits.load(onnx_model(nodes, {"x": (1,)}, {"c": constant}), "cpu", precision="f16")
        assert model.run(np.float32([5e4]))["y"].tolist() == [0.5]


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.elementwise("x0 / 1e6", x),
        lambda g, x: g.elementwise("x0 / x1", x, np.float32(1e6)),
        lambda g, x: g.reorder(x, post=Affine(1e-6)),
        lambda g, x: g.node(lambda ops, x: ops.elementwise("x0 / x1", x, ops.reduce(x, "sum")), x),
    ],
)
def test_the_rule_holds_for_graphs_built_in_python(build):
    graph = graph_of(lambda g, x: g.matmul(build(g, x), np.eye(2, dtype="f4"), accumulate="hopper"), (1, 2))
    result = samebits.load(graph, "cpu", precision="f16").run(np.float32([[25e4, 75e4]]))["y"]
    assert (result.dtype, result.tolist()) == (np.float16, [[0.25, 0.75]])


@each_precision
def test_compressed_weights_get_narrow_scales(precision):
    weights = CompressedWeights(np.ones((2, 32), np.int8), np.full((2, 1), 0.5, np.float32), code_type="i8")
    graph = graph_of(lambda g, x: g.matmul(x, weights, transpose_b=True), (1, 32))
    assert samebits.load(graph, "cpu", precision=precision).run(np.ones((1, 32), "f4"))["y"].tolist() == [[16, 16]]


def test_weights_that_overflow_keep_their_product_in_f32():
    proto, _, expected = exported(lambda x: x @ (W * 1e6), X)
    np.testing.assert_allclose(samebits.load(proto, "cpu", precision="f16").run(X)["y"], expected, 1e-4, 1)


@each_precision
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x.float() / 255) @ W, np.ones((2, 8), np.uint8)),
        (lambda ids: (W[ids] + torch.tensor([1e-9] + [1.0] * 7)) @ W, KEEP),
        (lambda x: (x @ W).relu().mean(1).flatten(1) @ W, X),
        (lambda x: x * ((x @ W).mean(1, keepdim=True) @ W).sigmoid(), X),
        (lambda x: (x @ W).clamp(0, -LEAST) @ W + x, X),
        (lambda x: (x @ W + torch.arange(x.shape[1])[:, None].float()) @ W, X),
        (lambda x: functional.layer_norm(x @ W, (8,), W[0], W[1], 1e-12) @ W, X),
    ],
    ids=["bytes", "gathered rows", "pooling", "excitation", "open clamp", "small positions", "whole normalization"],
)
def test_what_only_passes_between_products_is_narrow(function, x, precision):
    model = samebits.load(exported(function, x)[0], "cpu", precision=precision, disable="fusion")
    assert "f32" not in {y.dtype for row in model.plan(x).rows[:-1] for y in row.outputs}


def test_the_residual_stream_stays_narrow_around_written_normalizations():
    def blocks(x):
        x = x @ W
        for _ in range(2):
            x = x + layer_norm(x) @ W
        return x @ W

    plan = samebits.load(exported(blocks, X)[0], "cpu", precision="f16", optimize=False).plan(X)
    sums = [row for row in plan.rows if row.node.startswith("/Add") and row.outputs[0].shape == X.shape]
    assert [row.outputs[0].dtype for row in sums] == ["f16", "f16"]


def test_bf16_costs_no_more_launches_than_f16_and_takes_its_own_inputs():
    proto, x = Unet((8, 16), 2, 3).in_onnx("f32"), normal(1, 2, 4, 4, 4)
    model, halves = (samebits.load(proto, "cpu", precision=each) for each in ("bf16", "f16"))
    assert launched(model.plan(x)) == launched(halves.plan(x))
    assert {row.inputs[0].dtype for row in model.plan(x).rows[1:]} == {"bf16"}
    result = model.run(x)["logits"]
    assert 0 < np.abs(result - samebits.load(proto, "cpu").run(x)["logits"]).max() < 0.4
    assert model.run(x.astype(NUMPY["bf16"]))["logits"].tobytes() == result.tobytes()


def test_dequantized_operands_stay_integers_next_to_a_wide_node():
    nodes = [
        make_node("DequantizeLinear", ["x", "scale"], ["a"]),
        make_node("DequantizeLinear", ["w", "scale"], ["b"]),
        make_node("MatMul", ["a", "b"], ["product"]),
        make_node("Div", ["a", "large"], ["small"]),
        make_node("Add", ["product", "small"], ["y"]),
    ]
    constants = {"scale": np.float32(0.1), "w": np.ones((2, 2), np.int8), "large": np.float32(1e6)}
    proto = onnx_model(nodes, {"x": np.ones((1, 2), np.uint8)}, constants, TensorProto.FLOAT)
    plan = samebits.load(proto, "cpu", precision="f16").plan()
    assert [row.inputs[0].dtype for row in plan.rows if row.op == "matmul"] == ["u8"]


def test_an_overflow_names_bf16_and_the_next_run_works(ops):
    proto, _, expected = exported(lambda x: (x @ (100 * EYE)).softmax(-1), X * 3000)
    model = samebits.load(proto, ops, precision="f16")
    with pytest.raises(ArgumentError, match=r"output 'y' holds NaN.*precision=\"bf16\""):
        model.run(X * 3000)
    assert np.isfinite(model.run(X)["y"]).all()
    assert np.isnan(model.run(X * np.float32("nan"))["y"]).all()
    np.testing.assert_allclose(samebits.load(proto, "cpu", precision="bf16").run(X * 3000)["y"], expected, atol=1e-6)
