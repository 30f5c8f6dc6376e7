"""Convolution and deconvolution: their meaning, their order of summation, and their errors."""

import numpy as np
import pytest

import refimpl
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import NUMPY
from opspec import Affine, Quantize, Relu, RoundTo, Silu
from opspec.op import OP_TYPES, describe
from refimpl.ops.conv import definition
from tests.helpers import dirty, raw_bytes
from validation.cases.values import Data, generate

# op, shape of x, shape of the weights, options
LAYERS = [
    ("conv", (2, 5, 11), (7, 5, 3), {"strides": 2, "pads": [(2, 1)], "dilations": 2}),
    ("conv", (1, 36, 4, 3), (6, 18, 3, 2), {"pads": [(1, 0), (0, 1)], "groups": 2}),
    ("conv", (1, 17, 3, 3, 4), (18, 17, 1, 2, 3), {"strides": (2, 1, 2), "pads": [0, 0, 1]}),
    ("conv", (2, 18, 4, 5), (18, 1, 3, 3), {"pads": 1, "groups": 18}),
    ("deconv", (1, 20, 3, 2), (20, 3, 3, 4), {"strides": 2, "pads": [(1, 0), (1, 2)], "output_padding": (1, 0)}),
    ("deconv", (2, 6, 5), (6, 2, 3), {"strides": 4, "dilations": 2, "groups": 3}),
    ("deconv", (1, 18, 2, 2, 2), (18, 5, 2, 2, 2), {"strides": 2}),
]


def operands(x_shape, weight_shape, source, weights=None):
    return generate(Data("normal", 1), x_shape, source), generate(Data("normal", 2), weight_shape, weights or source)


def settings(options, count):
    def each(name, default):
        return np.broadcast_to(options.get(name, default), count).tolist()

    pads = options.get("pads", 0)
    pads = [np.broadcast_to(pad, 2).tolist() for pad in (pads if isinstance(pads, list) else [pads] * count)]
    return each("strides", 1), pads, each("dilations", 1), options.get("groups", 1), each("output_padding", 0)


def torch_float64(name, x, weights, options):
    torch = pytest.importorskip("torch")
    count = x.ndim - 2
    strides, pads, dilations, groups, extra = settings(options, count)
    x, weights = (torch.from_numpy(array.astype(np.float64)) for array in (x, weights))
    if name == "conv":
        padded = torch.nn.functional.pad(x, [side for pad in pads[::-1] for side in pad])
        return getattr(torch, f"conv{count}d")(padded, weights, None, strides, 0, dilations, groups).numpy()
    whole = getattr(torch, f"conv_transpose{count}d")(x, weights, None, strides, 0, extra, groups, dilations).numpy()
    return whole[:, :, *(slice(low, size - high) for (low, high), size in zip(pads, whole.shape[2:], strict=True))]


@pytest.mark.parametrize(("arithmetic", "dtype"), [("fma", "f32"), ("hopper", "f16"), ("hopper", "bf16")])
@pytest.mark.parametrize(("name", "x_shape", "weight_shape", "options"), LAYERS)
def test_the_cpu_kernel_equals_the_definition(name, x_shape, weight_shape, options, arithmetic, dtype):
    x, weights = operands(x_shape, weight_shape, dtype)
    result = getattr(refimpl, name)(x, weights, accumulate=arithmetic, dtype="f32", **options)
    op = OP_TYPES[name](accumulate=arithmetic, **options)
    problem = describe(op, [Layout(x_shape, dtype), Layout(weight_shape, dtype)], dtype="f32")
    assert result.tobytes() == definition.evaluate(problem, [x, weights])[0].tobytes()


