"""Each pass happens, shows in the plan, and leaves the bits as they are."""

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from gpu.ops.norm import mvn as gpu_mvn
from gpu.runtime.launch import Declined, Variant
from layouts import Tensor
from opspec import Affine, Dequantize, LeakyRelu, Quantize, Relu
from tests.graph_helpers import graph_of, launched, normal, plans_on_and_off
from validation.cases.dice import Dice
from validation.graphs.draw import draw_recipe
from validation.graphs.trial import fault_of

FSV16, FSV32 = "b_fs_yx_fsv16", "b_fs_yx_fsv32"
CPU = refimpl.backend
WEIGHTS = normal(16, 16, 3, 3, seed=1) / 12


def test_formats_are_chosen_with_no_reorder_inside():
    def build(g, x):
        y = g.mvn(g.conv(x, WEIGHTS, pads=1), (2, 3))
        return g.mvn(g.conv(g.resample(y, scales=[2, 2]), WEIGHTS, pads=1), (2, 3))

    on, off = plans_on_and_off(graph_of(build, (1, 16, "h", "w")), CPU, normal(1, 16, 5, 6), "formats")
    assert launched(on) == ["reorder", "conv", "mvn", "resample", "conv", "mvn"]
    assert [row.outputs[0].format for row in on.rows] == [FSV16] * 5 + ["bfyx"]
    assert {row.outputs[0].format for row in off.rows} == {"bfyx"}


@pytest.mark.parametrize(("outer", "inner"), [(FSV16, FSV32), (FSV32, FSV16)])
def test_reorders_next_to_an_mvn_fold_into_it(ops, outer, inner):
    def build(g, x):
        return g.reorder(g.mvn(g.reorder(x, inner, name="before"), (2, 3)), inner, name="after")

    graph = graph_of(build, ("n", 32, "h", "w"), "f16", format=outer)
    for shape in ((1, 32, 20, 20), (2, 32, 31, 9)):
        on, off = plans_on_and_off(graph, ops, Tensor.from_array(normal(*shape, dtype="f2"), outer), "formats")
        (row,) = on.rows
        assert (row.op, row.inputs[0].format, row.outputs[0].format) == ("mvn", outer, inner)
        assert "before" in row.fused
        assert launched(off)[:2] == ["reorder", "mvn"]


def test_a_padded_mvn_input_is_reordered_only_where_no_fast_variant_reads_it():
    def plan(shape, padding):
        graph = graph_of(lambda g, x: g.mvn(x, range(2, len(shape))), shape, "f16", padding=padding)
        return plans_on_and_off(
            graph, gpu.backend, Tensor.from_array(normal(*shape, dtype="f2"), padding=padding), "formats"
        )

    assert launched(plan((1, 2, 40, 40), [0, 0, 1, 1])[0]) == ["mvn"]
    on, off = plan((1, 2, 6, 6, 6, 6), [0, 0, 1, 1, 1, 1])
    assert launched(on) == ["reorder", "mvn"]
    assert on.rows[1].warning is None
    assert "general kernel" in off.warnings[0]


@pytest.mark.parametrize(
    "producer",
    [
        lambda g, x: g.conv(x, WEIGHTS.astype("f2"), pads=1),
        lambda g, x: g.deconv(x, WEIGHTS.astype("f2"), strides=2),
        lambda g, x: g.mvn(x, (2, 3)),
        lambda g, x: g.resample(x, scales=[1.5, 2], mode="cubic"),
    ],
)
def test_activations_and_requantize_fuse_and_keep_their_rounding(producer):
    def build(g, x):
        y = producer(g, x)
        for number, step in enumerate([LeakyRelu(0.3), Quantize(0.002), Dequantize(0.002), Quantize(0.003, 7, "u8")]):
            y = g.reorder(y, post=step, name=f"post{number}")
        return y

    on, off = plans_on_and_off(graph_of(build, (1, 16, 9, 9), "f16"), CPU, normal(1, 16, 9, 9, dtype="f2"), "fusion")
    assert on.rows[-1].fused == ("post0", "post1", "post2", "post3")
    assert on.rows[-1].post == ("round_to", "leaky_relu", "round_to", "quantize", "dequantize", "quantize")
    assert len(off.rows) == len(on.rows) + 4


