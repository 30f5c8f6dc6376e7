"""A crop is not taken for downsampling, whatever size it leaves, and a header claims nothing that has changed."""

import nibabel
import numpy as np
import onnx
import onnx.parser
import pytest

from tests.graph_helpers import normal

CONSTANTS = "int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] end = {8}, float[4] s = {1,1,3,1}"


def save_model(body):
    text = f'<ir_version: 10, opset_import: ["": 20]> m (float[?,?,?,?] x) => (float[] y) <{CONSTANTS}> {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")


@pytest.mark.parametrize(
    ("body", "zooms"),
    [
        ("y = Slice(x, zero, four, two)", None),
        ("y = MaxPool<kernel_shape = [5, 1]>(x)", None),
        ("t = Slice(x, zero, four, two)  y = Resize(t, , s)", None),
        ("y = Slice(x, zero, four, two, two)", None),
        ("y = Slice(x, zero, end, two, two)", (2, 1)),
        ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)", (2, 2)),
        ("y = GlobalAveragePool(x)", (8, 6)),
    ],
)
def test_only_an_output_over_the_same_extent_is_placed(command, body, zooms):
    save_model(body)
    nibabel.save(nibabel.Nifti1Image(normal(8, 6), np.eye(4)), "x.nii")
    status, printed = command("run m.onnx x.nii -o y.nii --backend cpu")
    if zooms is None:
        assert status == 2
        assert "where the output lies is unknown" in printed
    else:
        assert nibabel.load("y.nii").header.get_zooms() == zooms


def test_swapped_axes_are_not_taken_for_a_stride(command):
    save_model("y = Transpose<perm = [0, 1, 3, 2]>(x)")
    nibabel.save(nibabel.Nifti1Image(normal(8, 4), np.eye(4)), "x.nii")
    status, printed = command("run m.onnx x.nii -o y.nii --backend cpu")
    assert status == 2 and "seems to swap axes" in printed


@pytest.mark.parametrize(("option", "intent"), [("", "z score"), ("--argmax", "none")])
def test_labels_are_no_statistic(command, option, intent):
    save_model("t = Neg(x)  y = Concat<axis = 1>(x, t)" if option else "y = Neg(x)")
    image = nibabel.Nifti1Image(normal(8, 4), np.eye(4))
    image.header.set_intent("z score")
    nibabel.save(image, "x.nii")
    assert command(f"run m.onnx x.nii -o y.nii --backend cpu {option}")[0] == 0
    assert nibabel.load("y.nii").header.get_intent()[0] == intent
