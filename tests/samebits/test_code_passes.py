"""Residual sums and max pooling read 8-bit codes in place of their dequantized values, bit for bit."""

import numpy as np
import pytest

import refimpl
from opspec import Affine, Dequantize, Quantize
from tests.graph_helpers import graph_of, plans_on_and_off

SHAPE = (2, 16, 6, 6)
CODES = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)


def layer(graph, x, seed=0, **keywords):
    weights = np.random.default_rng(seed).integers(-127, 128, (16, 16, 1, 1), np.int8)
    return graph.conv(x, weights, zero_point=128, post=[Affine(1e-4), Quantize(0.04, 120, "u8")], **keywords)


def block_end(graph, x, shortcut):
    branch = graph.reorder(layer(graph, x), post=Dequantize(0.04, 120))
    return graph.reorder(graph.elementwise("x0 + x1", shortcut, branch), post=Quantize(0.05, 100, "u8"))


def plan_of(build):
    return plans_on_and_off(graph_of(build, SHAPE, "u8"), refimpl.backend, CODES, "fusion")[0]


def stored_dtypes(plan):
    """Changes of format aside."""
    return [row.outputs[0].dtype for row in plan.rows if row.launches and (row.post or row.op != "reorder")]


def test_shortcuts_stay_in_codes():
    def build(graph, x):
        x = block_end(graph, x, graph.reorder(x, post=Dequantize(0.03, 131)))
        return block_end(graph, x, graph.reorder(layer(graph, x, seed=1), post=Dequantize(0.04, 120)))

    assert stored_dtypes(plan_of(build)) == ["u8"] * 3


@pytest.mark.parametrize(
    ("decoding", "dtype"),
    [
        (Dequantize(np.linspace(0.01, 0.02, 16)), "f32"),
        (Dequantize(0.03, 0.5), "f32"),
        (Dequantize(0.03, 256), "f32"),
        (Dequantize(-0.03), "f32"),
        (Dequantize(0.03), "f16"),
    ],
)
def test_other_shortcuts_are_stored(decoding, dtype):
    plan = plan_of(lambda graph, x: block_end(graph, x, graph.reorder(x, post=decoding, dtype=dtype)))
    assert stored_dtypes(plan) == [dtype, "u8"]


@pytest.mark.parametrize(("residual_at", "dtype"), [(1, "u8"), (2, "f32")])
def test_codes_with_something_added_are_no_codes(residual_at, dtype):
    def build(graph, x):
        post = [Affine(1e-4), Quantize(0.04, 120, "u8"), Dequantize(0.04, 120)]
        options = {"residual": x, "residual_at": residual_at, "residual_scale": 0.01, "post": post}
        return block_end(graph, x, graph.conv(x, np.ones((16, 16, 1, 1), np.int8), **options))

    assert stored_dtypes(plan_of(build)) == [dtype, "u8"]


def test_floats_that_another_reader_needs_are_stored():
    def build(graph, x):
        floats = graph.reorder(layer(graph, x), post=Dequantize(0.04, 120))
        graph.output("floats", floats)
        return graph.max_pool(floats, 2)

    assert stored_dtypes(plan_of(build)) == ["f32", "f32"]


@pytest.mark.parametrize(
    ("scale", "pads", "dtype"),
    [(0.04, 1, "u8"), (0.03, 2, "u8"), (-0.04, 1, "f32"), (0.04, 3, "f32")],  # the last has empty windows
)
def test_codes_are_pooled_where_their_order_decides(scale, pads, dtype):
    def build(graph, x):
        pooled = graph.max_pool(graph.reorder(layer(graph, x), post=Dequantize(scale, 120)), 3, strides=2, pads=pads)
        return graph.reorder(pooled, post=Quantize(0.04, 120, "u8"))

    plan = plan_of(build)
    assert stored_dtypes(plan) == [dtype, "u8"]
    assert [bool(row.post) for row in plan.rows if row.op == "max_pool"] == [(scale, pads) != (0.04, 1)]
