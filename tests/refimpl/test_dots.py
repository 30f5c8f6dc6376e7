"""The vector tile and both hopper emulations, against plain loops and against what an H100 recorded."""

from pathlib import Path

import numpy as np
import pytest

import gpu
import refimpl
from layouts import Layout
from layouts.dtypes import NUMPY
from opspec.op import describe
from opspec.ops.matmul import Matmul
from refimpl.arithmetic.dots import ONE_PANEL, ROWS, add_dots, arithmetic_of, to_words
from refimpl.arithmetic.vectors import LANES
from refimpl.ops.gemm import definition
from validation.cases.values import Data, generate

RECORDED = Path(__file__).parents[1] / "data" / "hopper_mma.npz"


def recorded(dtype):
    """a [W, 16, 64], b [W, 8, 64], and the f32 bits of a times b transposed."""
    with np.load(RECORDED) as file:
        return file[f"{dtype}_a"].view(NUMPY[dtype]), file[f"{dtype}_b"].view(NUMPY[dtype]), file[f"{dtype}_d"]


def bits(values):
    values = np.asarray(values, np.float32)
    return np.where(np.isnan(values), np.uint32(0x7FFFFFFF), values.view(np.uint32))


def tile_product(name, dtype, a, b):
    """a [ROWS, K] times b [LANES, K] transposed, in runs of 16."""
    arithmetic, per_word = arithmetic_of(name, dtype), 2 if name == "integer" else 1
    words = []
    for operand in (a, b.reshape(LANES, -1, per_word).swapaxes(0, 1)):
        with np.errstate(invalid="ignore"):
            values = np.ascontiguousarray(operand, np.float32)
        words.append(np.empty(values.size // per_word, np.int32))
        to_words(arithmetic, values.ctypes.data, values.size, words[-1].ctypes.data)
    length, run = a.shape[1] // per_word, 16 // per_word
    sums = np.zeros((ROWS, LANES), np.int32 if name == "integer" else np.float32)
    rows, runs = np.arange(ROWS) * length, np.arange(0, length, run)
    add_dots(arithmetic, words[0].ctypes.data, rows, runs, run, words[1].ctypes.data, sums.ctypes.data, ONE_PANEL)
    return sums + 0


def plain_product(name, dtype, a, b):
    problem = describe(Matmul(accumulate=name, transpose_b=True), [Layout(x.shape, dtype) for x in (a, b)], dtype="f32")
    with np.errstate(all="ignore"):
        return definition.evaluate(problem, [a, b])[0]


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_conv_reproduces_the_recorded_tensor_cores(ops, dtype):
    a, b, expected = recorded(dtype)
    x, weights = a.transpose(0, 2, 1).reshape(1, -1, 16), b.reshape(-1, 64, 1)
    result = ops.conv(x, weights, groups=len(a), accumulate="hopper", dtype="f32")
    np.testing.assert_array_equal(result.view(np.uint32).reshape(-1, 8, 16).transpose(0, 2, 1), expected)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_plain_rule_reproduces_the_recorded_tensor_cores(dtype):
    for a, b, expected in zip(*recorded(dtype), strict=True):
        np.testing.assert_array_equal(bits(plain_product("hopper", dtype, a, b)), expected)


@pytest.mark.parametrize("kind", ["normal", "ties", "hostile", "bits", "tiny", "large"])
@pytest.mark.parametrize(("name", "dtype"), [("fma", "f32"), ("hopper", "f16"), ("hopper", "bf16")])
def test_a_float_tile_equals_the_plain_loop(name, dtype, kind):
    for seed in range(3):
        a, b = generate(Data(kind, seed), (ROWS, 48), dtype), generate(Data(kind, seed + 9), (LANES, 48), dtype)
        np.testing.assert_array_equal(bits(tile_product(name, dtype, a, b)), bits(plain_product(name, dtype, a, b)))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_hopper_sum_may_need_33_bits(ops, sign):
    x = np.full((1, 32, 1), 2 - 2**-10, np.float16)
    weights = np.zeros((1, 32, 1), np.float16)
    weights[0, 0], weights[0, 16:] = sign * 0.75, sign * x[0, 0]
    expected = plain_product("hopper", "f16", x[:, :, 0], weights[:, :, 0])[0][0]
    assert abs(expected) > 64
    assert ops.conv(x, weights, accumulate="hopper", dtype="f32").item() == expected


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_depthwise_hopper_steps_at_every_distance_between_exponents(dtype):
    random = np.random.default_rng(0)
    x, weights = (
        (random.standard_normal(shape) * 2.0 ** random.integers(-26, 13, shape)).astype(NUMPY[dtype])
        for shape in ((1, 512, 400), (512, 1, 3))
    )
    options = {"groups": 512, "accumulate": "hopper", "dtype": "f32"}
    assert gpu.conv(x, weights, **options).tobytes() == refimpl.conv(x, weights, **options).tobytes()


def test_an_integer_tile_never_saturates():
    random = np.random.default_rng(0)
    a, b = random.choice([-255, 255, 254, 1], (ROWS, 64)), random.choice([-255, 255, -128], (LANES, 64))
    np.testing.assert_array_equal(tile_product("integer", "u8", a, b), a @ b.T)
