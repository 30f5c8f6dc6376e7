import numpy as np
import pytest
from scipy.special import expit

import gpu
import refimpl
from gpu.include.post import post_code
from layouts import Layout
from opspec import Affine, Clamp, Dequantize, FakeQuantize, LeakyRelu, PostOp, Quantize, Relu, RoundTo, Sigmoid, Silu
from opspec.op import describe
from opspec.ops.reorder import Reorder

f32 = np.float32


def after(ops, values, *post, **options):
    return ops.reorder(np.array(values, f32), post=post, **options)


def test_quantize_ties_and_range(ops):
    assert after(ops, [0.5, 1.5, 2.5, -0.5, 3e9], Quantize(1, 1, "i8")).tolist() == [1, 3, 3, 1, 127]
    assert after(ops, [np.nan, np.inf, -np.inf], Quantize(1, 1, "i8")).tolist() == [1, 127, -128]


def test_quantize_divides_exactly_next_to_every_tie(ops):
    scales = np.random.default_rng(0).uniform(1e-3, 10, 600).astype(f32)
    scales[:2] = np.nextafter(f32([1, 2**-7]), f32(0))  # the hardest reciprocals
    ties = (np.arange(-130, 130, dtype=f32)[:, None] + f32(0.5)) * scales
    x = np.concatenate([(ties.view(np.int32) + step).view(f32) for step in range(-2, 3)])
    assert np.array_equal(ops.reorder(x, post=Quantize(scales, 3)), np.clip(np.rint(x / scales) + 3, -128, 127))


def test_relu_and_clamp_keep_nan_and_order_the_zeros(ops):
    assert after(ops, [-0.0, -1, np.nan], Relu()).view(np.uint32).tolist() == [0, 0, 0x7FFFFFFF]
    assert after(ops, [0.0, 1, np.nan], Clamp(-1, -0.0)).view(np.uint32).tolist() == [1 << 31, 1 << 31, 0x7FFFFFFF]


def test_sigmoid_and_silu_are_accurate_and_the_same_on_both_backends():
    x = np.concatenate([np.linspace(-110, 110, 200_001), [np.inf, -np.inf, np.nan, 1e-40]]).astype(f32)
    sigmoid = after(refimpl, x, Sigmoid())
    np.testing.assert_allclose(sigmoid, expit(x.astype(float)), rtol=2**-21, atol=2**-127)
    assert after(gpu, x, Sigmoid()).tobytes() == sigmoid.tobytes()
    with np.errstate(invalid="ignore"):
        assert np.array_equal(after(gpu, x, Silu()), x * sigmoid, equal_nan=True)


def test_fake_quantize(ops):
    assert after(ops, [-1, 0, 0.25, 0.75, 2, 2.1], FakeQuantize(0, 2, 10, 14, 5)).tolist() == [10, 10, 10, 12, 14, 14]


@pytest.mark.parametrize(("steps", "dtype", "stored_as"), [(255, "u8", "u8"), (254, "i8", "i8"), (255, "u8", "f32")])
def test_levels_become_codes_exactly_next_to_every_tie(ops, steps, dtype, stored_as):
    random = np.random.default_rng(0)
    zeros = random.integers(0, steps + 1, 600) if dtype == "u8" else np.full(600, 127)
    zero_points, scales = zeros * (dtype == "u8"), random.uniform(1e-3, 10, 600)
    low, high = f32(-zeros * scales), f32((steps - zeros) * scales)
    ties = f32((np.arange(-3, 259)[:, None] + 0.5 - zeros) * scales)
    special = np.repeat(f32([np.inf, -np.inf, 1e-40, np.nan])[:, None], 600, axis=1)
    x = np.concatenate([*((ties.view(np.int32) + step).view(f32) for step in range(-2, 3)), special])
    levels = np.clip(np.rint((np.clip(x, low, high) - low) / (high - low) * f32(steps)), 0, steps)
    post = [FakeQuantize(low, high, -zeros, steps - zeros, steps + 1), Quantize(1, zero_points, dtype)]
    assert np.array_equal(ops.reorder(x, post=post, dtype=stored_as), np.nan_to_num(levels - zeros) + zero_points)
    defines = post_code(describe(Reorder(), [Layout(x.shape, "f32")], post=post, dtype=stored_as)).defines
    assert defines["POST_CHAIN(x, p)"].startswith("post_level")  # which does not divide


