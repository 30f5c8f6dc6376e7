"""`samebits run` and the examples on volumes that nibabel wrote."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import onnx
import onnx.parser
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from tests.graph_helpers import normal

ROOT = Path(__file__).parents[3]
SCANNER = from_matvec(euler2mat(0.3, -0.2, 0.1) @ np.diag([-2, 2, 3]), [90, -126, -72])
TEMPLATE = from_matvec(np.array([[2, 0.5, 0], [0, 2, 0], [0, 0, 3]]), [-10, 20, 5])
HALVE = "y = MaxPool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x)"
THREE_FEATURES = "y = Concat<axis = 1>(x, x, x)"


def scan(data, kind=nibabel.Nifti1Image, codes=(1, 4)):
    image = kind(data, None, dtype=data.dtype)
    image.set_qform(SCANNER, codes[0])
    image.set_sform(TEMPLATE, codes[1])
    image.header.set_xyzt_units("micron", "msec")
    image.header["descrip"], image.header["cal_max"] = "a scan", 3
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    if data.ndim > 3:
        image.header["pixdim"][4] = 2.5
    if data.ndim == 5:
        image.header.set_intent("vector")
    return image


@pytest.fixture
def through(command):
    """Runs a model on an image, and returns the image that it writes, or the error."""

    def run(image, body="y = Identity(x)", takes="float[?, ?, ?, ?, ?]", backend="cpu", output="y.nii.gz"):
        gives = takes.partition("[")[0]
        text = f'<ir_version: 10, opset_import: ["": 20]> m ({takes} x) => ({gives}[] y) {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), "m.onnx")
        nibabel.save(image, "x.nii.gz")
        status, printed = command(f"run m.onnx x.nii.gz -o {output} --backend {backend}")
        return printed if status else (np.load if output.endswith("npy") else nibabel.load)(output)

    return run


def corners(affine, shape):
    return apply_affine(affine, [[-0.5] * 3, np.subtract((*shape, 1)[:3], 0.5)])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(
    ("shape", "takes", "tensor"),
    [
        ((4, 6, 8), "?, ?, ?, ?, ?", (1, 1, 4, 6, 8)),
        ((4, 6, 8), "?, ?, ?, ?", (1, 4, 6, 8)),
        ((4, 6, 8), "?, ?, ?, ?, 1", (1, 4, 6, 8, 1)),
        ((4, 6), "?, ?, ?, ?", (1, 1, 4, 6)),
        ((4, 6), "?, ?, ?, ?, ?", (1, 1, 1, 4, 6)),
        ((4, 6, 1), "?, 1, ?, ?", (1, 1, 4, 6)),
        ((4, 6, 1, 1, 3), "?, ?, ?, ?", (1, 3, 4, 6)),
        ((4, 6, 8, 1), "?, ?, ?, ?, ?", (1, 1, 4, 6, 8)),
        ((4, 6, 8, 2), "?, ?, ?, ?, ?", (1, 2, 4, 6, 8)),
        ((4, 6, 8, 1, 3), "?, ?, ?, ?, ?", (1, 3, 4, 6, 8)),
        ((4, 6, 8, 1, 3), "?, ?, ?, ?, 3", (1, 4, 6, 8, 3)),
        ((4, 6, 8, 2, 3), "?, ?, ?, ?, ?", (2, 3, 4, 6, 8)),
        ((5,), "?, ?", (1, 5)),
    ],
)
def test_an_identity_gives_back_the_file_that_came_in(through, kind, shape, takes, tensor):
    image = scan(normal(*shape), kind)
    result, given = through(image, takes=f"float[{takes}]"), nibabel.load("x.nii.gz")
    assert result.header.binaryblock == given.header.binaryblock
    assert result.header.extensions == given.header.extensions
    assert np.array_equal(result.dataobj, given.dataobj)
    assert through(image, takes=f"float[{takes}]", output="y.npy").shape == tensor


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("codes", [(1, 4), (1, 0), (0, 2), (0, 0)])
def test_an_output_of_half_the_size_covers_the_same_extent(through, backend, codes):
    data = normal(4, 6, 8, 1, 3)
    result, given = through(scan(data, codes=codes), HALVE, backend=backend), nibabel.load("x.nii.gz")
    assert np.array_equal(result.dataobj, data.reshape(2, 2, 3, 2, 4, 2, 1, 3).max((1, 3, 5)))
    assert result.header.get_zooms()[:3] == (4, 4, 6)
    assert (result.header["qform_code"], result.header["sform_code"]) == codes
    for form in (lambda image: image.affine, *[lambda image: image.get_qform()] * codes[0]):
        np.testing.assert_allclose(corners(form(result), result.shape), corners(form(given), given.shape), atol=1e-4)


def test_a_resized_image_covers_the_same_extent_and_a_cropped_one_is_refused(through):
    image = scan(normal(8, 6))
    body = "sizes = Constant<value_ints = [1, 1, 12, 5]>()  y = Resize(x, , , sizes)"
    result = through(image, body, "float[?, ?, ?, ?]")
    assert result.shape == (12, 5)
    np.testing.assert_allclose(corners(result.affine, result.shape), corners(TEMPLATE, image.shape), atol=1e-4)
    assert "where the output lies is unknown" in through(
        image, "y = MaxPool<kernel_shape = [3, 3]>(x)", "float[?,?,?,?]"
    )
    assert nibabel.load("y.nii.gz").shape == (12, 5)


def test_a_damaged_qform_is_named(through):
    image = scan(normal(2, 2, 2))
    image.header["quatern_b"] = 9
    assert "x.nii.gz has a damaged qform" in through(image, HALVE)


def test_features_follow_space_and_are_not_taken_for_time(through):
    result = through(scan(normal(4, 6, 8, 2)), THREE_FEATURES)
    assert (result.shape, result.header.get_zooms()) == ((4, 6, 8, 6), (2, 2, 3, 1))
    assert (result.header.get_xyzt_units(), result.header["cal_max"]) == (("micron", "unknown"), 0)
    assert through(scan(normal(4, 6, 8)), THREE_FEATURES).shape == (4, 6, 8, 3)
    assert through(scan(normal(4, 6)), THREE_FEATURES, "float[?, ?, ?, ?]").shape == (4, 6, 1, 3)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_labels_and_scores(through, keepdims):
    data = normal(4, 6, 8, 1, 3)
    labels = through(scan(data), f"a = Constant<value_ints = [1]>()  y = ReduceMax<keepdims = {keepdims}>(x, a)")
    assert np.array_equal(labels.dataobj, data.max((3, 4)))
    assert (labels.affine.tolist(), labels.header.get_intent()[0]) == (TEMPLATE.tolist(), "none")
    scores = through(scan(data), "a = Constant<value_ints = [2, 3, 4]>()  y = ReduceMax<keepdims = 0>(x, a)")
    assert (scores.shape, scores.header["qform_code"], scores.header["sform_code"]) == ((1, 3), 0, 0)


def test_an_axis_too_long_for_nifti_1_makes_a_nifti_2_file(through, command):
    result = through(scan(normal(20000, 2, 1)), "y = Concat<axis = 2>(x, x)")
    assert (type(result), result.shape) == (nibabel.Nifti2Image, (40000, 2, 1))
    assert (result.header["sform_code"], result.header.get_xyzt_units()[0]) == (4, "micron")
    np.save("long.npy", normal(1, 1, 2, 40000, 1))
    assert command("run relu.onnx long.npy -o long.nii --backend cpu")[0] == 0
    assert nibabel.load("long.nii").shape == (2, 40000, 1)


def test_slope_and_intercept_are_applied_once(through):
    image = scan(np.arange(24, dtype=np.int16).reshape(2, 3, 4))
    image.header.set_slope_inter(0.5, -3)
    assert through(image).get_fdata().ravel().tolist() == [n / 2 - 3 for n in range(24)]


@pytest.mark.parametrize(
    ("value", "dtype", "is_held"),
    [
        (np.int16(300), "int64", True),
        (np.float64(7), "uint8", True),
        (np.float32("nan"), "float16", True),
        (np.int16(300), "uint8", False),
        (np.float32(1.5), "int32", False),
        (np.int32(70000), "float16", False),
        (np.float64(1e300), "float", False),
        (np.float32("nan"), "bool", False),
    ],
)
def test_intensities_become_the_inputs_dtype_unless_they_would_be_lost(through, value, dtype, is_held):
    result = through(scan(np.full((2, 2, 2), value)), takes=f"{dtype}[?, ?, ?, ?, ?]")
    if is_held:
        np.testing.assert_equal(result.get_fdata(), value)
    else:
        assert f"x.nii.gz holds {value}" in result


def example(name, *arguments):
    words = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    done = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_examples_take_a_volume_as_a_scanner_saves_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volume = np.random.default_rng(0).integers(0, 256, (8, 12, 9), np.uint8)
    volume[0, 0, 0] = 255
    np.save("clean.npy", volume)
    nibabel.save(scan(volume[..., None] * np.int16(16)), "scan.nii.gz")
    clean, scanned = (example("segment_brain", name, "--backend", "cpu") for name in ("clean.npy", "scan.nii.gz"))
    assert (clean[0], scanned[0]) == (0, 0)
    assert clean[1].partition("sha256")[2] == scanned[1].partition("sha256")[2] != ""
    nibabel.save(scan(volume[..., None] * np.int32(1000)), "bright.nii")
    status, printed = example("normalize_volume", "bright.nii")
    assert (status, "past 65504" in printed) == (2, True)
