import numpy as np
import pytest

import gpu
import refimpl
from gpu.runtime.choice import choose
from gpu.runtime.launch import Traits
from layouts import ArgumentError, ArgumentTypeError, Layout
from opspec import Affine, Relu, RoundTo
from opspec.op import describe
from opspec.ops.resample import Resample
from tests.helpers import assert_valid, dirty, fuzz, raw_bytes
from validation.cases.case import Case
from validation.cases.values import Data

LARGE_GPU = Traits(is_gpu=True, compute_units=132, local_memory=49152, max_group=1024)
RAMP = np.array([0, 10, 20, 50], np.float32)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("nearest", [0, 10, 50]),
        ("linear", [1.66667, 15, 45]),
        ("linear_onnx", [1.66667, 15, 45]),
        ("bilinear_pillow", [3, 15, 41]),
        ("cubic", [1.26157, 13.125, 45.86806]),
        ("bicubic_pillow", [1.89931, 14.29598, 43.15789]),
    ],
)
def test_each_mode_on_a_ramp(ops, mode, expected):
    np.testing.assert_allclose(ops.resample(RAMP, sizes=3, mode=mode), expected, atol=1e-5)


@pytest.mark.parametrize("features", [20, 3, 32])
def test_packed_nearest_with_a_batch(ops, features):
    x = np.random.default_rng(0).integers(1, 256, (2, features, 3, 3), np.uint8)
    result = ops.resample(dirty(x, "b_fs_yx_fsv16"), scales=(2, 2))
    assert raw_bytes(result) == raw_bytes(refimpl.reorder(x.repeat(2, 2).repeat(2, 3), "b_fs_yx_fsv16"))


def test_sizes_place_ties_exactly(ops):
    result = ops.resample(np.arange(20, dtype=np.uint8), sizes=6, rounding="round_prefer_ceil")
    assert result.tolist() == [1, 5, 8, 11, 15, 18]