@pytest.mark.parametrize(("name", "x_shape", "weight_shape", "options"), LAYERS)
def test_integers_equal_torch(ops, name, x_shape, weight_shape, options):
    x, weights = operands(x_shape, weight_shape, "u8", "i8")
    expected = torch_float64(name, x - 131.0, weights + 7.0, options)
    bias = np.arange(expected.shape[1], dtype=np.int32) * 1001
    result = getattr(ops, name)(x, weights, bias, zero_point=131, weight_zero_point=-7, **options)
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, expected + bias.reshape(-1, *[1] * (x.ndim - 2)))


@pytest.mark.parametrize(("accumulate", "dtype"), [("fma", "f32"), ("hopper", "f16")])
@pytest.mark.parametrize(("name", "x_shape", "weight_shape", "options"), LAYERS)
def test_floats_stay_within_the_stated_bound_of_torch(ops, name, x_shape, weight_shape, options, accumulate, dtype):
    x, weights = operands(x_shape, weight_shape, dtype)
    result = getattr(ops, name)(x, weights, accumulate=accumulate, dtype="f32", **options)
    inputs, taps = x.shape[1] // options.get("groups", 1), weights[0, 0].size
    relative = inputs * taps * 2.0**-24 if accumulate == "fma" else -(-inputs // 16) * taps * 2.0**-20
    bound = relative * torch_float64(name, abs(x), abs(weights), options)
    assert np.all(abs(result - torch_float64(name, x, weights, options)) <= bound)


def test_dirty_tail_lanes_are_not_read(ops):
    x = dirty(np.ones((1, 17, 2, 2), np.float32), "b_fs_yx_fsv16")
    assert np.asarray(ops.conv(x, np.ones((1, 17, 1, 1), np.float32))).tolist() == [[[[17, 17], [17, 17]]]]


@pytest.mark.parametrize("format", ["plain", "b_fs_zyx_fsv16"])
@pytest.mark.parametrize("accumulate", ["fma", "hopper"])
def test_zero_weights_are_not_trusted_to_cancel_padding(ops, accumulate, format):
    x = dirty(np.ones((1, 3, 2, 2, 2), np.float16), format, padding=1)
    result = ops.deconv(x, np.ones((3, 1, 2, 2, 2), np.float16), strides=2, accumulate=accumulate, dtype="f32")
    np.testing.assert_array_equal(result, np.full((1, 1, 4, 4, 4), 3))


def test_int8_does_not_saturate_at_16_bits(ops):
    x, weights = np.full((1, 32, 1, 1, 1), 255, np.uint8), np.full((1, 32, 1, 1, 1), 127, np.int8)
    assert ops.conv(x, weights).item() == 1036320


@pytest.mark.parametrize("outputs", [1, 16, 40])
def test_the_longest_integer_sum_is_exact(ops, outputs):
    x, weights = np.full((1, 65793, 1), 255, np.uint8), np.full((outputs, 65793, 1), -128, np.int8)
    weights[:, ::2] = -127
    assert ops.conv(x, weights).ravel().tolist() == [255 * int(weights[0].sum())] * outputs


def test_an_integer_bias_is_exact_and_a_narrow_output_saturates(ops):
    x, weights = np.full((1, 1, 1), 2, np.uint8), np.array([1, 100, -100], np.int8).reshape(3, 1, 1)
    bias = np.array([2**31 - 3, 0, 0], np.int32)
    assert ops.conv(x, weights, bias).ravel().tolist() == [2**31 - 1, 200, -200]
    assert ops.conv(x, weights, bias, dtype="i8").ravel().tolist() == [127, 127, -128]


def test_a_padded_position_is_multiplied_but_another_phase_is_not(ops):
    x = np.ones((1, 1, 2), np.float32)
    weights = np.array([[[np.inf, 1]]], np.float32)
    np.testing.assert_array_equal(ops.conv(x, weights, pads=[(1, 0)]), [[[np.nan, np.inf]]])
    np.testing.assert_array_equal(ops.deconv(x, weights, strides=3), [[[np.inf, 1, 0, np.inf, 1]]])


def test_a_zero_sum_is_positive(ops):
    tiny = np.full((1, 1, 1), 2.0**-100, np.float32)
    assert raw_bytes(ops.conv(tiny, -tiny, np.array([-0.0], np.float32))) == bytes(4)


def test_a_residual_joins_the_chain_where_it_is_told_to(ops):
    x, weights = operands((1, 20, 5, 5), (20, 20, 3, 3), "f16")
    activated = refimpl.conv(x, weights, pads=1, post=[Silu()])
    assert raw_bytes(ops.conv(x, weights, pads=1, post=[Silu(), RoundTo("f16")], residual=x)) == raw_bytes(
        activated + x
    )
    block = np.maximum(refimpl.conv(x, weights, pads=1, dtype="f32") + x, 0).astype(np.float16)
    assert raw_bytes(ops.conv(x, weights, pads=1, post=[Relu()], residual=x, residual_at=0)) == raw_bytes(block)


@pytest.mark.parametrize("name", ["conv", "deconv"])
def test_a_residual_of_codes_adds_what_dequantize_gives(ops, name):
    x, weights = operands((1, 20, 5, 5), (20, 20, 3, 3), "i8")
    options = {"pads": 1, "post": [Affine(1e-4)]}
    expected = getattr(refimpl, name)(x, weights, **options) + (x.astype(np.float32) + 7) * np.float32(0.03)
    result = getattr(ops, name)(x, weights, residual=x, residual_scale=0.03, residual_zero_point=-7, **options)
    assert raw_bytes(result) == raw_bytes(expected)


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        (np.uint8, {"residual_zero_point": -1}, "residual_zero_point must be from 0 to 255"),
        (np.uint8, {"residual_scale": 1e-60}, "residual_scale must be above 0"),
        (np.uint8, {"residual_scale": np.nan}, "residual_scale must be finite"),
        (np.float32, {"residual_scale": 2}, "for an 8-bit residual"),
        (None, {"residual_zero_point": 1}, "for an 8-bit residual"),
    ],
)
def test_a_residuals_scale_and_zero_point_are_checked(dtype, keywords, message):
    x = np.ones((1, 1, 1), np.float32)
    with pytest.raises(ArgumentError, match=message):
        refimpl.conv(x, x, residual=dtype and x.astype(dtype), **keywords)


