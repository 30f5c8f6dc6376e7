import numpy as np
import pytest
from scipy.special import expit, softmax

import gpu
import refimpl
import samebits
from layouts import ArgumentError, Tensor
from layouts.dtypes import NUMPY
from opspec import CompressedWeights, compress_weights
from tests.helpers import fuzz

EXPERTS, HIDDEN, WIDTH, TOP_K = 6, 64, 32, 2
FORMS = ("qwen3", "gpt_oss")


def block(form, dtype, tokens=21):
    random = np.random.default_rng(1)

    def normal(scale, *shape):
        return (random.standard_normal(shape) * scale).astype(NUMPY[dtype])

    weights = {
        "router": normal(0.3, EXPERTS, HIDDEN),
        "gate_up": normal(0.5, EXPERTS, 2 * WIDTH, HIDDEN),  # large enough to reach the clamps
        "down": normal(0.1, EXPERTS, HIDDEN, WIDTH),
    }
    if form == "gpt_oss":
        weights |= {f"{name}_bias": normal(0.5, *each.shape[:-1]) for name, each in weights.items()}
    return normal(1, tokens, HIDDEN), weights


def compressed(weights):
    return weights | {name: compress_weights(weights[name], "u4", 32) for name in ("gate_up", "down")}


def in_float64(x, weights, form):
    w = {k: (v.decompress() if isinstance(v, CompressedWeights) else v).astype(np.float64) for k, v in weights.items()}
    result = np.zeros(x.shape)
    for token, total in zip(x.astype(np.float64), result, strict=True):
        logits = w["router"] @ token + w.get("router_bias", 0)
        chosen = np.argsort(-logits, kind="stable")[:TOP_K]
        for expert, share in zip(chosen, softmax(logits[chosen]), strict=True):
            both = w["gate_up"][expert] @ token
            if form == "qwen3":
                gate, up = np.split(both, 2)
                total += share * (w["down"][expert] @ (gate * expit(gate) * up))
            else:
                both += w["gate_up_bias"][expert]
                gate, up = np.minimum(both[::2], 7), np.clip(both[1::2], -7, 7)
                total += share * (w["down"][expert] @ (gate * expit(1.702 * gate) * (up + 1)) + w["down_bias"][expert])
    return result


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "accumulate", "bound"), [("f32", "fma", 2**-17), ("f16", "hopper", 2**-8), ("bf16", "hopper", 2**-5)]
)
def test_the_block_agrees_with_float64(form, dtype, accumulate, bound):
    x, weights = block(form, dtype)
    for each in (weights, compressed(weights)):
        result = refimpl.moe(x, **each, top_k=TOP_K, form=form, accumulate=accumulate)
        expected = in_float64(x, each, form)
        assert result.dtype == x.dtype
        assert np.all(abs(result.astype(np.float64) - expected) <= bound * abs(expected).max(1, keepdims=True))


@pytest.mark.parametrize("form", FORMS)
def test_the_device_has_the_same_bits_for_any_batch_and_never_waits(form, monkeypatch):
    x, weights = block(form, "f32")
    x[3] = np.nan
    expected = refimpl.moe(x, **weights, top_k=TOP_K, form=form)
    prepared, batches = {name: gpu.prepare(each) for name, each in weights.items()}, (x, x[7:8], x[:0])
    inputs = [gpu.to_device(each) for each in batches]
    with monkeypatch.context() as patch:
        patch.delattr(type(inputs[0].device), "download")
        results = [gpu.moe(each, **prepared, top_k=TOP_K, form=form) for each in inputs]
    assert [each.raw().tobytes() for each in results] == [expected.tobytes(), expected[7].tobytes(), b""]
    assert np.isnan(expected).any(1).tolist() == [token == 3 for token in range(len(x))]


def test_the_result_is_of_the_kind_of_x(ops):
    x, weights = block("qwen3", "f32")
    array, tensor, out = ops.moe(x, **weights, top_k=2), ops.moe(Tensor.from_array(x), **weights, top_k=2), 0 * x
    assert type(array) is np.ndarray and type(tensor) is Tensor
    assert type(ops.moe(x, **weights, top_k=2, format="plain")) is Tensor
    assert type(ops.moe(ops.prepare(x), **weights, top_k=2)) is np.ndarray
    assert ops.moe(x, **weights, top_k=2, out=out) is out
    assert array.tobytes() == tensor.raw().tobytes() == out.tobytes()
    assert ops.moe(x, **weights, top_k=2, out=x).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top_k": 7}, "at most E = 6"),
        ({"router_bias": np.zeros(1, np.float32)}, r"router_bias has shape \[1\]; give \[6\]"),
        ({"form": "mixtral"}, "one of qwen3, gpt_oss"),
        ({"down": np.zeros((EXPERTS, WIDTH, HIDDEN), np.float32)}, r"\[E, H, W\]"),
    ],
)
def test_bad_arguments_are_named(ops, change, message):
    x, weights = block("qwen3", "f32")
    with pytest.raises(ArgumentError, match=f"moe: .*{message}"):
        ops.moe(x, **(weights | {"top_k": 2} | change))


