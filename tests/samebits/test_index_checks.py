"""In a graph, an index or an offset that is out of range is an error that names the node."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import gpu
import refimpl
import samebits
from benchmarks.detector import detector
from layouts import ArgumentError
from tests.graph_helpers import graph_of, launched, normal, onnx_model
from validation.cases.dice import Dice
from validation.graphs.lookups import draw_lookup, lookup_faults

TABLE = np.float32([10, 20, 30])


def is_checked(plan):
    return any("checks indices" in note for row in plan.rows for note in row.notes)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("kind", ["Gather", "GatherElements"])
def test_an_onnx_index_from_data_is_checked(ops, kind, optimize):
    source = onnx_model([make_node(kind, ["t", "x"], ["y"], name="pick")], {"x": np.int64([0, 0])}, {"t": TABLE})
    model = samebits.load(source, ops, optimize=optimize)
    for bad in (50000, 3, -4, -(2**63), 2**63 - 1):
        with pytest.raises(ArgumentError, match=f"node 'pick'.* index {bad} is out of range for an axis of size 3"):
            model.run(np.int64([1, bad]))
        assert {name: y.tolist() for name, y in model.run(np.int64([2, -3])).items()} == {"y": [30, 10]}


def test_a_device_raises_once_at_the_next_read():
    def build(g, x):
        return g.elementwise("x0 + x1", g.gather(TABLE, x, name="first"), g.gather(TABLE[:2], x, name="second"))

    model = samebits.load(graph_of(build, (2,), "i64"), gpu.backend)
    y = model.run(gpu.to_device(np.int64([0, 7])))["y"]
    with pytest.raises(ArgumentError, match="node 'first'"):
        np.asarray(y)
    assert model.run(np.int64([0, 1]))["y"].tolist() == [20, 40]


def test_one_bad_index_among_many_is_found(ops):
    model, x = samebits.load(graph_of(lambda g, x: g.gather(TABLE, x), (90, 100), "i32"), ops), np.ones((90, 100), "i4")
    assert (model.run(x)["y"] == 20).all()
    x[77, 3] = -9
    with pytest.raises(ArgumentError, match="index -9 is"):
        model.run(x)


def test_a_subscript_counts_only_where_it_is_used(ops):
    def build(g, x):
        return g.elementwise("t = x0[x1]; where(x1 < 3, t, -1.0)", TABLE, x, name="guarded")

    model = samebits.load(graph_of(build, (2,), "i64"), ops)
    assert model.run(np.int64([1, 99]))["y"].tolist() == [20, -1]
    with pytest.raises(ArgumentError, match=r"node 'guarded'.* index -4"):
        model.run(np.int64([-4, 99]))


def test_a_subscript_of_positions_or_a_direct_call_is_clamped():
    model = samebits.load(graph_of(lambda g, x: g.elementwise("x0[i0 + 1]", x, shape=(3,)), (3,)), "cpu")
    assert model.run(TABLE)["y"].tolist() == [20, 30, 30]
    assert refimpl.gather(TABLE, np.int64([1, 50000])).tolist() == [20, 30]


def test_constant_indices_are_checked_at_load():
    with pytest.raises(ArgumentError, match=r"node 'pick'.* index 3"):
        samebits.load(graph_of(lambda g, x: g.gather(x, np.int64([0, 3]), name="pick"), (3,)), "cpu")


def test_an_index_that_only_gives_a_shape_is_checked():
    def build(g, x):
        return g.reshape(np.zeros(3, np.float32), g.gather(np.int64([-1, 3]), x, name="size"))

    model = samebits.load(graph_of(build, (1,), "i64"), "cpu")
    assert model.run(np.int64([1]))["y"].shape == (3,)
    with pytest.raises(ArgumentError, match=r"node 'size'.* index 2"):
        model.run(np.int64([2]))


@pytest.mark.parametrize("optimize", [True, False])
def test_bad_offsets_give_the_error_of_the_direct_call(ops, optimize):
    a, weights = normal(4, 8), normal(2, 3, 8)
    graph = graph_of(lambda g, x: g.grouped_gemm(a, weights, x, name="experts"), (2,), "i32")
    model = samebits.load(graph, ops, optimize=optimize)
    for offsets in np.int32([[3, 1], [-1, 2], [2, 5]]):
        with pytest.raises(ArgumentError) as direct:
            refimpl.grouped_gemm(a, weights, offsets)
        with pytest.raises(ArgumentError) as in_graph:
            model.run(offsets)
        assert str(in_graph.value) == f"node 'experts': {direct.value}"
    good = np.int32([1, 4])
    assert model.run(good)["y"].tobytes() == refimpl.grouped_gemm(a, weights, good).tobytes()


@pytest.mark.parametrize(
    ("build", "bad"),
    [
        (lambda g, x: g.sort_by_expert(x, 3, name="route")[2], -1),
        (lambda g, x: g.sort_by_expert(x, 3, name="route")[2], 3),
        (lambda g, x: g.weighted_sum(normal(3, 4), x, normal(1, 2), name="route"), -4),
    ],
)
def test_routing_is_checked(ops, build, bad):
    model = samebits.load(graph_of(build, (1, 2), "i32"), ops)
    model.run(np.int32([[0, 2]]))
    with pytest.raises(ArgumentError, match=f"node 'route'.* index {bad} "):
        model.run(np.int32([[0, bad]]))


def test_a_moe_block_needs_no_check():
    weights = normal(4, 8), normal(4, 16, 8), normal(4, 8, 8)
    plan = samebits.load(graph_of(lambda g, x: g.moe(x, *weights, top_k=2), (5, 8)), "cpu", optimize=False).plan()
    assert "grouped_gemm" in launched(plan)
    assert not is_checked(plan)


@pytest.mark.parametrize("precision", [None, "f16"])
@pytest.mark.parametrize(
    ("dtype", "kinds", "size"),
    [(np.int64, ["Div"], 50), (np.int64, ["Mod"], 80), (np.float32, ["Div", "Floor"], 50), (np.float32, ["Mod"], 80)],
)
def test_quotients_and_remainders_of_topk_indices_need_no_check(dtype, kinds, size, precision):
    nodes = [
        make_node("TopK", ["x", "k"], ["best", "flat"]),
        make_node("Cast", ["flat"], ["t0"], to=TensorProto.INT64 if dtype is np.int64 else TensorProto.FLOAT),
        make_node(kinds[0], ["t0", "classes"], ["t1"]),
        make_node(kinds[-1] if kinds[1:] else "Identity", ["t1"], ["t2"]),
        make_node("Cast", ["t2"], ["indices"], to=TensorProto.INT64),
        make_node("Gather", ["table", "indices"], ["y"]),
    ]
    for rows in (size, size - 1) if precision is None else (size + 1,):
        constants = {"k": np.int64([5]), "classes": dtype(80), "table": normal(rows)}
        source = onnx_model(nodes, {"x": (4000,)}, constants)
        assert is_checked(samebits.load(source, "cpu", optimize=False, precision=precision).plan()) == (rows < size)


@pytest.mark.parametrize("precision", [None, "f16"])
def test_the_detector_needs_no_check(precision):
    model = samebits.load(detector(), "cpu", optimize=False, precision=precision)
    assert not is_checked(model.plan((1, 3, 640, 640)))


def test_random_lookups_are_refused_exactly_when_out_of_range():
    lookups = [lookup for seed in range(500) if (lookup := draw_lookup(Dice(seed)))]
    assert len(lookups) > 100
    assert [(lookup, fault) for lookup in lookups for fault in lookup_faults(lookup, refimpl.backend)] == []
