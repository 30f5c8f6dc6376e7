import numpy as np
import pytest
import torch

import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError
from tests.helpers import fuzz, raw_bytes


@pytest.mark.slow
def test_fuzz():
    assert {"strided", "general"} <= fuzz("rms_norm", 0, 4)
    assert "general" in fuzz("rotate_and_cache", 0, 12)


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def test_rms_norm_is_that_of_torch():
    x, scale = normal(3, 5, 70), normal(70)
    expected = torch.rms_norm(torch.from_numpy(x), [70], torch.from_numpy(scale), 0.25)
    np.testing.assert_allclose(refimpl.rms_norm(x, scale, epsilon=0.25), expected, rtol=1e-6)


def operands():
    return normal(2, 3, 12 * 4), normal(2, 4, 5, 4), normal(2, 3, 4), np.int32([3, -1]), np.int32([3, 2])


def test_only_counted_tokens_reach_the_cache_and_only_its_rows():
    qkv, cache, *rest = operands()
    _, result = refimpl.rotate_and_cache(qkv, cache, *rest)
    assert (result != cache).any((1, 3)).tolist() == [[0, 0, 0, 1, 1], [1, 0, 0, 0, 0]]
    assert result[1, 2:, 0].ravel().tolist() == qkv[1, 1, -8:].tolist()


def test_a_graph_whose_readers_want_blocks():
    (qkv, *rest), weights, graph = operands(), normal(8, 8, 1, 1), samebits.Graph()
    q, _ = graph.rotate_and_cache(graph.input("qkv", qkv.shape), *rest)
    graph.output("y", graph.conv(q, weights))
    expected = refimpl.conv(refimpl.rotate_and_cache(qkv, *rest)[0], weights)
    assert raw_bytes(samebits.load(graph, "cpu").run(qkv)["y"]) == raw_bytes(expected)


def test_bad_arguments_are_refused(ops):
    qkv, cache, rotation, starts, counts = operands()
    with pytest.raises(ArgumentError, match=r"give \[..., D\] and \[D\]"):
        ops.rms_norm(qkv, rotation)
    with pytest.raises(ArgumentError, match="epsilon must be at least 0"):
        ops.rms_norm(qkv, qkv[0, 0], epsilon=-1)
    with pytest.raises(ArgumentError, match="D must be even"):
        ops.rotate_and_cache(qkv, cache[..., :3], rotation, starts, counts)
    with pytest.raises(ArgumentError, match=r"counts has shape \[1\]; give \[2\]"):
        ops.rotate_and_cache(qkv, cache, rotation, starts, counts[:1])
    with pytest.raises(ArgumentTypeError, match="starts is f32"):
        ops.rotate_and_cache(qkv, cache, rotation, np.float32(starts), counts)
