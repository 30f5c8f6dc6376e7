"""Every row of the table: its stated error, and the same bits on both backends, as a post-op and in a graph."""

import numpy as np
import pytest

import gpu
import refimpl
from gpu.runtime.launch import Program
from gpu.runtime.source import source_of
from layouts import ArgumentError
from layouts.dtypes import NUMPY
from opspec import Apply
from opspec.scalar_functions import SCALAR_FUNCTIONS
from tests.graph_helpers import graph_of, launched, normal, plans_on_and_off
from validation.checks.scalar_functions import SCALAR_ORACLES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def arguments_of(name):
    """All of f16 and bf16, every 2,039th f32, and a finer sample of those from 1/4 to 8."""
    halves = [np.arange(1 << 16, dtype=np.uint16).view(NUMPY[dtype]).astype(np.float32) for dtype in ("f16", "bf16")]
    bits = [np.arange(0, 1 << 32, 2039), np.arange(0x3E800000, 0x41000000, 43)]
    x = np.concatenate([*halves, *(each.astype(np.uint32).view(np.float32) for each in bits)])
    pairs = np.stack([x, np.random.default_rng(0).permutation(x)])
    return list(np.hstack([pairs, hard_powers()]) if name == "pow" else pairs[: SCALAR_FUNCTIONS[name].arity])


def hard_powers():
    """Every pair of special values, and bases near 1 whose powers span f32's range."""
    random, special = np.random.default_rng(0), np.float32([0, 0.5, 1, 2, 3, 128, 149, 2**24 - 1, 1e30, np.inf, np.nan])
    bases = np.exp(random.normal(0, 0.4, 200_000))
    spanning = [bases, random.uniform(-150, 127, bases.size) / np.log2(bases)]
    return np.hstack([np.reshape(np.meshgrid(*[np.r_[special, -special]] * 2), (2, -1)), spanning]).astype(np.float32)


def call_text(name, second="x1"):
    return f"{name}({', '.join(['x0', second][: SCALAR_FUNCTIONS[name].arity])})"


def post_op(name):
    return Apply(name, *[1.7] * (SCALAR_FUNCTIONS[name].arity - 1))


@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_the_stated_error_holds_on_both_backends(name):
    arguments, oracle = arguments_of(name), SCALAR_ORACLES[name]
    result = refimpl.elementwise(call_text(name), *arguments)
    assert gpu.elementwise(call_text(name), *arguments).tobytes() == result.tobytes()
    exact = oracle.function(*(x.astype(np.float64) for x in arguments))
    rounded = exact.astype(np.float32)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert result[is_special].tobytes() == refimpl.elementwise("x0 * 1.0", rounded[is_special]).tobytes()
    ulp = np.maximum(2.0 ** (np.floor(np.log2(abs(exact))) - 23), 2.0**-149)
    assert ((abs(result - exact) - oracle.floor) / ulp)[~is_special].max() <= SCALAR_FUNCTIONS[name].ulps


@pytest.mark.slow
@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_the_post_op_has_the_bits_of_the_expression(ops, name):
    x = arguments_of(name)[0][: 1 << 17]
    assert ops.reorder(x, post=post_op(name)).tobytes() == refimpl.elementwise(call_text(name, "1.7"), x).tobytes()


@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_it_fuses_into_a_product_and_into_an_expression(name):
    def build(graph, x):
        y = graph.reorder(graph.matmul(x, normal(8, 8)), post=post_op(name))
        return graph.elementwise("x0 * x1", graph.reorder(y, post=post_op(name)), y)

    fused, _ = plans_on_and_off(graph_of(build, (3, 8)), refimpl.backend, normal(3, 8), "fusion")
    assert launched(fused) == ["matmul", "elementwise"]


def test_only_programs_that_call_a_long_function_hold_its_body():
    chains = ("post_relu(x)", "float_gelu(x)")
    sources = [source_of(Program.of("post.h", {"POST_CHAIN(x, p)": chain})) for chain in chains]
    assert ["INLINE float float_gelu" in source for source in sources] == [False, True]


def test_a_second_argument_may_follow_the_features(ops):
    x = np.float32([[6, 6], [3, 1]])
    assert ops.concat([x[:, :1], x[:, 1:]], 1, post=Apply("divide", [3, 4])).tolist() == [[2, 1.5], [1, 0.25]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["gamma"], "function must be one of"), (["divide"], "needs an operand"), (["exp", 2], "takes no operand")],
)
def test_bad_post_ops(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        Apply(*arguments)
