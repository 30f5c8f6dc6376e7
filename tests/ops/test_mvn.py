import numpy as np
import pytest

import gpu
import refimpl
from layouts import Layout, Tensor
from opspec import Affine, LeakyRelu, Quantize
from opspec.op import describe
from opspec.ops.mvn import Mvn, lane_count
from tests.helpers import dirty, fuzz, raw_bytes

f32 = np.float32


def test_variance_is_not_summed_in_f16(ops):
    x = np.resize(np.float16([2, -2]), (1, 16, 257, 256))
    assert np.array_equal(np.asarray(ops.mvn(Tensor.from_array(x, "b_fs_yx_fsv16"), (2, 3))), x / 2)


def test_a_large_mean_does_not_cancel(ops):
    result = ops.mvn(f32(10000) + np.arange(4, dtype=f32), 0)
    assert result.tolist() == pytest.approx([-1.341635, -0.447212, 0.447212, 1.341635], abs=1e-6)


@pytest.mark.parametrize("eps", [1e-5, 0])
def test_constant_input_gives_zero(ops, eps):
    assert not ops.mvn(np.full((3, 20001), 1234, f32), 1, eps=eps).any()


@pytest.mark.parametrize(("offset", "first"), [(1e4, 0), (0, 1e6), (-1e4, 3e3)])
def test_the_error_bound_holds_on_a_long_channel(ops, offset, first):
    x = (np.random.default_rng(0).standard_normal(3_000_001) + offset).astype(f32)
    x[0] += first
    exact = (x - x.mean(dtype=float)) / np.sqrt(x.var(dtype=float) + 1e-5)
    assert (abs(ops.mvn(x, 0) - exact) < 1e-5 * np.maximum(1, abs(exact))).all()


def fma(a, b, c):
    return f32(np.longdouble(a) * np.longdouble(b) + np.longdouble(c))


def split(a, b):
    return a + b, b - ((a + b) - a)


def by_the_written_rule(x):
    lanes, states = lane_count(len(x)), []
    for segment in np.split(x, range(32 * lanes, len(x), 32 * lanes)):
        for lane in (segment[i::lanes] for i in range(min(lanes, len(segment)))):
            m = m2 = f32(0)
            for k, value in enumerate(lane, 1):
                d = value - lane[0]
                e = d - m
                m = fma(e, f32(1) / f32(k), m)
                m2 = fma(e, d - m, m2)
            states.append((f32(len(lane)), *split(lane[0], m), m2))
    while len(states) > 1:
        merged = []
        for (na, ha, la, qa), (nb, hb, lb, qb) in zip(states[::2], states[1::2], strict=False):
            w, d = nb / (na + nb), (hb - ha) + (lb - la)
            merged.append((na + nb, *split(ha, fma(d, w, la)), fma(d * d, na * w, qa + qb)))
        states = merged + states[2 * len(merged) :]
    _, high, low, m2 = states[0]
    r = f32(1) / np.sqrt(m2 / f32(len(x)) + f32(1e-5))
    return fma(x - high, r, -low * r)


@pytest.mark.parametrize("length", [1, 5, 129, 4097, 2 * 8192 + 300])
def test_the_reference_follows_the_written_rule(length):
    x = (np.random.default_rng(length).standard_normal(length) * 3 + 7).astype(f32)
    assert refimpl.mvn(x, 0).tobytes() == by_the_written_rule(x).tobytes()


def test_bits_do_not_depend_on_format_neighbours_or_threads():
    x = np.random.default_rng(1).standard_normal((3, 20, 11, 30, 31)).astype(f32)
    expected = refimpl.mvn(x, (2, 3, 4))
    try:
        for threads, format in enumerate(["bzyxf", "b_fs_zyx_fsv4", "bs_fs_zyx_bsv16_fsv16"], 1):
            refimpl.set_threads(threads)
            assert np.asarray(refimpl.mvn(dirty(x, format, 1), (-1, -2, -3))).tobytes() == expected.tobytes()
    finally:
        refimpl.set_threads(None)
    assert refimpl.mvn(x[2, 7], (0, 1, 2)).tobytes() == expected[2, 7].tobytes()


@pytest.mark.parametrize("dtype", ["f16", "i8"])
def test_fsv16_to_fsv32_with_padding_stays_on_fast_kernels(dtype):
    values = refimpl.reorder(np.random.default_rng(2).standard_normal((1, 40, 6, 40, 41), f32) * 30, dtype=dtype)
    x = dirty(values, "b_fs_zyx_fsv16", [0, 0, 1, 1, 1])
    options = {"post": [Affine(np.arange(40.0), 0.5), LeakyRelu(), Quantize(0.4)], "format": "b_fs_zyx_fsv32"}
    with gpu.trace() as plans:
        assert raw_bytes(gpu.mvn(x, (2, 3, 4), **options)) == raw_bytes(refimpl.mvn(x, (2, 3, 4), **options))
    assert [launch.kernel for launch in plans[0].launches] == ["mvn_packs", "mvn_merge", "transform_packs"]


@pytest.mark.parametrize(("shape", "axes"), [((2, 2), (0, 1)), ((3, 4, 8), (0, 1, 2)), ((1, 4, 8), (0, 1, 2))])
def test_a_group_that_spans_the_batch_takes_each_features_parameters(ops, shape, axes):
    x = np.resize(f32([1, -1]), shape)
    scales = np.arange(1, shape[1] + 1, dtype=f32)
    result = ops.mvn(x, axes, eps=0, post=Affine(scales, 0))
    assert np.array_equal(result, x * scales.reshape(-1, *[1] * (x.ndim - 2)))


@pytest.mark.parametrize(
    ("shape", "format", "axes"),
    [
        ((2, 32, 64, 64, 64), "b_fs_zyx_fsv32", (2, 3, 4)),
        ((2, 64, 32, 32, 32), "bzyxf", (2, 3, 4)),
        ((4, 3, 100, 100), "bfyx", (1,)),
        ((1000, 77), "plain", (1,)),
    ],
)
def test_scratch_is_under_5_percent(shape, format, axes):
    x = Layout(shape, "f16", format)
    assert gpu.backend.plan(describe(Mvn(axes), [x])).scratch_bytes < 0.05 * 2 * x.nbytes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"axes": 2}, "axes 2 is out of range"),
        ({"axes": (1, -1)}, "names an axis twice"),
        ({"axes": 1.0}, "axes must be an integer"),
        ({"axes": 1, "eps": -1}, "eps must be at least 0"),
        ({"axes": 1, "eps": np.nan}, "eps must be finite"),
        ({"axes": 1, "eps_mode": "inside"}, "eps_mode must be one of"),
    ],
)
def test_bad_parameters(ops, arguments, message):
    with pytest.raises((ValueError, TypeError), match=f"^mvn: .*{message}"):
        ops.mvn(np.ones((2, 4), f32), **arguments)


@pytest.mark.slow
def test_fuzz_reaches_every_variant():
    assert fuzz("mvn", 1, 50) >= {"rows", "runs", "short_packs", "packs", "columns", "general"}