def test_out_may_be_a_part_of_a_tensor(ops):
    x, weights = operands((1, 24, 3, 3), (24, 24, 2, 2), "i8")
    post = [Affine(np.linspace(1e-3, 2e-3, 24)), Quantize(0.5)]
    joint = ops.zeros((1, 48, 6, 6), "i8", "b_fs_yx_fsv32", padding=[0, 0, 1, 1])
    for start in (24, 0):
        ops.deconv(x, weights, strides=2, post=post, out=joint.view(1, start, start + 24))
    np.testing.assert_array_equal(joint, np.tile(refimpl.deconv(x, weights, strides=2, post=post), (1, 2, 1, 1)))


def test_prepared_weights_serve_calls_with_other_parameters(ops):
    x, weights = operands((1, 8, 6, 6), (8, 8, 3, 3), "u8", "i8")
    prepared = ops.prepare(weights)
    calls = [("conv", {}), ("conv", {"weight_zero_point": range(8)}), ("deconv", {}), ("deconv", {"strides": 2})]
    for name, options in [*calls, ("deconv", {"strides": 2, "pads": 1}), *calls]:
        expected = getattr(refimpl, name)(x, weights, **options)
        np.testing.assert_array_equal(getattr(ops, name)(x, prepared, **options), expected)
    assert prepared.packed


def test_threads_and_boxes_change_no_bit():
    x, weights = operands((1, 20, 9, 30, 31), (18, 20, 3, 3, 3), "f32")
    try:
        results = {refimpl.set_threads(count) or raw_bytes(refimpl.conv(x, weights, pads=1)) for count in (1, 7)}
    finally:
        refimpl.set_threads(None)
    assert len(results) == 1


