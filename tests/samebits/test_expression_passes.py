"""Elementwise chains, gathers, transposes, SiLU and shortcuts fuse, and keep their bits."""

import random

import numpy as np
import pytest

import refimpl
import samebits
from opspec import Affine, Clamp, Dequantize, LeakyRelu, Quantize, Relu, RoundTo, Sigmoid, Silu
from tests.graph_helpers import graph_of, launched, normal, plans_on_and_off
from validation.cases.values import Data, generate

EXPRESSIONS = ("x0 + x1", "t = x0 * -0.5; fma(t, t, x1)", "where(x0 > x1, x0, x1)", "x0 < x1", "x0 * 3 - x1")
DTYPES = ("f32", "f16", "bf16", "u8", "i32", "i64")


def random_step(ops, values, choose):
    x = choose.choice(values[-3:])
    axis = choose.randrange(x.rank)
    size, features = x.shape[axis], normal(x.shape[min(1, x.rank - 1)])
    alike = [v for v in values if v.rank <= x.rank and all(a in (1, b) for a, b in zip(v.shape[::-1], x.shape[::-1]))]  # noqa: B905
    posts = (Affine(features, 1), Relu(), LeakyRelu(features), Clamp(-1), Sigmoid(), Silu("f16"), Dequantize(0.3, 2))
    rows = [v for v in values if (v.shape[:-1], v.dtype) == (x.shape[:-1], x.dtype)]
    start = choose.randrange(size)
    steps = (
        lambda: ops.elementwise(choose.choice(EXPRESSIONS), x, choose.choice(alike)),
        lambda: ops.reorder(x, dtype=choose.choice(DTYPES), saturate=choose.random() < 0.5),
        lambda: ops.reorder(x, post=choose.sample((*posts, RoundTo("i8"), Quantize(0.1)), 2)),
        lambda: ops.transpose(x, choose.sample(range(x.rank), x.rank)),
        lambda: ops.tile(x, [1 + (a == axis) for a in range(x.rank)]),
        lambda: ops.expand(ops.view(x, axis, start, start + 1), x.shape),
        lambda: ops.view(x, axis, start, choose.randint(start + 1, size)),
        lambda: ops.strided_slice(x, [-1], [-99], [-2]),
        lambda: ops.reshape(x, choose.choice(([-1], [size, 1, -1], [-1, size], x.shape[::-1]))),
        lambda: ops.gather(x, np.int64([choose.randrange(-size, size) for _ in range(3)]), axis=axis),
        lambda: ops.gather(x, ops.elementwise(f"rem(i64(x0 * 2), {size})", x), axis=axis, elements=True),
        lambda: ops.concat([x, choose.choice(rows)], -1),
        lambda: ops.reduce(x, choose.choice(("sum", "max")), axis, keepdims=x.rank == 1),
    )
    return choose.choice(steps)()


def check_random_graph(ops, seed):
    def lower(tracer, x):
        choose, values = random.Random(seed), [x]
        for _ in range(choose.randint(2, 14)):
            values.append(random_step(tracer, values, choose))
        return values[-1], choose.choice(values)

    graph, dtype = samebits.Graph(), DTYPES[seed % 2]
    for name, value in zip("yz", graph.node(lower, graph.input("x", (2, 3, 4), dtype), outputs=2), strict=True):
        graph.output(name, value)
    x = generate(Data(("normal", "hostile", "bits")[seed % 3], seed), (2, 3, 4), dtype)
    plain, fused = samebits.load(graph, "cpu", optimize=False), samebits.load(graph, ops)
    for name, expected in plain.run(x).items():
        assert fused.run(x)[name].tobytes() == expected.tobytes(), f"seed {seed}\n{plain.plan()}\n{fused.plan()}"
    return plain.plan().launches - fused.plan().launches


@pytest.mark.slow
def test_random_chains_keep_their_bits(ops):
    count = 300 if ops.name == "cpu" else 6
    assert sum(check_random_graph(ops, seed) for seed in range(count)) > count


def test_a_long_chain_is_cut_into_expressions_that_fit():
    def build(g, x):
        for number in range(40):
            x = g.elementwise("x0 * 0.5 + x1", x, normal(5, seed=number))
        return x

    on, _ = plans_on_and_off(graph_of(build, (3, 5)), refimpl.backend, normal(3, 5), "fusion")
    assert launched(on) == ["elementwise"] * 4


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_silu_and_a_shortcut_fuse_into_conv(dtype):
    def build(g, x):
        y = g.conv(x, normal(16, 16, 3, 3, dtype=dtype) / 8, pads=1)
        y = g.elementwise("x0 * x1", y, g.reorder(y, post=Sigmoid()))
        return g.reorder(g.elementwise("x0 + x1", x, y), post=Relu())

    x = normal(1, 16, 6, 7, dtype=dtype)
    on, _ = plans_on_and_off(graph_of(build, x.shape, dtype), refimpl.backend, x, "fusion")
    (conv,) = (row for row in on.rows if row.launches and (row.op != "reorder" or row.post))
    assert [step for step in conv.post if step != "round_to"] == ["silu", "relu"]
    assert len(conv.inputs) == 2


def test_a_product_reads_through_a_transpose():
    graph = graph_of(lambda g, x: g.matmul(g.transpose(x, (0, 2, 1)), x), (2, 5, 3))
    assert launched(plans_on_and_off(graph, refimpl.backend, normal(2, 5, 3), "fusion")[0]) == ["matmul"]
