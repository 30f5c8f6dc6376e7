"""GELU and attention as torch's exporters write them: they mean one function, and one op."""

import io

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import gpu
import refimpl
import samebits
from tests.graph_helpers import launched, normal

pytestmark = pytest.mark.filterwarnings("ignore")
FAST = {"precision": "f16", "accumulate": "hopper"}
X = normal(2, 5, 16)
KEPT = np.arange(5) < np.reshape([5, 3], (2, 1, 1, 1))


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.norm = function, nn.LayerNorm(16)
        self.up, self.down, self.out = nn.Linear(16, 48), nn.Linear(48, 16), nn.Linear(16, 16)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def exported(function, *inputs, dynamo=False):
    """The file, with a dynamic batch, and torch's result."""
    module, tensors, names = Block(function).eval(), tuple(map(torch.from_numpy, inputs)), ["x", "mask"][: len(inputs)]
    if dynamo:
        axes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),)
        model = torch.onnx.export(module, tensors, input_names=names, opset_version=18, dynamic_shapes=axes).model_proto
    else:
        file, axes = io.BytesIO(), {name: {0: "batch"} for name in names}
        torch.onnx.export(module, tensors, file, input_names=names, opset_version=17, dynamic_axes=axes, dynamo=False)
        model = onnx.load_from_string(file.getvalue())
    return model, module(*tensors).detach().numpy()


def checked(model, expected, *inputs, backend="cpu", **settings):
    """The launches, once the result is right, and the same without passes and alone."""

    def result(loaded, rows=slice(None)):
        return next(iter(loaded.run({name: x[rows] for name, x in zip(loaded.inputs, inputs, strict=True)}).values()))

    loaded = samebits.load(model, backend, **settings)
    y = result(loaded)
    np.testing.assert_allclose(y, expected, atol=5e-3 if "precision" in settings else 1e-5)
    assert result(samebits.load(model, "cpu", optimize=False, **settings)).tobytes() == y.tobytes()
    assert result(loaded, slice(1, 2)).tobytes() == y[1:].tobytes()
    return launched(loaded.plan(dict(zip(loaded.inputs, inputs, strict=True))))


GELUS = {
    "erf": functional.gelu,
    "tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "bert": lambda x: x * 0.5 * (1.0 + torch.erf(x / 2**0.5)),
    "gpt2": lambda x: 0.5 * x * (1.0 + torch.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * torch.pow(x, 3.0)))),
}


@pytest.mark.parametrize(("form", "dynamo"), [*((form, False) for form in GELUS), ("erf", True)])
def test_a_feed_forward_block_is_three_steps(form, dynamo):
    model, expected = exported(lambda m, x: x + m.down(GELUS[form](m.up(m.norm(x)))), X, dynamo=dynamo)
    assert "Gelu" not in {node.op_type for node in model.graph.node}
    assert checked(model, expected, X) == ["mvn", "matmul", "matmul"]
    assert checked(model, expected, X, **FAST)[-3:] == ["mvn", "matmul", "matmul"]


def test_activations_and_shortcuts_fuse_through_reshapes():
    def block(m, x):
        hidden = functional.gelu(m.up(x.reshape(-1, 16)).view(-1, 5, 48))
        return x + m.down(hidden.view(-1, 48)).view(-1, 5, 16)

    assert checked(*exported(block, X), X) == ["matmul", "matmul"]


def test_a_written_out_gelu_has_the_bits_of_the_function():
    model, _ = exported(lambda m, x: GELUS["bert"](x), X)
    assert (
        next(iter(samebits.load(model, "cpu").run(X).values())).tobytes()
        == refimpl.elementwise("gelu(x0)", X).tobytes()
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.41)),
        lambda x: x * 0.6 * (1.0 + torch.erf(x / 2**0.5)),
        lambda x: x * 0.5 * (1.1 + torch.erf(x / 2**0.5)),
        lambda x: x.abs() * 0.5 * (1.0 + torch.erf(x / 2**0.5)),
        lambda x: 0.5 * x * (1.0 + torch.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x))),
    ],
)
def test_what_only_resembles_gelu_keeps_its_meaning(function):
    checked(*exported(lambda m, x: function(x), X), X)


def around(attend):
    def block(m, x, *mask):
        q, k, v = (part.reshape(-1, 5, 2, 8).transpose(1, 2) for part in m.up(x).split(16, 2))
        return m.out(attend(q, k, v, *mask).transpose(1, 2).reshape(-1, 5, 16))

    return block


def eager(q, k, v, mask):
    return (q @ k.transpose(2, 3) / 8**0.5 + mask).softmax(-1) @ v


def filled(q, k, v, mask):
    return (q @ k.transpose(2, 3) * 0.3).masked_fill(~mask, -np.inf).softmax(-1) @ v


@pytest.mark.parametrize(("backend", "dynamo"), [("gpu", False), ("cpu", True)])
def test_sdpa_means_attention_and_its_transposes_are_free(backend, dynamo):
    model, expected = exported(around(functional.scaled_dot_product_attention), X, KEPT, dynamo=dynamo)
    launches = checked(model, expected, X, KEPT, backend=gpu.backend if backend == "gpu" else backend, **FAST)
    assert [op for op in launches if op != "elementwise"] == ["reorder", "matmul", "attention", "matmul"]
    assert launches.count("elementwise") == 1  # the mask


@pytest.mark.parametrize(("attend", "mask"), [(eager, np.where(KEPT, 0, -3.4e38).astype("f4")), (filled, KEPT)])
def test_eager_attention_means_the_op_except_by_default(attend, mask):
    model, expected = exported(around(attend), X, mask)
    assert "softmax" not in checked(model, expected, X, mask, **FAST)
    assert "softmax" not in checked(model, expected, X, mask, accumulate="hopper")
    assert "attention" not in checked(model, expected, X, mask)
    in_bf16 = samebits.load(model, "cpu", precision="bf16")
    assert "attention" in [row.op for row in in_bf16.plan(dict(zip(in_bf16.inputs, (X, mask), strict=True))).rows]


def test_a_finite_mask_that_hides_every_key_still_gives_the_mean():
    mask = np.full((2, 1, 1, 5), -3.4e38, np.float32)
    assert "attention" in checked(*exported(around(eager), X, mask), X, mask, **FAST)


@pytest.mark.parametrize(
    ("attend", "is_attention"),
    [
        (lambda q, k, v: v @ (q.transpose(2, 3) @ k * 0.4).softmax(-1).transpose(2, 3), True),  # as in YOLO
        (lambda q, k, v: (q @ k[:, :1].transpose(2, 3)).softmax(-1) @ v[:, :1], True),
        (lambda q, k, v: ((q[:, 0] @ k[:, 0].transpose(1, 2)).softmax(-1) @ v[:, 0])[:, None] + v, True),
        (
            lambda q, k, v: ((q[:, None] @ k[:, None].transpose(3, 4) + torch.eye(5)).softmax(-1) @ v[:, None])[:, 0],
            True,
        ),
        (lambda q, k, v: (q @ k.transpose(2, 3)).softmax(-2) @ v, False),
        (lambda q, k, v: (q @ k.transpose(2, 3)).softmax(-1).transpose(2, 3) @ v, False),
        (lambda q, k, v: (q @ k.transpose(2, 3)).masked_fill(torch.eye(5) > 0, 0.5).softmax(-1) @ v, False),
    ],
)
def test_other_shapes_of_attention(attend, is_attention):
    assert ("attention" in checked(*exported(around(attend), X), X, **FAST)) == is_attention
