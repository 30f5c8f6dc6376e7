"""Relu and Clamp are exact on integers that f32 cannot hold."""

import numpy as np
import pytest

import samebits
from opspec import Affine, Clamp, Quantize, Relu, RoundTo
from opspec.integer_clamps import stages_of
from opspec.op import describe
from opspec.ops.reorder import Reorder
from tests.graph_helpers import graph_of, launched, plans_on_and_off

X = np.int32([[123456789, -123456789, 2**31 - 2, 7]])
ROW, ONES = np.full((1, 1001), 255, np.uint8), np.full((2, 1001), 127, np.int8) * np.int8([[1], [-1]])
SUM = 1001 * 255 * 127  # odd, and above 2^24

CALLS = {
    "reorder": lambda ops, **options: ops.reorder(X, saturate=False, padding=1, **options),
    "concat": lambda ops, **options: ops.concat([X, X[:, ::-1]], 1, **options),
    "transpose": lambda ops, **options: ops.transpose(X, **options),
    "strided_slice": lambda ops, **options: ops.strided_slice(X, [0, 0], [1, 3], **options),
    "tile": lambda ops, **options: ops.tile(X, (2, 1), **options),
    "expand": lambda ops, **options: ops.expand(X, (3, 4), **options),
    "gather": lambda ops, **options: ops.gather(X, [2, 1, 0], axis=1, **options),
    "resample": lambda ops, **options: ops.resample(X, sizes=8, **options),
    "reduce": lambda ops, **options: ops.reduce(X, "sum", **options),
    "elementwise": lambda ops, **options: ops.elementwise("x0 * x0 * x0 * x0", ROW[:, :2], dtype="i64", **options),
    "matmul": lambda ops, **options: ops.matmul(ROW, ONES, transpose_b=True, **options),
    "conv": lambda ops, **options: ops.conv(ROW[..., None], ONES[..., None], np.int32([2, 2]), **options),
    "deconv": lambda ops, **options: ops.deconv(ROW[..., None], ONES.T[..., None], **options),
}


@pytest.mark.parametrize("op", CALLS)
def test_every_op_clamps_its_integers_exactly(ops, op):
    bare = np.asarray(CALLS[op](ops))
    assert np.any(bare.astype(np.float32).astype(float) != bare)
    assert np.array_equal(CALLS[op](ops, post=[Relu()]), np.maximum(bare, 0))
    assert np.array_equal(CALLS[op](ops, post=Clamp(-20000001, 123456787)), bare.clip(-20000001, 123456787))


def test_bounds_keep_their_digits_and_go_toward_zero(ops):
    x = np.int64([[2**62 + 1, 2**62 + 1, -(2**62) - 1, -9]])
    assert ops.reorder(x, post=Clamp(-2.5, [2**63 - 1, 2**61 + 1, 0, 0])).tolist() == [[2**62 + 1, 2**61 + 1, -2, -2]]
    assert ops.reorder(x, post=Clamp(high=123456789.0)).tolist() == [[123456789, 123456789, -(2**62) - 1, -9]]
    assert ops.reorder(x, post=[RoundTo("i32"), Relu()], dtype="i64").tolist() == [[2**31 - 1, 2**31 - 1, 0, 0]]
    assert Clamp(0, 123456789) != Clamp(0, 123456792)


def test_the_spare_rows_of_a_grouped_gemm_stay_zero(ops):
    result = ops.grouped_gemm(np.tile(ROW, (2, 1)), ONES[None], np.int32([1]), post=Clamp(5))
    assert result.tolist() == [[SUM, 5], [0, 0]]


@pytest.mark.parametrize(
    ("post", "dtype"),
    [([Relu()], "f32"), ([Relu()], "u8"), ([Clamp(0, 6)], "i32"), ([Relu(), Affine(2), Quantize(1)], "i32")],
)
def test_what_f32_gets_right_stays_one_pass(post, dtype):
    assert stages_of(describe(Reorder(), [samebits.backend("cpu").tensor(X).layout], post=post, dtype=dtype)) is None


def test_a_fused_clamp_is_exact(ops):
    graph = graph_of(lambda g, x: g.reorder(g.matmul(x, ONES, transpose_b=True), post=Relu()), ROW.shape, "u8")
    fused, _ = plans_on_and_off(graph, ops, ROW, "fusion")
    assert launched(fused) == ["matmul"]
    assert samebits.load(graph, ops).run(ROW)["y"].tolist() == [[SUM, 0]]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.elementwise("i32(x0 + 1)", g.reorder(x, post=Relu())), [123456790, 1, 2**31 - 1, 8]),
        (
            lambda g, x: g.reorder(g.reorder(x, post=Affine(1), dtype="i32"), post=Clamp(0, 99999999)),
            [99999999, 0, 99999999, 7],
        ),
        (lambda g, x: g.reorder(g.reorder(x, dtype="f32"), post=Relu(), dtype="i32"), [123456792, 0, 2**31 - 1, 7]),
    ],
)
def test_fusion_neither_adds_nor_drops_a_rounding(ops, build, expected):
    assert samebits.load(graph_of(build, X.shape, "i32"), ops).run(X)["y"].tolist() == [expected]