def test_steps_far_larger_than_the_tensor_cost_nothing(ops):
    x, weights, far = np.array([[[3, 5]]], np.float32), np.array([[[2, 7]]], np.float32), 2**30
    assert ops.conv(x, weights, pads=far, strides=far, dilations=far).tolist() == [[[21, 6]]]
    assert ops.deconv(x, weights, strides=far, pads=[(far, 0)]).tolist() == [[[10, 35]]]


def test_empty_tensors(ops):
    bias = np.array([4, 5], np.float32)
    assert ops.conv(np.zeros((0, 3, 4), np.float32), np.zeros((2, 3, 1), np.float32)).shape == (0, 2, 4)
    assert ops.conv(np.zeros((1, 0, 1), np.float32), np.zeros((2, 0, 1), np.float32), bias).tolist() == [[[4], [5]]]
    only_pads = ops.conv(np.zeros((1, 3, 0), np.float32), np.ones((2, 3, 2), np.float32), bias, pads=1)
    assert only_pads.tolist() == [[[4], [5]]]


def zeros(shape, dtype="f32"):
    return np.zeros(shape, NUMPY[dtype])


INT8 = {"x": zeros((1, 4, 5, 5), "u8"), "weights": zeros((4, 4, 3, 3), "i8")}


@pytest.mark.parametrize("name", ["conv", "deconv"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": zeros((4, 5))}, "1 to 3 spatial"),
        ({"x": zeros((1, 3, 5, 5))}, "3 input features"),
        ({"x": zeros((1, 4, 5, 5), "i32")}, "x is i32"),
        ({"weights": zeros((4, 4, 3, 3), "i8")}, "weights is i8"),
        ({"weights": zeros((4, 4, 0, 3))}, "at least one tap"),
        ({"groups": 3}, "multiples of groups"),
        ({"groups": 0}, "groups must be at least 1"),
        ({"strides": 0}, "strides must be at least 1"),
        ({"strides": 2**40}, "strides must be at most"),
        ({"strides": 1.5}, "strides must be an integer"),
        ({"dilations": (1, 1, 1)}, "one per spatial axis"),
        ({"pads": -1}, "pads must be at least 0"),
        ({"pads": [1, 1, 1, 1]}, "2 .lower, upper. pairs"),
        ({"pads": "same"}, "pads must be an integer"),
        ({"bias": zeros(3)}, "one value per feature"),
        ({"bias": zeros(4, "i32")}, "bias is i32"),
        ({"accumulate": "hopper"}, "both f16 or both bf16"),
        ({"accumulate": "fast"}, "one of fma, hopper"),
        ({"zero_point": 1}, "for 8-bit input"),
        ({"residual": zeros((1, 4, 2, 2))}, "the result needs"),
        ({"residual_at": 0}, "without a residual"),
        ({"residual": zeros(1), "residual_at": 1}, "at most 0"),
        (INT8 | {"zero_point": -1}, "from 0 to 255"),
        (INT8 | {"weight_zero_point": [1, 2]}, "has 2 values"),
        (INT8 | {"weights": zeros((4, 4, 129, 129), "i8"), "pads": 62}, "could overflow i32"),
    ],
)
def test_bad_arguments_are_named(ops, name, changes, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"^{name}: .*{message}"):
        getattr(ops, name)(**({"x": zeros((1, 4, 5, 5)), "weights": zeros((4, 4, 3, 3))} | changes))


def test_an_output_that_cannot_exist_is_refused(ops):
    with pytest.raises(ArgumentError, match="the kernel spans 3 positions"):
        ops.conv(zeros((1, 1, 2)), zeros((1, 1, 3)))
    with pytest.raises(ArgumentError, match="nothing is left"):
        ops.deconv(zeros((1, 1, 2)), zeros((1, 1, 3)), pads=2)
    with pytest.raises(ArgumentError, match="too large"):
        ops.conv(zeros((1, 1, 2, 2)), zeros((1, 1, 1, 1)), pads=2**22)
