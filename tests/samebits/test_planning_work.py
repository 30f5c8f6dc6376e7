"""Work and memory grow no faster than the graph, and not with the number of shapes."""

import gc
import itertools
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from onnx import helper

import samebits
from opspec import Relu
from samebits.passes import constants
from tests.graph_helpers import graph_of, normal, onnx_model

SHAPE = (1, 16, 2, 2)


def chain(link, count):
    def build(graph, x):
        for _ in range(count):
            x = link(graph, x)
        return x

    return graph_of(build, SHAPE)


def fan(count):
    return graph_of(lambda g, x: g.concat([g.softmax(x) for _ in range(count)], 0), SHAPE)


def alive_together(count):
    def build(graph, x):
        for branch in [graph.softmax(x) for _ in range(count)]:
            x = graph.softmax(graph.elementwise("x0 + x1", x, branch))
        return x

    return graph_of(build, SHAPE)


def shapes_of_data(count):
    """Each Reshape needs its sizes on the host."""
    nodes, names = [], ["x", *(f"t{n}" for n in range(count - 1)), "y"]
    for x, y in itertools.pairwise(names):
        nodes += [
            helper.make_node("Shape", [x], [f"{y}.shape"]),
            helper.make_node("Abs", [f"{y}.shape"], [f"{y}.sizes"]),
            helper.make_node("Reshape", [x, f"{y}.sizes"], [y]),
        ]
    return onnx_model(nodes, {"x": SHAPE})


def lookups(link, count):
    """No index can be proven to be in range, so a check reads each one too."""
    graph = samebits.Graph()
    x, table = (graph.input(name, (16,), "i64") for name in ("x", "table"))
    for _ in range(count):
        x = link(graph, x, table)
    graph.output("y", x)
    return graph


LOOKUPS = {
    "gathers of the last by itself": lambda g, x, table: g.gather(x, x),
    "subscripts": lambda g, x, table: g.elementwise("x0[x1] + x1", table, x),
}
LINKS = {
    "activations": lambda g, x: g.reorder(x, post=Relu()),
    "expressions": lambda g, x: g.elementwise("x0 * x0", x),
    "idle reorders": lambda g, x: g.reorder(x),
    "formats": lambda g, x: g.reorder(g.reorder(x, "b_fs_yx_fsv16"), "byxf"),
    "reshapes": lambda g, x: g.reshape(g.reshape(x, [-1]), SHAPE),
    "concats": lambda g, x: g.view(g.concat([g.softmax(x), g.softmax(x)], 1), 1, 0, 16),
    "shapes": lambda g, x: g.reshape(x, g.elementwise("abs(x0)", g.shape(x))),
}
GRAPHS = {name: lambda count, link=link: chain(link, count) for name, link in LINKS.items()}
GRAPHS |= {name: partial(lookups, link) for name, link in LOOKUPS.items()}
GRAPHS |= {"fan": fan, "alive together": alive_together, "onnx shapes": shapes_of_data}


def lines_run(action):
    count = 0

    def tracer(frame, event, argument):
        nonlocal count
        count += 1
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        action()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    ("name", "optimize"), [*((name, True) for name in GRAPHS), ("activations", False), ("reshapes", False)]
)
def test_ten_times_the_nodes_take_at_most_twelve_times_the_work(name, optimize):
    def plan(count):
        return lambda: samebits.load(GRAPHS[name](count), "cpu", optimize=optimize).plan()

    plan(3)()
    count = 100 if name in ("activations", "onnx shapes") else 20 if name in LOOKUPS else 40
    assert lines_run(plan(10 * count)) <= 12 * lines_run(plan(count))


def quantized_product(rows):
    nodes = [
        helper.make_node("DequantizeLinear", ["codes", "scale"], ["floats"]),
        helper.make_node("Transpose", ["floats"], ["weights"]),
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
    ]
    weights = {"codes": (normal(rows, rows) * 30).astype(np.int8), "scale": np.float32(0.01)}
    return onnx_model(nodes, {"x": ("batch", rows)}, weights)


def made_by_a_node(rows):
    weights = normal(rows, rows)
    return graph_of(lambda g, x: g.node(lambda ops, x: ops.matmul(x, weights * 2), x), ("batch", rows))


@pytest.mark.parametrize("source", [quantized_product, made_by_a_node])
def test_all_shapes_share_one_copy_of_derived_weights(ops, source):
    rows, one_copy = 512, 512 * 512 * 4
    model = samebits.load(source(rows), ops, disable="specialize")

    def held_after(batches):
        for batch in batches:
            model.run(normal(batch, rows))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([1, 2, 9])
    tracemalloc.start()
    try:
        assert held_after(range(10, 16)) < one_copy / 2
    finally:
        tracemalloc.stop()
    assert len({id(copy) for each in model._executables.values() for copy in each._constants.values()}) == 1


def test_weights_are_folded_once(monkeypatch):
    model, evaluate, steps = samebits.load(quantized_product(8), "cpu"), constants.evaluate, []
    monkeypatch.setattr(constants, "evaluate", lambda step, inputs: steps.append(step) or evaluate(step, inputs))
    for batch in range(1, 5):
        model.plan((batch, 8))
    assert len(steps) == 2