def test_a_chain_rounds_once_unless_told_to(ops):
    up, down = Affine(1, 2048), Affine(1, -2048)
    assert after(ops, [1], up, down, dtype="f16") == 1
    assert after(ops, [1], up, RoundTo("f16"), down) == 0


@pytest.mark.parametrize(
    ("post", "dtype"), [([Relu()], "u8"), ([Dequantize(2)], "f32"), ([LeakyRelu(), Quantize(1, dtype=np.int8)], "i8")]
)
def test_the_default_dtype_follows_the_chain(post, dtype):
    assert refimpl.reorder(np.ones(3, np.uint8), "plain", post=post).dtype == dtype


def test_post_ops_are_values_that_own_their_parameters():
    gamma = np.ones(3)
    step = Affine(gamma, 0)
    gamma[:] = 5
    assert {step} == {Affine([1, 1, 1], 0.0)}
    assert step != Affine([1, 1, 1], -0.0)
    assert not any(values.flags.writeable for values in Quantize(1, 3).parameters)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quantize(0), "scale must be above 0"),
        (lambda: Quantize(1, 200), "from -128 to 127"),
        (lambda: Quantize(1, 0.5), "whole number"),
        (lambda: Quantize(1, dtype="f16"), "i8 or u8"),
        (lambda: Affine([1, 2], [1, 2, 3]), "one length"),
        (lambda: Affine(np.ones((2, 2))), "one per feature"),
        (lambda: Affine(np.nan), "NaN"),
        (lambda: Affine("big"), "numbers"),
        (lambda: Affine(np.array(["2"])), "real numbers"),
        (lambda: Affine(1e300), "finite in f32"),
        (PostOp, "no kernel knows PostOp"),
        (lambda: Clamp(2, 1), "low must not be above"),
        (lambda: FakeQuantize(0, 1, 0, 1, levels=1), "at least 2"),
        (lambda: refimpl.reorder(np.ones((2, 3), f32), post=[Affine([1, 2])]), "each of the 3 features"),
        (lambda: refimpl.reorder(np.ones(3, f32), post=[Relu]), "post must be a list of post-ops"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bad_post_ops(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("variant", ["stem", "direct"])
def test_an_integer_sum_that_overflows_into_nan_gives_the_zero_point(variant):
    x, weights = np.int8([-127, 0, 127]).reshape(3, 1, 1, 1), np.full((1, 1, 3, 3), 127, np.int8)
    post = [Affine(1e38), Silu(), Quantize(1, 5)]  # -inf * 0
    assert gpu.on(variants={"conv": variant}).conv(x, weights, pads=1, post=post).ravel().tolist() == [5, 5, 127]


@pytest.mark.parametrize(
    ("residual_at", "scale", "is_tabled"), [(4, 0.1, True), (2, 0.1, False), (4, [0.1, 0.2], False)]
)
def test_steps_behind_a_quantize_come_from_a_table_if_they_follow_from_its_code(residual_at, scale, is_tabled):
    x = np.arange(-128, 128).astype(np.int8).reshape(1, 1, 16, 16)
    weights = np.zeros((2, 1, 3, 3), np.int8)
    weights[:, :, 1, 1] = 1
    post = [Quantize(1), Dequantize(scale, 3), Silu(), Quantize(0.05, 9, "u8"), Relu()]
    options = {"pads": 1, "post": post, "residual": np.ones((1, 2, 16, 16), f32), "residual_at": residual_at}
    with gpu.trace() as plans:
        result = gpu.on(variants={"conv": "stem"}).conv(x, weights, **options)
    assert result.tobytes() == refimpl.conv(x, weights, **options).tobytes()
    assert ("POST_TABLE_ENTRY(x, p)" in dict(plans[0].launches[-1].program.defines)) == is_tabled
