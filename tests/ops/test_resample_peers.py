"""Resample's meaning, against other libraries. Only the u8 Pillow modes are expected to share their bits."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import refimpl
from opspec.ops.resample import COORDINATES, ROUNDINGS
from tests.openvino_peer import folded_by_openvino

# The launch of DSCOVR on a Falcon 9, photographed by SpaceX, who released it into the public domain.
PHOTOGRAPH = Path(__file__).parents[1] / "data" / "rocket.jpg"
X = np.random.default_rng(0).standard_normal((1, 2, 7, 10), np.float32)
SIZES = [(16, 23), (3, 4), (11, 1)]


def pillow_resized(image, mode, size):
    """Width first, in two calls: left to itself, Pillow sometimes starts with the height."""
    from PIL import Image

    kernel = Image.Resampling[mode.removesuffix("_pillow").upper()]
    return np.asarray(image.resize((size[1], image.height), kernel).resize(size[::-1], kernel))


@pytest.mark.parametrize("mode", ["bilinear_pillow", "bicubic_pillow"])
@pytest.mark.parametrize("size", [(224, 224), (500, 701), (61, 900), (427, 33), (1, 1)])
def test_u8_equals_pillow_on_a_photograph(ops, mode, size):
    image = pytest.importorskip("PIL.Image").open(PHOTOGRAPH)
    expected, pixels = pillow_resized(image, mode, size), np.asarray(image)
    np.testing.assert_array_equal(ops.resample(pixels, sizes=size, axes=(0, 1), mode=mode), expected)
    planes = ops.resample(pixels.transpose(2, 0, 1), sizes=size, mode=mode)
    np.testing.assert_array_equal(planes, expected.transpose(2, 0, 1))


@pytest.mark.parametrize("mode", ["bilinear_pillow", "bicubic_pillow"])
@pytest.mark.parametrize("size", SIZES)
def test_floats_mean_what_pillow_means(mode, size):
    expected = pillow_resized(pytest.importorskip("PIL.Image").fromarray(X[0, 0]), mode, size)
    np.testing.assert_allclose(refimpl.resample(X[0, 0], sizes=size, mode=mode), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"mode": "nearest"}, {"coordinates": "asymmetric", "rounding": "floor"}),
        ({"mode": "nearest-exact"}, {"rounding": "round_prefer_ceil"}),
        ({"mode": "bilinear"}, {"mode": "linear_onnx"}),
        ({"mode": "bilinear", "align_corners": True}, {"mode": "linear", "coordinates": "align_corners"}),
        ({"mode": "bicubic"}, {"mode": "cubic"}),
        ({"mode": "bilinear", "antialias": True}, {"mode": "linear", "antialias": True}),
        ({"mode": "bicubic", "antialias": True}, {"mode": "bicubic_pillow"}),
    ],
)
@pytest.mark.parametrize("size", SIZES[:2])
def test_means_what_torch_means(theirs, ours, size):
    torch = pytest.importorskip("torch")
    expected = torch.nn.functional.interpolate(torch.from_numpy(X), size, **theirs).numpy()
    np.testing.assert_allclose(refimpl.resample(X, sizes=size, **ours), expected, atol=1e-5)


def onnx_resized(attributes, **constants):
    names = ["x", *(name if name in constants else "" for name in ("roi", "scales", "sizes"))]
    graph = helper.make_graph(
        [helper.make_node("Resize", names, ["y"], axes=[2, 3], **attributes)],
        "resize",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])
    return ReferenceEvaluator(model).run(None, {"x": X})[0]


@pytest.mark.parametrize("coordinates", [name for name in COORDINATES if name != "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("mode", ["nearest", "linear_onnx", "cubic"])
def test_means_what_onnx_resize_means(mode, coordinates):
    targets = [
        ({"scales": np.array([1.73, 0.57], np.float32)}, "stretch"),
        ({"sizes": np.array([3, 21])}, "stretch"),
        ({"sizes": np.array([5, 9])}, "not_larger"),
        ({"sizes": np.array([5, 13])}, "not_smaller"),
    ]
    roi = np.array([[0.11, 0.83], [-0.21, 1.13]], np.float32) if "crop" in coordinates else None
    flags = [(0, 0)] if mode == "nearest" else itertools.product((0, 1), (0, 1))
    for (target, policy), (antialias, excludes) in itertools.product(targets, flags):
        shared = {"antialias": antialias, "exclude_outside": excludes, "keep_aspect_ratio_policy": policy}
        shared["extrapolation_value"] = 7.5
        theirs = {"mode": mode.removesuffix("_onnx"), "coordinate_transformation_mode": coordinates}
        expected = onnx_resized(shared | theirs, **target, **({} if roi is None else {"roi": roi.T.reshape(-1)}))
        result = refimpl.resample(X, mode=mode, coordinates=coordinates, roi=roi, floor_sizes=True, **target, **shared)
        np.testing.assert_allclose(result, expected, atol=2e-5, err_msg=f"{target} {shared}")


@pytest.mark.parametrize("coordinates", COORDINATES[:5])
@pytest.mark.parametrize(
    "options",
    [{"mode": "nearest", "rounding": rounding} for rounding in ROUNDINGS]
    + [{"mode": mode} for mode in ("linear", "linear_onnx", "cubic")]
    + [{"mode": "linear", "antialias": True}],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_means_what_openvino_means(options, coordinates):
    opset = pytest.importorskip("openvino.opset11")
    scales, pads = np.array([1.73, 0.57], np.float32), [(1, 0), (2, 1)]
    if options.get("antialias"):
        scales[0] = 0.43  # OpenVINO's antialiasing differs where one axis grows and another shrinks
    node = opset.interpolate(
        opset.constant(X),
        scales,
        options["mode"],
        "scales",
        *([0, 0, *side] for side in zip(*pads, strict=True)),
        coordinates,
        options.get("rounding", "floor"),
        options.get("antialias", False),
        axes=np.array([2, 3]),
    )
    result = refimpl.resample(X, scales=scales, pads=pads, coordinates=coordinates, **options)
    np.testing.assert_allclose(result, folded_by_openvino(node), atol=1e-5)
