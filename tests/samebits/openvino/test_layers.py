"""Each layer, as OpenVINO writes it, against its CPU plugin."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import samebits
from layouts import ArgumentError
from samebits.frontends.openvino.merging import SHUFFLE
from samebits.frontends.openvino.registry import CONVERTERS
from tests.graph_helpers import normal
from tests.samebits.openvino.helpers import assert_close, by_openvino, by_samebits, openvino, saved
from tests.samebits.openvino.helpers import opset as o

opset16 = pytest.importorskip("openvino.opset16")

f32, i64 = np.float32, np.int64
X, Y = 3 * normal(2, 4, 6, 7), normal(4, 1, 7, seed=1)
WHOLE, DIVISORS = np.int32([7, -7, 7, -7, 0]), np.int32([2, 2, -2, -2, 3])
ONE, NO_PADS = [1, 1], ([0, 0], [0, 0])


def weights(*shape):
    return o.constant(normal(*shape, seed=2))


def backprop(x, shape, wanted=None, **keywords):
    function = o.convolution_backprop_data if len(shape) == 4 else o.group_convolution_backprop_data
    return function(x, weights(*shape), [2, 2], None if wanted is None else o.constant(i64(wanted)), **keywords)


def each(*functions):
    return lambda *inputs: [function(*inputs).output(0) for function in functions]


def resized(x, target, **keywords):
    kind = "scales" if target.dtype == f32 else "sizes"
    return o.interpolate(x, target, shape_calculation_mode=kind, axes=i64([2, 3]), **keywords)


def max_pool(x, *window, **keywords):
    return [o.max_pool(x, *window, **keywords).output(0)]


CASES = {
    "unary": (each(o.abs, o.negative, o.exp, o.floor, o.ceiling, o.relu, o.sigmoid, o.erf, o.hsigmoid, o.swish), X),
    "functions": (each(o.tanh, o.sin, o.cos, o.sign, o.hswish, o.softplus, o.softsign, o.mish), X),
    "with parameters": (
        each(
            lambda x: o.gelu(x, "ERF"),
            lambda x: o.gelu(x, "TANH"),
            lambda x: o.elu(x, 0.7),
            lambda x: o.selu(x, f32([0.7]), f32([1.2])),
            lambda x: o.log_softmax(x, 1),
            lambda x: o.log(o.power(o.abs(x), f32(1.3))),
            lambda x: o.lrn(x, i64([1]), 0.1, 0.75, 2, 3),
            lambda x: o.normalize_l2(x, i64([1]), 9, "add"),
            lambda x: o.normalize_l2(x, i64([1]), 9, "max"),
            lambda x: o.reduce_prod(x, i64([0, 1])),
            lambda x: o.cum_sum(x, i64(2), True, True),
            lambda x: o.einsum([x, weights(3, 7)], "abcd,ed->aec"),
            lambda x: o.adaptive_avg_pool(x, i64([2, 1])),
            lambda x: o.adaptive_avg_pool(x, i64([1, 1])),
            lambda x: o.adaptive_avg_pool(x, i64([4, 3])),
            lambda x: o.adaptive_avg_pool(x, i64([1, 9])),
        ),
        X,
    ),
    "one hot": (
        each(
            lambda i: o.one_hot(i, i64(4), f32(5), f32(-1), 1),
            lambda i: opset16.one_hot(i, i64(4), f32(5), f32(-1), 0),
            lambda i: opset16.one_hot(i, i64(4), f32(5), f32(-1), -1, "normalize"),
        ),
        i64([[0, -1, 2], [5, 1, 3]]),
    ),
    "inverse": (
        lambda *inputs: [o.bitwise_not(x).output(0) for x in inputs],
        *(np.int8([0, 1, 7]).astype(dtype) for dtype in (bool, np.uint8, np.int32)),
    ),
    "convert like": (
        lambda x, *others: [o.convert_like(x, other).output(0) for other in others],
        *(f32([0, 2.5, 7]).astype(dtype) for dtype in (f32, bool, np.uint8)),
    ),
    "infinite": (each(o.is_inf, lambda x: o.is_inf(x, {"detect_negative": False})), f32([1, np.inf, -np.inf, np.nan])),
    "eye": (lambda x: o.add(x, o.eye(i64(6), i64(7), i64(-1), "f32", i64([4]))), X),
    "pad": (
        lambda x: [
            o.pad(x, i64([0, 1, 2, 0]), i64([0, 0, -1, 3]), mode, f32(9) if mode == "constant" else None).output(0)
            for mode in ("constant", "edge", "reflect", "symmetric")
        ],
        X,
    ),
    "blocks": (
        lambda x: [
            f(x, mode, 2).output(0)
            for f in (o.depth_to_space, o.space_to_depth)
            for mode in ("blocks_first", "depth_first")
        ],
        normal(1, 8, 4, 6),
    ),
    "scatter": (
        each(
            lambda x: o.scatter_update(x, i64([3, 0]), weights(2, 2, 6, 7), i64(1)),
            lambda x: o.scatter_nd_update(x, i64([[1, 2], [0, 3]]), weights(2, 6, 7)),
            lambda x: o.scatter_nd_update(x, i64([[1, 2], [1, 2]]), weights(2, 6, 7), "sum"),
            lambda x: o.scatter_elements_update(x, i64([[[[5, 0, 5]]]]), weights(1, 1, 1, 3), i64(3), "prod"),
            lambda x: o.gather_nd(x, i64([[3, 2], [0, 5]]), 1),
        ),
        X,
    ),
    "grid sample": (lambda x: o.grid_sample(x, weights(2, 3, 3, 2), {"padding_mode": "border"}), X),
    "nonzero": (lambda x: o.non_zero(o.relu(x), "i32"), X),
    "suppression": (
        lambda boxes, scores: [
            output
            for sorts in (False, True)
            for output in o.non_max_suppression(
                boxes, scores, i64(3), f32(0.5), f32(0.25), f32(0), "corner", sorts
            ).outputs()
        ],
        f32([[[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 1.9], [5, 5, 6, 6]]]),  # the first two overlap by just 0.5
        f32([[[0.9, 0.8, 0.7, 0.25], [0.3, 0.6, 0.95, 0.5]]]),
    ),
    "attention": (
        each(
            lambda q, k: o.scaled_dot_product_attention(q, k, o.negative(k)),
            lambda q, k: o.scaled_dot_product_attention(q, k, k, causal=True),
            lambda q, k: o.scaled_dot_product_attention(q, k, k, weights(4, 1, 5), f32(0.1)),
            lambda q, k: o.scaled_dot_product_attention(q, k, k, f32(0), f32(0.1)),
            lambda q, k: o.scaled_dot_product_attention(q, k, k, o.constant(np.tri(6, 5, 1, bool))),
        ),
        X,
        normal(2, 4, 5, 7, seed=3),
    ),
    "attention of three axes": (lambda q: o.scaled_dot_product_attention(q, q, q, weights(4, 6, 6)), X[0]),
    "attention of five axes": (
        lambda q: o.scaled_dot_product_attention(q, q, q, weights(1, 2, 2, 3, 3)),
        normal(2, 2, 2, 3, 4),
    ),
    "binary": (each(o.add, o.subtract, o.multiply, o.divide, o.maximum, o.minimum, o.squared_difference), X, Y),
    "comparisons": (each(o.equal, o.not_equal, o.less, o.less_equal, o.greater, o.greater_equal), WHOLE, DIVISORS),
    "logic": (each(o.logical_and, o.logical_or, o.logical_xor, lambda a, _: o.logical_not(a)), X > 0, Y > 0),
    "bits": (each(o.bitwise_and, o.bitwise_or, o.bitwise_xor), WHOLE, DIVISORS),
    "remainders": (each(o.mod, o.floor_mod), f32(WHOLE), f32(DIVISORS)),
    "integer remainders": (each(o.mod, o.floor_mod), WHOLE, DIVISORS),
    "integer quotient": (lambda x: o.add(x, o.divide(WHOLE, DIVISORS)), WHOLE),
    "round": (each(o.round, partial(o.round, mode="half_away_from_zero")), f32([-2.5, -0.5, 0.4, 1.5, 2.5, 2.6])),
    "tests": (each(o.is_nan, o.is_finite), f32([1, np.inf, -np.inf, np.nan])),
    "select": (lambda x, y: o.select(o.less(x, y), x, y), X, Y),
    "convert": (each(*(partial(o.convert, destination_type=t) for t in (np.int32, i64, np.float16))), X),
    "swish with beta": (lambda x: o.swish(x, f32(1.7)), X),
    "hard sigmoid": (lambda x: o.hard_sigmoid(x, f32(0.3), f32(0.4)), X),
    "clamp": (lambda x: o.clamp(x, -1.5, 2.5), X),
    "clamp integers": (lambda x: o.clamp(x, -1.5, 2.5), WHOLE),
    "prelu by feature": (lambda x: o.prelu(x, weights(4)), X[..., :4]),
    "softmax": (lambda x: o.softmax(x, 1), X),
    "conv": (
        lambda x: o.add(o.convolution(x, weights(5, 4, 3, 2), [2, 1], [1, 0], [2, 1], [1, 2]), weights(5, 1, 1)),
        X,
    ),
    "conv, add by column": (lambda x: o.add(o.convolution(x, weights(7, 4, 1, 1), ONE, *NO_PADS, ONE), weights(7)), X),
    "conv, same": (
        lambda x: [
            o.convolution(x, weights(5, 4, 2, 4), [1, 2], *NO_PADS, ONE, pad).output(0)
            for pad in ("same_upper", "same_lower", "valid")
        ],
        X,
    ),
    "grouped": (
        lambda x: o.add(weights(1, 6, 1, 1), o.group_convolution(x, weights(2, 3, 2, 3, 3), ONE, ONE, ONE, ONE)),
        X,
    ),
    "backprop": (
        lambda x: o.add(
            backprop(x, (4, 3, 3, 3), pads_begin=[1, 0], pads_end=ONE, output_padding=[1, 0]), weights(3, 1, 1)
        ),
        X,
    ),
    "backprop, grouped": (lambda x: backprop(x, (2, 2, 3, 3, 3)), X),
    "backprop, same": (lambda x: backprop(x, (4, 3, 3, 3), auto_pad="same_upper"), X),
    "backprop to a shape": (
        lambda x: [backprop(x, (4, 3, 3, 3), [12, 12], auto_pad=pad).output(0) for pad in ("same_upper", "same_lower")],
        X,
    ),
    "backprop to a shape, padded": (lambda x: backprop(x, (4, 3, 3, 3), [11, 13], pads_begin=ONE, pads_end=ONE), X),
    "matmul": (lambda x: o.add(o.matmul(x, weights(3, 6), True, True), weights(1, 3)), X),
    "matmul, add of more axes": (lambda x: o.add(o.matmul(x, weights(7, 3), False, False), weights(1, 1, 3)), X[0, 0]),
    "matmul of a vector": (lambda x: o.add(o.matmul(x, weights(7), False, True), weights(6)), X),
    "max pool": (lambda x: max_pool(x, [2, 2], [1, 2], [1, 0], [1, 1], [3, 2], "ceil"), X),
    "max pool as in torch": (lambda x: max_pool(x, [2, 2], ONE, ONE, ONE, [2, 2], "ceil_torch"), X),
    "max pool, same": (lambda x: max_pool(x, [2, 2], ONE, *NO_PADS, [3, 2], auto_pad="same_lower"), X),
    "avg pool": (
        lambda x: [
            o.avg_pool(x, [2, 2], pads, pads, [3, 3], excludes, rounding).output(0)
            for pads in (ONE, [0, 0])
            for excludes in (False, True)
            for rounding in ("floor", "ceil", "ceil_torch")
        ],
        X,
    ),
    "reductions": (
        lambda x: [
            function(x, i64([1, -1]), keeps).output(0)
            for function in (o.reduce_sum, o.reduce_mean, o.reduce_max, o.reduce_min, o.reduce_l1, o.reduce_l2)
            for keeps in (False, True)
        ],
        X,
    ),
    "any and all": (lambda x: [f(x, i64([1])).output(0) for f in (o.reduce_logical_and, o.reduce_logical_or)], X > 0),
    "mvn": (
        lambda x: [
            o.mvn(x, i64([2, 3]), scales, 0.1, mode).output(0)
            for scales, mode in ((True, "inside_sqrt"), (True, "outside_sqrt"), (False, "inside_sqrt"))
        ],
        X,
    ),
    "mvn 2": (lambda x: openvino.opset2.mvn(x, True, True, 0.1), X),
    "group norm": (lambda x: o.group_normalization(x, weights(4), weights(4), 2, 0.1), X),
    "batch norm": (lambda x: o.batch_norm_inference(x, weights(4), weights(4), weights(4), f32([1, 2, 3, 4]), 0.1), X),
    "interpolate": (
        each(
            partial(resized, target=f32([2, 1.5]), mode="nearest", nearest_mode="floor"),
            partial(resized, target=i64([9, 5]), mode="linear_onnx", coordinate_transformation_mode="align_corners"),
            partial(resized, target=i64([9, 11]), mode="linear"),
            partial(resized, target=i64([9, 5]), mode="cubic"),
            partial(resized, target=i64([4, 5]), mode="bicubic_pillow", cube_coeff=-0.5),
            partial(resized, target=f32([2, 2]), mode="nearest", pads_begin=[0, 1, 1, 0], pads_end=[0, 0, 0, 2]),
        ),
        X,
    ),
    "interpolate 4": (
        lambda x: openvino.opset10.interpolate(
            x, i64([12, 14]), f32([2, 2]), "linear_onnx", "scales", axes=i64([2, 3])
        ),
        X,
    ),
    "shapes": (
        each(
            lambda x: o.reshape(x, i64([0, -1, 7]), True),
            lambda x: o.squeeze(o.unsqueeze(x, i64([0, -1])), i64([0])),
            lambda x: o.squeeze(x, i64([1]), True),
            lambda x: o.transpose(x, i64([0, 3, 1, 2])),
            lambda x: o.shape_of(x, "i32"),
        ),
        X,
    ),
    "windows through eight axes": (
        lambda x: o.reshape(
            o.transpose(o.reshape(x, i64([0, 2, 2, 2, 3, 2, -1, 3]), True), i64([0, 1, 3, 5, 2, 4, 6, 7])),
            i64([-1, 12, 3]),
            False,
        ),
        normal(2, 4, 6, 4, 3),
    ),
    "range": (lambda x: o.range(i64(1), o.gather(o.shape_of(x), i64(3), i64(0)), f32(2), "f32"), X),
    "split": (
        lambda x: [*o.split(x, i64(2), 3).outputs(), *o.variadic_split(x, i64(-1), i64([2, -1, 1])).outputs()],
        X,
    ),
    "concat": (lambda x: o.concat([x, weights(2, 1, 6, 7), x], -3), X),
    "slices": (
        each(
            lambda x: o.slice(x, i64([1, -1]), i64([99, -99]), i64([1, -2]), i64([1, 3])),
            lambda x: o.strided_slice(x, i64([1, 1, -4]), i64([0, 3, 0]), i64([1, 1, 1]), [1, 0, 0], [1, 0, 1]),
            lambda x: o.strided_slice(
                x,
                i64([1, 0, 0, 5]),
                i64([2, 0, 0, 0]),
                i64([1, 1, 1, -2]),
                [0] * 4,
                [0] * 4,
                [0, 0, 1, 0],
                [1, 0, 0, 0],
                [0, 1, 0, 0],
            ),
        ),
        X,
    ),
    "repeats": (
        each(
            lambda y: o.broadcast(y, i64([2, 4, 3, 7])),
            lambda y: o.broadcast(y, i64([3, 1]), broadcast_spec="BIDIRECTIONAL"),
            lambda y: o.broadcast(y, i64([4, 2, 1, 7]), i64([0, 2, 3]), "EXPLICIT"),
            lambda y: o.tile(y, i64([2, 3])),
            lambda y: o.tile(y, i64([2, 1, 1, 2])),
        ),
        Y,
    ),
    "roll": (lambda x: o.roll(x, i64([-2, 9, 1]), i64([2, -1, 2])), X),
    "shuffle": (lambda x: o.shuffle_channels(x, 2, 3), X),
    "gather": (
        each(lambda x, i: o.gather(x, i, i64(2)), lambda x, i: o.gather(x, i, i64(2), 1)),
        X,
        i64([[0, -1, 2], [5, 1, 1]]),
    ),
    "gather elements": (lambda x, i: o.gather_elements(x, i, 1), X[0, 0, :2], i64([[0, 6, 2], [5, 1, 1]])),
    "topk": (
        lambda x: [
            *o.topk(x, i64(3), 2, "max", "value").outputs(),
            *o.topk(x, i64(2), -1, "min", "index", "i64").outputs(),
        ],
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_layer_means_what_it_does_in_openvino(tmp_path, name):
    build, *inputs = CASES[name]
    path = saved(tmp_path, build, *inputs)
    for actual, expected in zip(
        by_samebits(samebits.load(path, "cpu"), *inputs), by_openvino(path, *inputs), strict=True
    ):
        assert_close(actual, expected, 1e-3 if actual.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("element_type", ["f64", "f16", "bf16", "u16", "i16", "u32", "u64", "i4", "u4", "boolean"])
def test_constants_of_every_element_type(tmp_path, element_type):
    values = [0, 1, 1, 0, 1] if element_type == "boolean" else [0, 7, 3, -8 if element_type[0] == "i" else 15, 1]
    constant = openvino.op.Constant(getattr(openvino.Type, element_type), openvino.Shape([5]), values)
    path = saved(tmp_path, lambda x: o.add(x, o.convert(constant, f32)), f32([0.5]))
    assert by_samebits(samebits.load(path, "cpu"), f32([0.5]))[0].tolist() == [value + 0.5 for value in values]


def test_a_window_without_a_defined_value_is_refused(tmp_path):
    path = saved(tmp_path, lambda x: max_pool(x, [2, 2], ONE, ONE, ONE, [2, 2], "ceil"), X)
    with pytest.raises(ArgumentError, match="its last window holds no element"):
        samebits.load(path, "cpu")


def test_an_index_out_of_range_is_an_error(tmp_path):
    model = samebits.load(saved(tmp_path, lambda x, i: o.gather(x, i, i64(0)), Y, i64([0])), "cpu")
    with pytest.raises(ArgumentError, match="Gather"):
        by_samebits(model, Y, i64([4]))
    assert np.array_equal(by_samebits(model, Y, i64([3]))[0], Y[3:])


def test_the_manual_lists_every_layer():
    manual = (Path(__file__).parents[3] / "docs" / "openvino.md").read_text()
    assert set(CONVERTERS) - {SHUFFLE} <= set(re.findall(r"[\w+]+", manual))