def test_a_fusion_that_would_lose_the_fast_kernel_is_declined_and_the_plan_says_why(monkeypatch):
    def picky(variant):
        def launches(problem, traits):
            if problem.post:
                raise Declined("takes no post-ops")
            return variant.launches(problem, traits)

        return Variant(variant.name, launches, variant.slow_when)

    monkeypatch.setattr(gpu_mvn, "VARIANTS", (*map(picky, gpu_mvn.VARIANTS[:-1]), gpu_mvn.VARIANTS[-1]))
    x = normal(1, 2, 40, 40, dtype="f2")
    apart = graph_of(lambda g, x: g.reorder(g.mvn(x, (2, 3), name="norm"), post=Relu()), x.shape, "f16")
    plan, _ = plans_on_and_off(apart, gpu.on(), x, "fusion")
    assert launched(plan) == ["mvn", "reorder"]
    assert not plan.warnings
    assert "not fused into norm" in str(plan)
    assert "takes no post-ops" in str(plan)
    together = graph_of(lambda g, x: g.mvn(x, (2, 3), post=Relu(), name="norm"), x.shape, "f16")
    (warning,) = samebits.load(together, gpu.on()).plan().warnings
    assert warning.startswith("norm runs on a general kernel")
    assert "takes no post-ops" in warning


def test_concat_runs_in_place_behind_slice_deconv_and_resample():
    def build(g, x):
        large = g.resample(x, scales=[2, 2])
        flipped = g.strided_slice(large, [0, 0], [0, 0], [1, -1], begin_mask=[1, 1], end_mask=[1, 1])
        return g.conv(g.concat([flipped, g.deconv(x, normal(16, 16, 2, 2), strides=2), large], 1), normal(8, 48, 1, 1))

    on, off = plans_on_and_off(graph_of(build, ("n", 16, 3, 3)), CPU, normal(2, 16, 3, 3), "concat")
    assert "concat" not in launched(on)
    assert len(launched(on)) == len(launched(off)) - 1
    assert "in place" in str(on)


def test_in_place_concat_with_a_batch(ops):
    graph = samebits.Graph()
    a, b = (graph.reorder(graph.input(name, ("n", 16, 1, 1), "f16"), FSV16, post=Relu()) for name in "ab")
    graph.output("y", graph.concat([a, b], 1, format=FSV16))
    inputs = {name: np.repeat(np.array(v, "f2"), 16).reshape(2, 16, 1, 1) for name, v in (("a", [1, 2]), ("b", [3, 4]))}
    model = samebits.load(graph, ops)
    assert model.run(inputs)["y"].raw().tolist() == np.repeat([1, 3, 2, 4], 16).tolist()
    assert launched(model.plan(inputs)) == ["reorder", "reorder"]


def test_concat_of_partial_blocks(ops):
    graph = samebits.Graph()
    a, b = (graph.reorder(graph.input(name, ("n", 24, "h", 2), "f16"), FSV16, post=Affine(1)) for name in "ab")
    graph.output("y", graph.concat([a, b], 1, format=FSV16))
    model = samebits.load(graph, ops)
    for shape in ((1, 24, 3, 2), (2, 24, 1, 2)):
        a, b = (normal(*shape, dtype="f2", seed=seed) for seed in (1, 2))
        expected = Tensor.from_array(np.concatenate([a, b], 1), FSV16)
        assert model.run({"a": a, "b": b})["y"].raw().tobytes() == expected.raw().tobytes()


def test_concat_copies_where_a_runs_shapes_rule_in_place_out():
    def build(g, x):  # a flattened tensor must be dense, and flattening one axis is nothing at all
        y = g.reorder(x, post=Relu())
        g.output("flat", g.reorder(g.node(lambda ops, y: ops.reshape(y, [1, -1]), y), post=Affine(2)))
        return g.concat([y, g.mvn(x, 1)], 1)

    graph = graph_of(build, ("n", 4))
    one, two = (plans_on_and_off(graph, CPU, normal(n, 4), "concat")[0] for n in (1, 2))
    assert "copies an input into place" not in str(one)
    assert "copies an input into place" in str(two)