def test_indices_in_host_memory_must_be_in_range(ops):
    for wrong in (4, -1):
        with pytest.raises(ValueError, match=f"indices holds {wrong}, which is out of range; give 0 to 3"):
            ops.sort_by_expert(np.int32([[2, wrong]]), 4)
    x, weights = np.float32([[10], [20]]), np.float32([[1, 1]])
    for wrong in (2, -3):
        with pytest.raises(ValueError, match=f"rows holds {wrong}, which is out of range"):
            ops.weighted_sum(x, [[0, wrong]], weights)
    assert ops.weighted_sum(x, [[-2, 1]], weights) == 30


def test_the_sort_is_stable_and_clamps_on_a_device():
    offsets, tokens, rows = map(np.asarray, gpu.sort_by_expert(gpu.to_device(np.int32([[2, 0], [0, 9], [-1, 2]])), 4))
    assert offsets.tolist() == [3, 3, 5, 6]
    assert tokens.tolist() == [0, 1, 2, 0, 2, 1]
    assert rows.tolist() == [[3, 0], [1, 5], [2, 4]]


@pytest.mark.parametrize("op", ["sort_by_expert", "weighted_sum"])
def test_the_small_ops_pass_validation(op):
    assert "general" in fuzz(op, 0, 12)


@pytest.mark.parametrize("backend", [refimpl, gpu])
@pytest.mark.parametrize("logits", [[1, 3, 3, -0.0, 0, 3], [0, -200, -300, 1, -np.inf, -200], [1, 2, np.nan, 4, 5, 6]])
def test_a_lone_token_is_routed_as_by_the_four_ops(backend, logits):
    logits, x = np.float32([logits]), np.arange(11, dtype=np.float16)[None]
    weights, indices = refimpl.topk(refimpl.softmax(logits), 4)
    offsets, tokens, rows = refimpl.sort_by_expert(indices, 6)
    results = backend.route_token(logits, x, 4)
    assert [each.tobytes() for each in results] == [each.tobytes() for each in (weights, offsets, rows, x[tokens])]


@pytest.mark.parametrize(
    ("logits", "x", "message"),
    [((2, 6), (2, 8), "logits has shape"), ((1, 257), (1, 8), "E from 4 to 256"), ((1, 6), (8,), "x has shape")],
)
def test_route_token_names_a_bad_shape(logits, x, message):
    with pytest.raises(ArgumentError, match=message):
        gpu.route_token(np.zeros(logits, np.float32), np.zeros(x, np.float32), 4)


@pytest.mark.parametrize("backend", [refimpl, gpu])
@pytest.mark.parametrize("tokens", [1, 5])
def test_a_residual_is_added_to_the_unrounded_sum(backend, tokens):
    x, weights = block("qwen3", "f16", tokens)
    residual = np.random.default_rng(2).standard_normal(x.shape, np.float32)
    expected = (refimpl.moe(x, **weights, top_k=TOP_K, dtype="f32") + residual).astype(np.float16)
    assert backend.moe(x, **weights, top_k=TOP_K, residual=residual).tobytes() == expected.tobytes()
    with pytest.raises(ArgumentError, match="residual has shape"):
        backend.moe(x, **weights, top_k=TOP_K, residual=residual[:, 1:])


@pytest.mark.parametrize("precision", [None, "f16"])
def test_a_lone_token_keeps_its_bits_in_a_graph(precision):
    x, weights = block("qwen3", "f32", 3)
    graph = samebits.Graph()
    tokens = graph.input("x", ("tokens", HIDDEN))
    graph.output("y", graph.moe(tokens, **weights, top_k=TOP_K, residual=tokens))
    model = samebits.load(graph, backend="gpu", precision=precision)
    assert model.run({"x": x[1:2]})["y"].tobytes() == model.run({"x": x})["y"][1:2].tobytes()
