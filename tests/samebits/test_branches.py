"""Independent steps run side by side under CUDA. Its fake runs them in the worst order that their edges allow."""

import numpy as np
import pytest

import gpu
import samebits

X = np.random.default_rng(0).standard_normal((4, 16), np.float32)
STREAM = 10


def tangle(seed):
    """Forks, joins, and concats in place whose parts are read too."""
    random, graph = np.random.default_rng(seed), samebits.Graph()
    values = [graph.input("x", X.shape)]
    for _ in range(24):
        a, b = (values[n] for n in random.integers(max(len(values) - 6, 0), len(values), 2))
        if random.random() < 0.4:
            start = int(random.integers(5))
            a = graph.view(graph.concat([graph.softmax(a), graph.softmax(b)], 0), 0, start, start + 4)
        values.append(graph.softmax(a))
    graph.output("y", graph.concat([graph.softmax(each) for each in values[-6:]], 0))
    return graph


@pytest.mark.parametrize("held_bytes", [0, 1 << 20], ids=["buffers reused", "buffers held"])
@pytest.mark.parametrize("seed", range(4))
def test_any_order_that_the_edges_allow_gives_the_same_bits(cupy, monkeypatch, seed, held_bytes):
    monkeypatch.setattr("samebits.runtime.branches._MOST_HELD_BYTES", held_bytes)
    ops, reference = gpu.on("cuda:0"), samebits.load(tangle(seed), "cpu")
    model = samebits.load(tangle(seed), ops)
    for x in X, X * 2, X * 3:
        assert model.run(x)["y"].tobytes() == reference.run(x)["y"].tobytes()
    x, y = cupy.array(X), cupy.array(np.zeros((24, 16), np.float32))
    with cupy.on_stream(STREAM), cupy.api.capturing(STREAM) as captured:
        ops.reorder(model.run(ops.softmax(x))["y"], out=y)
    for work in captured.work:
        work()
    assert y.get().tobytes() == reference.run(np.asarray(ops.softmax(X)))["y"].tobytes()


def test_reuse_of_buffers_does_not_chain_two_heads(cupy):
    graph = samebits.Graph()
    trunk = graph.softmax(graph.input("x", X.shape))
    heads = [graph.softmax(graph.softmax(graph.softmax(trunk, axis), axis), axis) for axis in (0, 1)]
    graph.output("y", graph.softmax(graph.concat(heads, 0)))
    model = samebits.load(graph, gpu.on("cuda:0"))
    for _ in range(2):
        model.run(X)
    assert [cupy.api.graph.predecessors[n] for n in range(8)] == [[], [0], [1], [2], [0], [4], [5], [3, 6]]