def test_a_reorder_that_changes_nothing_for_a_shape_is_skipped():
    def build(g, x):
        return g.mvn(g.reorder(g.reorder(x, "bfyx", name="same"), FSV16, name="blocked"), 1)

    graph = graph_of(build, (1, 32, "h", "w"))
    for size, count in ((1, 0), (2, 2)):
        model = samebits.load(graph, CPU, disable="formats")
        assert launched(model.plan((1, 32, size, size))).count("reorder") == count
        on, _ = plans_on_and_off(graph, CPU, normal(1, 32, size, size), "skip")
        assert ("same", "skipped: it changes nothing") in on.removed
    assert launched(samebits.load(graph, CPU, disable=["formats", "skip"]).plan((1, 32, 1, 1))).count("reorder") == 3


@pytest.mark.parametrize(("scale", "count"), [(0.1, 0), (0.11, 1)])
def test_a_requantize_to_the_same_codes_is_skipped(scale, count):
    def build(g, x):
        return g.mvn(g.reorder(g.reorder(x, post=Dequantize(0.1, 3)), post=Quantize(scale, 3, "u8")), 0)

    on, _ = plans_on_and_off(graph_of(build, (256,), "u8"), CPU, np.arange(256, dtype=np.uint8), "skip")
    assert launched(on).count("reorder") == count


def test_constants_fold():
    def build(g, x):
        return g.conv(x, g.mvn(WEIGHTS, (1, 2, 3), name="standardize"))

    on, off = plans_on_and_off(graph_of(build, (1, 16, 4, 4)), CPU, normal(1, 16, 4, 4), "constants")
    assert on.removed == (("standardize", "folded into a constant"),)
    assert ("mvn" in launched(on), "mvn" in launched(off)) == (False, True)


@pytest.mark.parametrize("grid_from", ["shape", "input"])
def test_prior_boxes_are_not_folded_too_early(ops, grid_from):
    graph = samebits.Graph()
    grid = graph.shape(graph.input("x", (None, None))) if grid_from == "shape" else graph.input("x", (2,), "i64")
    graph.output("y", graph.prior_box(grid, [100, 200], min_size=20))
    model = samebits.load(graph, ops)
    for size, boxes in (((1, 1), [0.45, 0.4, 0.55, 0.6]), ((1, 2), [0.2, 0.4, 0.3, 0.6, 0.7, 0.4, 0.8, 0.6])) * 2:
        x = np.zeros(size, np.float32) if grid_from == "shape" else np.array(size, np.int64)
        np.testing.assert_allclose(model.run(x)["y"][0], boxes, rtol=1e-6)
        assert ("prior_box" in launched(model.plan(x))) == (grid_from == "input")


@pytest.mark.parametrize("number", range(30))
def test_random_graphs_on_the_reference(number):
    recipe = draw_recipe(Dice(0, "test", number))
    assert fault_of(recipe, CPU) is None, str(recipe)


def test_the_graph_fuzzer_notices_a_fusion_that_drops_a_rounding(monkeypatch):
    monkeypatch.setattr("samebits.passes.fusion._joined", lambda step, follower: step.post + follower.post)
    faults = (fault_of(draw_recipe(Dice(0, "test", number)), CPU) for number in range(200))
    assert "elements differ" in next(filter(None, faults))


def test_a_global_pool_reads_blocks_of_features_in_place():
    x = normal(2, 32, 7, 5)
    graph = graph_of(lambda g, x: g.reduce(x, "mean", (2, 3), keepdims=True), x.shape, format=FSV16)
    plan, _ = plans_on_and_off(graph, gpu.backend, x, "formats")
    assert [(row.op, row.variant) for row in plan.rows if row.launches] == [("reduce", "strided")]
