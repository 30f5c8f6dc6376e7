"""Pads, cumulative sums, tuples of indices and grid sampling, beyond ONNX's own cases."""

import itertools

import numpy as np
import pytest
import torch
from onnx import TensorProto
from onnx.helper import make_node

import samebits
from layouts import ArgumentError
from tests.graph_helpers import normal, onnx_model


def run(op, inputs, constants=None, backend="cpu", precision=None, output_type=TensorProto.FLOAT, **attributes):
    node = make_node(op, [*inputs, *(constants or ())], ["y"], "it", **attributes)
    model = onnx_model([node], inputs, constants, output_type)
    results = [samebits.load(model, backend, precision=precision).run(inputs)["y"]]
    results.append(samebits.load(model, "cpu", precision=precision, optimize=False).run(inputs)["y"])
    assert results[0].tobytes() == results[1].tobytes()
    return results[0]


def cumsum(x, axis, **options):
    return run("CumSum", {"x": x}, {"axis": np.int64(axis)}, **options)


def test_a_cumulative_sum_has_its_documented_order(ops):
    def by_the_rule(row):
        blocks = [row[first : first + 16] for first in range(0, len(row), 16)]
        totals = [np.add.accumulate(block)[-1] for block in blocks[:-1]]
        starts = np.float32([-0.0, *(by_the_rule(np.float32(totals)) if totals else ())])
        return np.concatenate([np.add.accumulate(np.append(*each))[1:] for each in zip(starts, blocks, strict=True)])

    x = normal(3, 600)
    assert np.array_equal(cumsum(x, 1, backend=ops), [by_the_rule(row) for row in x])


@pytest.mark.parametrize("length", [1, 16, 17, 257])
def test_a_cumulative_sum_depends_on_no_other_row_and_nothing_later(length):
    x = normal(2, 300, 3)
    assert np.array_equal(cumsum(x[1:, :length], 1), cumsum(x, 1)[1:, :length])


def test_cumulative_sums_of_integers_wrap_in_each_direction():
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 40).astype(np.int32)
    expected = np.append(0, np.cumsum(x[::-1], dtype=np.int32)[:-1])[::-1]
    assert cumsum(x, -1, exclusive=1, reverse=1, output_type=TensorProto.INT32).tolist() == expected.tolist()


def test_a_narrow_cumulative_sum_is_rounded_once():
    expected = np.arange(1, 5001).astype(np.float16)
    assert np.array_equal(cumsum(np.ones(5000, np.float32), 0, precision="f16"), expected)


def test_a_fill_value_past_f16_stays():
    constants = {"pads": np.int64([1, 0]), "value": np.float32(-1e30)}
    assert run("Pad", {"x": np.float32([2])}, constants, precision="f16").tolist() == [np.float32(-1e30), 2]


@pytest.mark.parametrize(
    ("op", "indices", "updates"),
    [
        ("GatherND", [[0, 3]], None),  # as a flat index it would be in range
        ("ScatterND", [[0, 3]], [1]),
        ("ScatterND", [[3]], [[1, 1, 1]]),
        ("ScatterElements", [[0, 3]], [[1, 1]]),
    ],
)
def test_an_index_out_of_range_names_the_node(op, indices, updates):
    inputs = {"x": normal(3, 3), "i": np.int64(indices)} | ({} if updates is None else {"u": np.float32(updates)})
    model = samebits.load(onnx_model([make_node(op, list(inputs), ["y"], "it")], inputs), "cpu")
    with pytest.raises(ArgumentError, match=r"node 'it'.*index 3 is out of range for an axis of size 3"):
        model.run(inputs)
    assert np.isfinite(model.run(inputs | {"i": inputs["i"] - 3})["y"]).all()


@pytest.mark.parametrize(("mode", "axes"), [("bilinear", 2), ("bilinear", 3), ("nearest", 3), ("bicubic", 2)])
def test_grid_sample_means_what_torch_does(mode, axes):
    x, grid = normal(2, 3, *(4, 1, 5)[-axes:]), normal(2, *(2, 6, 7)[-axes:], axes, seed=1) * np.float32(1.5)
    x = x if axes == 3 else normal(2, 3, 4, 5)
    for border, corners in itertools.product(("zeros", "border", "reflection"), (False, True)):
        expected = torch.nn.functional.grid_sample(torch.from_numpy(x), torch.from_numpy(grid), mode, border, corners)
        result = run("GridSample", {"x": x, "grid": grid}, mode=mode, padding_mode=border, align_corners=corners)
        np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_cubic_in_a_volume_is_one_along_each_axis():
    vectors, grid = normal(3, 5), normal(1, 1, 1, 9, 3, seed=1) * np.float32(0.6)
    x = np.einsum("i,j,k->ijk", *vectors)[None, None]
    factors = [
        run("GridSample", {"x": vector[None, None], "grid": grid[0, 0, ..., 2 - axis, None]}, mode="cubic")
        for axis, vector in enumerate(vectors)
    ]
    result = run("GridSample", {"x": x, "grid": grid}, mode="cubic")
    np.testing.assert_allclose(result[0, 0], np.prod(factors, 0), atol=1e-5)


def test_a_grid_far_outside_reads_zeros_and_is_never_rounded():
    x = np.arange(4000, dtype=np.float32).reshape(1, 1, 1, -1) % 2
    grid = np.float32([[np.inf, 0], [-1e30, 0], [np.nan, 0], [3003 / 1999.5 - 1, 0]]).reshape(1, 1, 4, 2)
    result = run("GridSample", {"x": x, "grid": grid}, precision="bf16", align_corners=1)
    np.testing.assert_allclose(result.reshape(-1), [0, 0, 0, 1], atol=1e-3)


@pytest.mark.parametrize(
    "order", [(0, 1, 3, 5, 2, 4, 6, 7), (7, 6, 5, 4, 3, 2, 1, 0), (3, 0, 6, 2, 7, 5, 1, 4), range(8)]
)
def test_a_transpose_between_reshapes_may_have_more_than_six_axes(order):
    x, sizes = normal(2, 6, 8, 9, 2), (2, 3, 2, 2, 4, 3, 3, 2)
    nodes = [
        make_node("Reshape", ["x", "sizes"], ["cut"]),
        make_node("Transpose", ["cut"], ["moved"], perm=list(order)),
        make_node("Reshape", ["moved", "shape"], ["y"]),
    ]
    model = onnx_model(nodes, {"x": x}, {"sizes": np.int64([0, -1, *sizes[2:]]), "shape": np.int64([0, -1])})
    expected = x.reshape(sizes).transpose(order)
    assert np.array_equal(samebits.load(model, "cpu").run(x)["y"], expected.reshape(len(expected), -1))