@pytest.mark.slow
def test_offsets_past_31_bits(ops):
    side, corners = 46342, np.array([[1, 2], [3, 4]], np.uint8)
    try:
        result = ops.resample(corners, sizes=(side, side))
    except ArgumentError as error:
        assert "too large to allocate" in str(error)
        pytest.skip("the device cannot hold 2 GiB in one buffer")
    for (row, column), value in np.ndenumerate(corners):
        quadrant = result.reshape(2, side // 2, 2, side // 2)[row, :, column]
        assert quadrant.min() == quadrant.max() == value


def test_nearest_keeps_every_bit(ops):
    bits = np.array([0x7E01, 0xFC01, 0x8000, 0x0001], np.uint16)
    assert ops.resample(bits.view(np.float16), scales=2).view(np.uint16).tolist() == bits.repeat(2).tolist()
    assert ops.resample(bits.view(np.float16), scales=1, mode="cubic").view(np.uint16).tolist() == bits.tolist()


def test_a_tap_of_weight_zero_passes_nothing_on(ops):
    x = np.array([1, np.inf, 3], np.float32)
    result = ops.resample(x, sizes=5, mode="linear", coordinates="align_corners")
    assert result.tolist() == [1, np.inf, np.inf, np.inf, 3]


def test_integer_results_round_to_even_and_saturate(ops):
    options = {"sizes": 5, "coordinates": "align_corners", "mode": "linear"}
    x = np.array([0, 1, 2], np.uint8)
    assert ops.resample(x, **options).tolist() == [0, 0, 1, 2, 2]
    assert ops.resample(np.array([0, 0, 255, 255], np.uint8), sizes=8, mode="cubic").tolist()[2::3] == [0, 255]


def test_rounding_follows_the_first_integer_that_a_result_meets():
    options = {"sizes": 5, "coordinates": "align_corners", "mode": "linear"}
    x = np.array([0, 1, 2], np.uint8)
    assert refimpl.resample(x, dtype="f32", **options).tolist() == [0, 0.5, 1, 1.5, 2]
    assert refimpl.resample(x, post=[Relu()], **options).tolist() == [0, 0, 1, 2, 2]
    assert refimpl.resample(x, post=[RoundTo("u8"), Affine(0.5)], **options).tolist() == [0, 0, 0.5, 1, 1]


def test_pads_add_zeros_first(ops):
    assert ops.resample(RAMP + 1, scales=1, pads=[(1, 2)]).tolist() == [0, 1, 11, 21, 51, 0, 0]
    padded = ops.resample(np.pad(RAMP + 1, (1, 2)), sizes=9, mode="cubic")
    assert raw_bytes(ops.resample(RAMP + 1, sizes=9, mode="cubic", pads=[(1, 2)])) == raw_bytes(padded)


def test_output_lengths():
    x = np.zeros((3, 10), np.float32)
    assert refimpl.resample(x, scales=(1 / 3, 0.7)).shape == (1, 7)
    assert refimpl.resample(x, scales=0.6999995).shape == (3, 7)
    assert refimpl.resample(x, scales=0.6999995, floor_sizes=True).shape == (3, 6)
    assert refimpl.resample(x, sizes=(6, 5), keep_aspect_ratio_policy="not_larger").shape == (2, 5)
    assert refimpl.resample(x, sizes=(6, 5), keep_aspect_ratio_policy="not_smaller").shape == (6, 20)
    assert refimpl.resample(x, sizes=0, mode="linear").shape == (3, 0)


def test_writes_into_a_part_of_a_padded_tensor(ops):
    x = np.random.default_rng(0).integers(1, 256, (2, 20, 3, 3), np.uint8)
    joint = ops.resident(dirty(np.ones((2, 41, 6, 6), np.uint8), "b_fs_yx_fsv16", [0, 0, 1, 1]))
    ops.resample(dirty(x, "b_fs_yx_fsv16"), scales=(2, 2), out=joint.view(1, 16, 36))
    expected = np.ones((2, 41, 6, 6), np.uint8)
    expected[:, 16:36] = x.repeat(2, 2).repeat(2, 3)
    assert raw_bytes(joint) == raw_bytes(dirty(expected, "b_fs_yx_fsv16", [0, 0, 1, 1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either sizes or scales"),
        ({"sizes": 2, "scales": 2}, "either sizes or scales"),
        ({"scales": np.nan}, "scales must be finite"),
        ({"scales": (2, np.inf)}, "scales must be finite"),
        ({"scales": 0}, "scales must be above 0"),
        ({"scales": "2"}, "scales must be a number"),
        ({"sizes": -1}, "sizes must be at least 0"),
        ({"sizes": 2.5}, "sizes must be an integer"),
        ({"sizes": (2, 2, 2)}, "3 axes are to be resampled but x has 2"),
        ({"sizes": (2, 2), "axes": 1}, "sizes has 2 entries but axes has 1"),
        ({"sizes": (2, 2), "axes": (1, -1)}, "names an axis twice"),
        ({"sizes": 2, "mode": "area"}, "mode must be one of"),
        ({"sizes": 2, "pads": -1}, "pads must be at least 0"),
        ({"sizes": 2, "cube_coeff": 30}, "cube_coeff must be from"),
        ({"sizes": 2, "roi": [(0, 1)]}, "need each other"),
        ({"sizes": 2, "roi": [0, 1], "coordinates": "tf_crop_and_resize"}, r"roi must be 1 \(start, end\) pairs"),
        ({"scales": 2, "keep_aspect_ratio_policy": "not_larger"}, "needs sizes"),
        ({"scales": (1e30, 1e30)}, "too large to allocate"),
        ({"sizes": (10**7, 10**7), "mode": "cubic"}, "too large to allocate"),
    ],
)
def test_bad_arguments_are_refused(ops, options, message):
    x = np.zeros((2, 3), np.float32)
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"^resample: .*{message}"):
        ops.resample(x, **options)
    assert ops.resample(x, sizes=3).shape == (2, 3)


def test_inputs_that_cannot_be_resampled_are_refused(ops):
    with pytest.raises(ArgumentTypeError, match="x is i32; convert it"):
        ops.resample(np.zeros(4, np.int32), sizes=3, mode="linear")
    with pytest.raises(ArgumentError, match="scale of 1e-09 is too small"):
        ops.resample(np.zeros(2_000_000, np.float32), scales=1e-9, mode="linear", antialias=True)
    with pytest.raises(ArgumentError, match="axis 0 is empty"):
        ops.resample(np.zeros(0, np.float32), sizes=3)


@pytest.mark.parametrize(
    ("x", "op", "kernels"),
    [
        (Layout((16, 19, 256, 256), "u8"), Resample(scales=(2, 2)), ["repeats", "index_select_vectors"]),
        (Layout((16, 19, 256, 256), "u8", "b_fs_yx_fsv16"), Resample(scales=(2, 2)), ["packs", "index_select_vectors"]),
        (Layout((2, 32, 64, 64, 64), "f16"), Resample(scales=(2, 2, 2), mode="linear"), ["march", "blend_march"]),
        (
            Layout((32, 3, 1080, 1920), "f16"),
            Resample((224, 224), mode="bicubic_pillow"),
            ["passes", "blend_lines", "blend_vectors"],
        ),
    ],
)
def test_common_problems_get_fast_kernels(x, op, kernels):
    choice = choose(describe(op, [x]), LARGE_GPU)
    assert [choice.variant, *(launch.kernel for launch in choice.launches)] == kernels


@pytest.mark.parametrize("length", [1100, 5000, 1])
def test_long_lines_and_wide_windows(length):
    problem = describe(Resample((5, length), mode="bicubic_pillow"), [Layout((3, 7, 2500), "f32")])
    assert "passes" in assert_valid(Case(problem, (Data("normal"),)))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "variants"), [(0, {"packs", "repeats", "lanes"}), (3, {"march", "passes"})])
def test_fuzz(family, variants):
    assert fuzz("resample", family, 25) >= variants | {"general"}


def test_a_device_input_gives_a_device_result():
    assert isinstance(gpu.resample(gpu.to_device(RAMP), scales=2), gpu.DeviceTensor)


def test_the_oracle_allows_the_trace_of_a_weight_beside_the_pads():
    op = Resample(sizes=(3,), mode="bilinear_pillow", pads=((2, 1),))
    assert_valid(Case(describe(op, [Layout((2,), "f32")]), (Data("given", given=(1e26, 0)),)))


def test_a_vast_axis_gets_no_table():
    problem = describe(Resample((1, 8), axes=(0, 1), mode="linear_onnx"), [Layout((3, 5, 2**40), "f16")])
    assert choose(problem, LARGE_GPU).declined["march"] == "an offset needs more than 32 bits"
