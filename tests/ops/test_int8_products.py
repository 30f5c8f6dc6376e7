import numpy as np
import onnx
import pytest

import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError
from opspec import CompressedWeights, compress_weights
from tests.helpers import fuzz, raw_bytes
from validation.cases.dice import Dice
from validation.checks.variants import families_of


def product(a, weights):
    return refimpl.matmul(a, weights, transpose_b=True, accumulate="int8")


@pytest.mark.slow
def test_fuzz():
    modes = [draw(Dice(0)).problem.op.accumulate for draw in families_of("grouped_gemm", 0)]
    assert {"int8_streamed", "int8_tiled", "general"} <= fuzz("grouped_gemm", modes.index("int8"), 6)


def test_each_run_has_its_own_scale_and_a_short_one_is_filled_with_zeros():
    a = np.zeros((4, 34), np.float32)
    a[0, :3], a[0, 32:] = (127, 2.5, 1.5), (254, 3)  # ties go to the even code
    a[1, 0], a[2, 33], a[3, 0] = np.inf, np.nan, 1e-45
    ones = CompressedWeights(np.ones((1, 34), np.int8), np.float32([[0.5]]), None, "i8")
    np.testing.assert_array_equal(product(a, ones)[:, 0], [(127 + 2 + 2 + 254 + 4) / 2, np.nan, np.nan, 0])


def test_weights_that_do_not_suit_are_refused():
    a = np.ones((2, 64), np.float32)
    with pytest.raises(ArgumentTypeError, match="needs compressed weights"):
        product(a, a)
    with pytest.raises(ArgumentError, match="groups of a multiple of 32, not of 16"):
        product(a, compress_weights(a, "u4", 16))
    with pytest.raises(ArgumentError, match="accumulate"):
        refimpl.attention(*[a[None, None]] * 3, accumulate="int8")


@pytest.mark.parametrize(("depth", "group_size"), [(64, 32), (40, None)])
@pytest.mark.parametrize("optimize", [True, False])
def test_an_imported_model_compresses_only_its_constant_matrices(depth, group_size, optimize):
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((5, depth), np.float32), random.standard_normal((depth, 5), np.float32)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> net (float[5, {depth}] x) => (float[5, 5] y)'
        "{ h = MatMul(x, w) \n y = MatMul(h, h) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    h = product(x, compress_weights(weights.T, "i8", group_size, symmetric=True))
    result = samebits.load(model, "cpu", accumulate="int8", optimize=optimize).run(x)["y"]
    assert raw_bytes(result) == raw_bytes(refimpl.matmul(h, h))
