"""Shapes and values on both sides of each shortcut that the CPU kernels take."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import refimpl
import samebits
from layouts import Layout, Tensor
from opspec import compress_weights
from opspec.op import describe
from opspec.ops.conv import Conv
from opspec.ops.matmul import Matmul
from refimpl.ops.gemm import definition
from validation.cases.case import Case
from validation.cases.values import Data, generate
from validation.checks.trial import Trial


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("transpose_b", [True, False])
def test_weights_read_in_place_meet_the_definition(dtype, transpose_b):
    for rows, depth, columns in (1, 8, 16), (1, 4104, 32), (1, 264, 275), (1, 12, 16), (7, 260, 35), (2, 7, 16):
        shape = (columns, depth) if transpose_b else (depth, columns)
        for padding in None, [(0, 0), (1, 1)], [(0, 0), (0, 1)]:
            layouts = [Layout((rows, depth), dtype), Layout(shape, dtype, "plain", padding)]
            problem = describe(Matmul(transpose_b=transpose_b), layouts, dtype="f32")
            assert Trial(Case(problem, (Data("normal", 1), Data("normal", 2)))).check_reference() is None, problem


@pytest.mark.parametrize("code_type", ["i8", "u8", "i4", "u4"])
def test_int8_products_meet_the_definition_with_weights_packed_and_in_place(code_type):
    shapes = ((1,), (32,), 64, 32), ((7,), (275,), 96, 96), ((390,), (17,), 38, None), ((2, 3, 5), (2, 1, 20), 128, 64)
    for rows, columns, depth, group_size in shapes:
        a = generate(Data("normal", 1), (*rows, depth), "f32")
        floats = generate(Data("normal", 2), (*columns, depth), "bf16")
        weights = compress_weights(floats, code_type, group_size, symmetric=len(rows) == 1 and rows[0] < 8)
        op = Matmul(accumulate="int8", transpose_b=True, code_type=code_type, has_zero_points=len(weights.parts) == 3)
        inputs = [a, *weights.parts]
        (expected,) = definition.evaluate(describe(op, [Tensor.from_array(x).layout for x in inputs]), inputs)
        for given in weights, refimpl.prepare(weights):
            assert refimpl.matmul(a, given, transpose_b=True, accumulate="int8").tobytes() == expected.tobytes()


def test_prepared_codes_may_meet_other_scales():
    a, weights = np.full((1, 32), 127, np.float32), np.ones((16, 32), np.int8)
    inputs = [Tensor.from_array(a), refimpl.prepare(weights), None]
    op = Matmul(accumulate="int8", transpose_b=True, code_type="i8")
    plan = refimpl.backend.plan(describe(op, [inputs[0].layout, inputs[1].layout, Layout((16, 1), "f32")]))
    for scale in 1, 2:
        inputs[2], y = refimpl.prepare(np.full((16, 1), scale, np.float32)), Tensor.zeros((1, 16))
        plan.run(inputs, [y])
        assert y.buffer.tolist() == [127 * 32 * scale] * 16


def test_a_plan_follows_its_operands_when_they_move_or_change_in_place():
    x, y = np.ones((1, 16, 1, 1), np.float32), np.zeros((1, 16, 1, 1), np.float32)
    weights = [np.full((16, 16, 1, 1), value, np.float32) for value in (1, 2)]
    for own in *weights, weights[0]:
        for _ in range(2):
            own += 2
            refimpl.conv(x, own, out=y)
            assert set(y.flat) == {16 * own.flat[0]}
            refimpl.matmul(x.reshape(1, 16), own.reshape(16, 16) + 1, out=y.reshape(1, 16))
            assert set(y.flat) == {16 * own.flat[0] + 16}


@pytest.mark.parametrize("format", ["b_fs_yx_fsv16", "b_fs_yx_fsv32", "byxf", "bfyx"])
def test_a_1x1_convolution_meets_the_definition_in_place_and_staged(format):
    for inputs, outputs, size in (32, 48, (5, 7)), (16, 33, (41, 43)), (24, 16, (3, 3)), (3, 64, (1, 1)):
        for padding in None, [(1, 0), (16, 16), (1, 2), (2, 1)]:
            layouts = [Layout((2, inputs, *size), "f32", format, padding), Layout((outputs, inputs, 1, 1), "f32")]
            problem = describe(Conv(), [*layouts, Layout((outputs,), "f32")])
            assert Trial(Case(problem, [Data("normal", seed) for seed in range(3)])).check_reference() is None, problem


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8"])
def test_max_pooling_in_lanes_equals_that_by_planes(dtype):
    x = generate(Data("bits", 1), (2, 21, 3, 5, 139), dtype)
    for options in {"strides": 2, "pads": 1, "ceil_mode": True}, {"dilations": 2, "pads": 4}:
        in_lanes = refimpl.max_pool(Tensor.from_array(x, "b_fs_zyx_fsv16"), 3, **options)
        assert np.asarray(in_lanes).tobytes() == refimpl.max_pool(x, 3, **options).tobytes()


def test_repeated_steps_follow_new_data_new_weights_and_buffers_that_move():
    fixed, matrix = generate(Data("normal", 0), (16, 16, 1, 1), "f32"), generate(Data("normal", 1), (4, 4), "f32")

    def network(ops, x, weights):
        y = ops.conv(ops.conv(ops.conv(x, fixed), fixed), ops.elementwise("x0 * x0", weights))
        return ops.matmul(ops.matmul(ops.rms_norm(ops.elementwise("x0 * x0", y), matrix[0]), matrix), matrix)

    graph = samebits.Graph()
    graph.output("y", network(graph, graph.input("x", ("n", 16, 4, 4)), graph.input("weights", fixed.shape)))
    model = samebits.load(graph, "cpu")
    for seed, batch in enumerate((1, 1, 1, 40, 1, 1, 1, 40)):
        x, weights = (generate(Data("normal", seed), shape, "f32") for shape in ((batch, 16, 4, 4), fixed.shape))
        model.pool.release() if seed == 6 else model.pool.fill(0xFF)
        assert model.run({"x": x, "weights": weights})["y"].tobytes() == network(refimpl, x, weights).tobytes()


def tree_sum(values):
    while len(values) > 1:
        paired = len(values) // 2 * 2
        values = np.concatenate([values[:paired:2] + values[1:paired:2], values[paired:]])
    return values[0]


@pytest.mark.parametrize("length", [1, 15, 16, 23, 64, 65, 129, 4099])
def test_sums_follow_the_tree_in_lanes_and_alone(length):
    x = generate(Data("normal", length), (1, 21, 1, length), "f32")
    expected = tree_sum(x[0, :, 0].T).tobytes()
    assert refimpl.reduce(x, "sum", (2, 3)).tobytes() == expected
    assert np.asarray(refimpl.reduce(Tensor.from_array(x, "b_fs_yx_fsv16"), "sum", (2, 3))).tobytes() == expected


@pytest.mark.parametrize("greatest", [2**31 - 1, 2**31, 2**53 + 1])
def test_integer_division_is_exact_on_both_sides_of_31_bits(greatest):
    numbers = np.array([0, 1, 2, 3, 7, 46341, greatest // 3, greatest // 2, greatest - 1, greatest])
    x, y = numbers[:, None], numbers
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(refimpl.elementwise("x0 // x1", x, y), x // y)
        np.testing.assert_array_equal(refimpl.elementwise("x0 % x1", x, y), x % y)


def test_a_step_is_computed_again_when_its_broadcast_operand_moves():
    x, scales = generate(Data("normal", 1), (5, 3000), "f32"), generate(Data("normal", 2), (5, 1), "f32")
    np.testing.assert_array_equal(refimpl.elementwise("x0 * (x1 * x1 + 2)", x, scales), x * (scales * scales + 2))


def test_threads_that_share_a_plan_have_scratch_of_their_own():
    weights = refimpl.prepare(generate(Data("normal", 0), (32, 32, 3, 3), "f32"))
    images = [generate(Data("normal", seed), (1, 32, 40, 40), "f32") for seed in range(16)]

    def convolved(x):
        return refimpl.conv(x, weights, pads=1).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(convolved, images)) == list(map(convolved, images))
