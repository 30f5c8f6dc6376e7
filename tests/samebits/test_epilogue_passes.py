"""Biases, scales, activations and residual sums join the product or the normalization before them, bit for bit."""

import io
import warnings

import numpy as np
import onnx
import pytest

import refimpl
import samebits
from layouts.dtypes import NUMPY
from opspec import Affine, Relu, Sigmoid
from tests.graph_helpers import graph_of, launched, normal, plans_on_and_off


def feed_forward(activation, shape):
    """A transformer's feed-forward block, as torch exports it."""
    torch = pytest.importorskip("torch")
    nn, width = torch.nn, shape[-1]

    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    torch.manual_seed(0)
    block = Block(nn.LayerNorm(width), nn.Linear(width, 48), getattr(nn, activation)(), nn.Linear(48, width))
    for parameter in block[0].parameters():
        nn.init.normal_(parameter)
    file, x = io.BytesIO(), normal(*shape)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(block, (torch.from_numpy(x),), file, dynamo=False, opset_version=20)
        return onnx.load_from_string(file.getvalue()), x, block(torch.from_numpy(x)).numpy()


@pytest.mark.parametrize(
    ("activation", "shape", "precision"),
    [
        ("ReLU", (2, 5, 16), None),
        ("ReLU", (7, 16), None),
        ("SiLU", (2, 16, 16), "f16"),
        ("ReLU", (2, 3, 5, 16), "bf16"),
    ],
)
def test_a_feed_forward_block_takes_three_steps(ops, activation, shape, precision):
    exported, x, from_torch = feed_forward(activation, shape)
    x = x.astype(NUMPY[precision or "f32"])
    (unfused,) = samebits.load(exported, "cpu", precision=precision, optimize=False).run(x).values()
    model = samebits.load(exported, ops, precision=precision)
    (result,) = model.run(x).values()
    assert launched(model.plan(x)) == ["mvn", "matmul", "matmul"]
    assert np.asarray(result).tobytes() == np.asarray(unfused).tobytes()
    np.testing.assert_allclose(np.asarray(result, np.float32), from_torch, atol=0.05 if precision else 1e-5)


def fused_steps(ops, build, shape, dtype):
    graph, x = graph_of(build, shape, dtype), normal(*shape, dtype=NUMPY[dtype])
    x[0, 0], x[0, 1, 0], x[0, 2, 0] = -0.0, np.nan, np.inf
    return launched(plans_on_and_off(graph, ops, x, "fusion")[0])


@pytest.mark.parametrize("expression", ["x1 + x0", "sum = x0+x1; sum", "x0 - x1", "x1 * x0", "fma(x1, x0, x1)"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_constant_along_the_last_axis_fuses_however_it_is_spelled(expression, dtype):
    def build(graph, x):
        product = graph.matmul(x, normal(6, 5, dtype=NUMPY[dtype], seed=1))
        return graph.reorder(graph.elementwise(expression, product, normal(5, seed=2)), post=Relu())

    assert fused_steps(refimpl.backend, build, (2, 5, 6), dtype) == ["matmul"]


@pytest.mark.parametrize(
    ("expression", "operand", "post", "dtype", "steps"),
    [
        ("x0 + x1", np.float32([0, -np.inf, 1, 2, 3]), None, "f32", 1),  # as the bias
        ("x0 + x1", normal(5, 1), None, "f32", 1),
        ("x0 + x1", normal(5, 1), None, "f16", 2),  # a bias would skip the rounding to f16
        ("x0 + x1", normal(2, 5, 5), Relu(), "f16", 1),
        ("x0 + x1", normal(3, 2, 5, 5), None, "f32", 2),  # the product itself is broadcast
        ("x0 + x1", normal(5), Affine(normal(5)), "f32", 2),  # this post-op follows axis 1
        ("x1 - x0", normal(5), None, "f32", 2),
        ("x0 + x0", normal(5), None, "f32", 2),
        ("fma(x1, x1, x0)", normal(5), None, "f32", 2),
    ],
)
def test_only_what_keeps_its_bits_fuses(expression, operand, post, dtype, steps):
    def build(graph, x):
        return graph.elementwise(expression, graph.matmul(x, normal(6, 5, dtype=NUMPY[dtype])), operand, post=post)

    assert len(fused_steps(refimpl.backend, build, (2, 5, 6), dtype)) == steps


def test_a_bias_a_layer_scale_and_a_residual_share_one_step(ops):
    def build(graph, x):
        biased = graph.elementwise("x0 + x1", graph.matmul(x, normal(6, 6, dtype=np.float16)), normal(6), dtype="f16")
        return graph.elementwise("x0 + x1", x, graph.elementwise("x0 * x1", biased, normal(6, seed=1), dtype="f16"))

    assert fused_steps(ops, build, (2, 5, 6), "f16") == ["matmul"]


def test_a_product_with_two_readers_is_stored():
    def build(graph, x):
        product = graph.matmul(x, normal(6, 6))
        return graph.matmul(graph.elementwise("x0 + x1", product, x), product, transpose_b=True)

    assert fused_steps(refimpl.backend, build, (2, 5, 6), "f32") == ["matmul", "elementwise", "matmul"]


@pytest.mark.parametrize(("axes", "steps"), [(2, ["mvn"]), ((1, 2), ["mvn", "elementwise"])])
def test_only_an_mvn_over_the_last_axis_runs_on_rows(ops, axes, steps):
    def build(graph, x):
        return graph.elementwise("fma(x0, x1, x2)", graph.mvn(x, axes), normal(6, seed=1), normal(6, seed=2))

    assert fused_steps(ops, build, (2, 6, 6), "f16") == steps


@pytest.mark.parametrize(("side", "steps"), [(8, ["conv", "conv"]), (6, ["conv", "conv", "reorder"])])
def test_a_detectors_heads_are_written_into_their_joint_tensor(side, steps):
    """8 * 8 + 4 * 4 positions are whole rows of both images, but 6 * 6 + 3 * 3 only of the second."""

    def build(graph, x):
        heads = [graph.conv(x, normal(5, 6, 1, 1, seed=stride), strides=stride) for stride in (1, 2)]
        joint = graph.concat([graph.reshape(head, (2, 5, -1)) for head in heads], -1)
        return graph.reorder(joint, post=Sigmoid())

    x = normal(2, 6, side, side)
    plan, _ = plans_on_and_off(graph_of(build, x.shape), refimpl.backend, x, "concat")
    assert launched(plan) == ["reorder", *steps]
