"""--normalize, --patch and --argmax."""

import nibabel
import numpy as np
import onnx
import onnx.parser
import pytest

from tests.graph_helpers import normal
from tests.samebits.cli.test_nifti import ROOT, SCANNER, TEMPLATE, scan

BRAIN = ROOT / "examples" / "brain_unet_int8.onnx"
SIGNS = "n = Neg(x) y = Concat<axis = 1>(n, x)"  # label 1 is above zero


def save(takes="float[1, 1, 4, 4, 4]", body=SIGNS, more=""):
    text = (
        f'<ir_version: 10, opset_import: ["": 20]> m ({takes} x{more}) => ({takes.partition("[")[0]}[] y) {{ {body} }}'
    )
    onnx.save(onnx.parser.parse_model(text), "m.onnx")


@pytest.mark.parametrize("takes", ["float[1, 1, 4, 4, 4]", "float16[?, 1, ?, ?, ?]"])
def test_a_scan_becomes_labels_in_its_own_geometry(command, takes):
    save(takes)
    t1 = np.random.default_rng(0).integers(0, 2, (9, 3, 6), np.int32) * 100_000  # past the range of f16
    nibabel.save(scan(t1), "t1.nii.gz")
    line = "run m.onnx t1.nii.gz --patch 4,4,4 --normalize --argmax -o labels.nii.gz"
    ((status, printed),) = {command(f"{line} --backend {each}") for each in ("gpu", "cpu --batch 3")}
    assert (status, printed[:24]) == (0, "y  uint8 [1, 9, 3, 6]  s")
    labels = nibabel.load("labels.nii.gz")
    assert (labels.get_data_dtype(), labels.get_fdata().tolist()) == (np.uint8, (t1 > 0).tolist())
    np.testing.assert_allclose([labels.get_qform(), labels.get_sform()], [SCANNER, TEMPLATE], atol=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_each_feature_is_normalized_over_the_whole_volume_whatever_its_unit(command, unit):
    save("float[1, 3, ?, ?, ?]", "y = Identity(x)")
    image = (normal(9, 5, 6, 3, dtype=np.float64) * [1, 50, 0] + [3, -20, 7]) * unit
    nibabel.save(scan(image), "x.nii")
    assert (
        command("run m.onnx x.nii --normalize --patch 4 --overlap 0.25 --blend constant -o y.nii --backend cpu")[0] == 0
    )
    expected = (image - image.mean((0, 1, 2))) / np.array([*image.std((0, 1, 2))[:2], np.inf])
    np.testing.assert_allclose(nibabel.load("y.nii").get_fdata(), expected, atol=1e-5)


def test_labels_past_255_do_not_wrap(command):
    save("float[?, ?]", "y = Identity(x)")
    np.save("x.npy", np.eye(300, dtype=np.float32)[[299, 7]])
    assert command("run m.onnx x.npy --argmax -o y.npy --backend cpu")[0] == 0
    assert np.load("y.npy").tolist() == [299, 7]


def test_a_shape_that_does_not_fit_points_to_a_patch_that_works(command):
    nibabel.save(scan(normal(13, 9, 40)), "x.nii")
    save()
    for line, patch in [
        ("run m.onnx x.nii", "4,4,4"),
        ("plan m.onnx x.nii", "4,4,4"),
        ("run m.onnx --random --shape 1,1,5,5,5", "4,4,4"),
        (f"run {BRAIN} x.nii", "32,32,64"),
    ]:
        status, printed = command(f"{line} --backend cpu")
        assert (status, printed.endswith(f"--patch {patch}`\n")) == (2, True), printed
    assert command("run m.onnx --random --shape 1,1,5,5,5 --patch 4,4,4 --backend cpu")[0] == 0
    for takes, body in [("float[1, 2, 4, 4, 4]", SIGNS), ("float[1, 1, 4, 4, 4]", "y = GlobalAveragePool(x)")]:
        save(takes, body)
        status, printed = command("run m.onnx x.nii --backend cpu")
        assert (status, "--patch" in printed) == (2, False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({}, "x.nii --overlap 0.25", "need --patch"),
        ({}, "x.nii --patch 4 --dump d", "do not go with --patch"),
        ({}, "x.nii --patch 8", "with a patch of [8, 8, 8], input 'x'"),
        ({}, "x.nii --patch 4,4", "patch has 2 sizes"),
        ({}, "nan.nii --patch 4 --normalize", "holds NaN"),
        ({}, "nan.nii --patch 4 --argmax", "holds NaN"),
        ({}, "flat.npy --normalize", "needs [batch, features"),
        ({"body": "y = Relu(x)"}, "x.nii --patch 4 --argmax", "two or more features"),
        ({"takes": "float[1, ?, ?, ?, 1]"}, "x.nii --argmax", "features last"),
        ({"takes": "int8[1, 1, ?, ?, ?]"}, "x.nii --normalize", "gives floats"),
        ({"more": ", float[1] z"}, "x.nii --random --patch 4", "a model with one input"),
    ],
)
def test_misuse_is_named(command, tmp_path, model, options, message):
    save(**model)
    nibabel.save(scan(normal(5, 6, 7)), "x.nii")
    nibabel.save(scan(np.where(normal(5, 6, 7) > 2, np.nan, 1)), "nan.nii")
    np.save("flat.npy", normal(5, 6, 7))
    status, printed = command(f"run m.onnx {options} -o y.npy --backend cpu")
    assert (status, message in printed, (tmp_path / "y.npy").exists()) == (2, True, False), printed


@pytest.mark.parametrize("patch", ["0", "4,-4", "big", "4.5"])
def test_a_patch_must_be_sizes(command, capsys, patch):
    with pytest.raises(SystemExit, match="2"):
        command(f"run relu.onnx x.npy --patch {patch}")
    assert "is no size" in capsys.readouterr().err
