"""An integer result that would be wrapped, saturated or rounded unasked is an error, called directly or in a graph."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import refimpl
import samebits
from layouts import ArgumentError
from tests.graph_helpers import graph_of, launched, onnx_model

TOP = 2**31 - 1
ONE, BIAS = np.ones((1, 1, 1), np.int8), np.int32([TOP - 2])
# A call, an input with its result, an input that is refused, and words of the error.
CASES = {
    "conv": (lambda o, x: o.conv(x, ONE, BIAS), np.int8([[[2]]]), [TOP], np.int8([[[3]]]), "overflow i32"),
    "deconv": (lambda o, x: o.deconv(x, ONE, -BIAS), np.int8([[[-3]]]), [-TOP - 1], np.int8([[[-4]]]), "overflow i32"),
    "residual": (
        lambda o, x: o.matmul(x, ONE[0], BIAS, residual=x),
        *(np.int8([[1]]), [2**31], np.int8([[9]]), "overflow i32"),
    ),
    "grouped": (
        lambda o, x: o.grouped_gemm(x, ONE, np.int32([1]), BIAS[None]),
        *(np.int8([[2], [9]]), [TOP, 0], np.int8([[3], [0]]), "overflow i32"),
    ),
    "mean": (
        lambda o, x: o.reduce(x, "mean"),
        *(np.int64([2**62, 2**62, -(2**62), 2**62 - 1]), [2**61], np.full(4, 2**61), "overflows i64"),
    ),
    "reorder": (
        lambda o, x: o.reorder(x, mean=[128, 0.5]),
        *(np.int32([[2**30, 7]]), [2**30 - 128, 6], np.int32([[123456789, 7]]), "rounds these integers"),
    ),
    "expression": (lambda o, x: o.elementwise("x0 + x0", x), np.uint8([127]), [254], np.uint8([128]), "not fit u8"),
    "literal": (
        lambda o, x: o.elementwise("where(x0 > 0, x0, -1)", x),
        *(np.uint8([1]), [1], np.uint8([0]), "not fit u8"),
    ),
}


def check(run, good, expected, bad, words):
    with pytest.raises(ArgumentError, match=words):
        run(bad)
    assert run(good).ravel().tolist() == expected


@pytest.mark.parametrize("name", CASES)
def test_only_a_result_that_would_be_wrong_is_refused(name):
    call, good, *rest = CASES[name]
    check(lambda x: call(refimpl.backend, x), good, *rest)
    for optimize in (True, False):
        model = samebits.load(graph_of(call, good.shape, good.dtype), "cpu", optimize=optimize)
        check(lambda x, model=model: model.run(x)["y"], good, *rest)


@pytest.mark.parametrize("name", ["conv", "expression"])
def test_on_each_backend(ops, name):
    call, good, *rest = CASES[name]
    check(lambda x: call(ops, x), good, *rest)
    check(lambda x: samebits.load(graph_of(call, good.shape, good.dtype), ops).run(x)["y"], good, *rest)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda o, x: o.elementwise("x0 + x0", x, dtype="u8"), 255),
        (lambda o, x: o.elementwise("u8(x0 + x0)", x), 255),
        (lambda o, x: o.elementwise("wrap_u8(x0 + x0)", x), 144),
        (lambda o, x: o.elementwise("x0 // 2 + 1", x), 101),
        (lambda o, x: o.matmul(x, ONE[0, 0], np.int32(5000)), 5200),
    ],
)
def test_what_is_asked_for_or_proven_costs_no_check(call, expected):
    x, model = np.uint8([200]), samebits.load(graph_of(call, (1,), "u8"), "cpu")
    assert call(refimpl.backend, x).item() == model.run(x)["y"].item() == expected
    assert len(launched(model.plan())) == 1


@pytest.mark.parametrize(("kind", "expected"), [("Div", [-3, 2]), ("Mod", [-1, 1])])
def test_a_graph_refuses_an_integer_division_by_zero(ops, kind, expected):
    nodes, x = [make_node(kind, ["a", "x"], ["y"], name="quotient")], np.int64([-2, 3])
    model = samebits.load(onnx_model(nodes, {"x": x}, {"a": np.int64(7)}, TensorProto.INT64), ops)
    check(lambda x: model.run(x)["y"], x, expected, np.int64([1, 0]), "node 'quotient'.* divided by zero")


def test_a_divisor_counts_only_where_it_is_used():
    guarded = graph_of(lambda g, x: g.elementwise("where(x0 != 0, 7 // x0, -1)", x), (2,), "i64")
    assert samebits.load(guarded, "cpu").run(np.int64([0, 2]))["y"].tolist() == [-1, 3]
    with pytest.raises(ArgumentError, match="divided by zero"):
        samebits.load(graph_of(lambda g, x: g.elementwise("x0 % 0", x), (2,), "i64"), "cpu")


def test_an_integer_mean_is_not_rounded():
    x = np.int32([1_700_000_000])
    with pytest.raises(ArgumentError, match="rounds the integers in mean"):
        refimpl.reorder(x, mean=1_700_000_001)
    assert refimpl.reorder(x, mean=1_700_000_128).tolist() == [-128]


def test_the_onnx_mean_of_i64_is_exact():
    x = np.int64([[2**63 - 1, 2**63 - 2, 2**63 - 4], [-(2**63)] * 3, [-7, 0, 0], [7, -1, 1]])
    nodes = [make_node("ReduceMean", ["x", "axes"], ["y"], keepdims=0)]
    model = samebits.load(onnx_model(nodes, {"x": x}, {"axes": np.int64([1])}, TensorProto.INT64), "cpu")
    assert model.run(x)["y"].tolist() == [2**63 - 3, -(2**63), -2, 2]
