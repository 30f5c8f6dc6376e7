"""Random graphs that mix products with all that reduced precision must leave in f32."""

import random

import numpy as np
import pytest

import samebits
from opspec import Affine, Clamp
from tests.graph_helpers import normal

W = normal(4, 4, seed=1) / 2


def normalized(g, x, _):
    squares = g.reduce(g.elementwise("x0 * x0", g.reorder(x, post=Affine(200))), "mean", 1, keepdims=True)
    return g.elementwise("x0 * 200 / sqrt(x1 + 1e-12)", x, squares)


def with_indices(g, x, _):
    positions = g.reorder(g.topk(np.arange(4, dtype="f4"), 4)[1], post=Affine(4097), dtype="f32")
    return g.elementwise("x0 - x1", g.elementwise("x0 + x1 / 4097", x, positions), np.float32([3, 2, 1, 0]))


LAYERS = [
    lambda g, x, _: g.matmul(x, W),
    lambda g, x, y: g.elementwise("(x0 + x1) / 2", x, y),
    lambda g, x, _: g.reorder(g.elementwise("x0 * x1", x, np.float32(1e7)), post=Affine(1e-7)),
    lambda g, x, _: g.softmax(g.elementwise("x0 + x1", x, np.float32([0, 0, -3.4e38, 0]))),
    lambda g, x, _: g.reorder(x, post=Clamp(1e-12)),
    lambda g, x, _: g.reshape(g.reshape(x, [1, -1]), [-1, 4]),  # left out for a batch of 1
    lambda g, x, _: g.transpose(g.transpose(x)),
    lambda g, x, y: g.concat([g.view(x, 1, 0, 2), g.view(y, 1, 2, 4)], 1),
    normalized,
    with_indices,
]


@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 0.02), ("bf16", 0.15)])
def test_the_result_is_near_f32_and_its_bits_depend_on_no_pass_and_no_batch(precision, tolerance):
    x = normal(3, 4)
    for seed in range(40):
        dice, graph = random.Random(seed), samebits.Graph()
        tensors = [graph.input("x", ("batch", 4))]
        for _ in range(dice.randint(2, 8)):
            tensors.append(dice.choice(LAYERS)(graph, dice.choice(tensors[-2:]), dice.choice(tensors)))
        graph.output("y", graph.elementwise("x0 + x1", *tensors[-2:]))
        model, plain = (samebits.load(graph, "cpu", precision=precision, optimize=on) for on in (True, False))
        result = model.run(x)["y"]
        assert plain.run(x)["y"].tobytes() == result.tobytes(), seed
        assert model.run(x[1:2])["y"].tobytes() == result[1].tobytes(), seed
        expected = samebits.load(graph, "cpu").run(x)["y"]
        np.testing.assert_allclose(result.astype("f4"), expected, tolerance, tolerance, err_msg=f"seed {seed}")
