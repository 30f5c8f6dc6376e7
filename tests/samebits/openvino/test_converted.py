"""PyTorch modules, through `openvino.convert_model` and `save_model`."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import samebits
from samebits.cli.commands import main
from tests.graph_helpers import normal
from tests.helpers import raw_bytes
from tests.samebits.openvino.helpers import assert_close, by_openvino, by_samebits, openvino


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU())
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        nn.init.normal_(self.stem[1].weight)

    def forward(self, image):
        tokens = self.block(self.stem(image).flatten(2).transpose(1, 2))
        return tokens, tokens.mean(1).argmax(-1)


def converted(module, shape, declared):
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(module.eval(), torch.zeros(shape), check_trace=False)  # the check takes a fused path
        return openvino.convert_model(traced, example_input=torch.zeros(shape), input=[declared])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    torch.manual_seed(0)
    model, folder = converted(Net(), (2, 3, 8, 8), [-1, 3, -1, -1]), tmp_path_factory.mktemp("ir")
    model.output(0).set_names({"17", "tokens", "words, too"})
    openvino.save_model(model, folder / "f16.xml")
    openvino.save_model(model, folder / "f32.xml", compress_to_fp16=False)
    return {"f16": folder / "f16.xml", "f32": folder / "f32.xml"}


@pytest.mark.parametrize("weights", ["f32", "f16"])
def test_dynamic_shapes(paths, weights):
    model, plain = (samebits.load(paths[weights], "cpu", optimize=optimize) for optimize in (True, False))
    assert (list(model.inputs), next(iter(model.outputs))) == (["image"], "tokens")
    for x in (normal(3, 3, 6, 10), normal(2, 3, 4, 4)):
        outputs = by_samebits(model, x)
        for actual, expected, alone in zip(
            outputs, by_openvino(paths[weights], x), by_samebits(plain, x[1:2]), strict=True
        ):
            assert_close(actual, expected)
            assert raw_bytes(actual[1:2]) == raw_bytes(alone)


class Windows(nn.Module):
    def __init__(self, counts):
        super().__init__()
        self.cut = [size for count in counts for size in (count, 4 // count)]

    def forward(self, x):
        return x.view(-1, *self.cut, 3).permute(0, 1, 3, 5, 2, 4, 6, 7).contiguous().view(-1, 8, 3)


@pytest.mark.parametrize(("counts", "transposes"), [((2, 2, 2), 1), ((2, 1, 1), 0)])
def test_windows_pass_through_eight_axes(tmp_path, counts, transposes):
    """OpenVINO writes a Reshape where a Transpose would move only axes of size 1."""
    module, path, x = Windows(counts), tmp_path / "m.xml", normal(2, 4, 4, 4, 3)
    openvino.save_model(converted(module, x.shape, [*x.shape]), path)
    assert path.read_text().count('type="Transpose"') == transposes
    assert np.array_equal(by_samebits(samebits.load(path, "cpu"), x)[0], module(torch.from_numpy(x)))


def test_reduced_precision_keeps_the_declared_dtypes(paths):
    x = normal(2, 3, 4, 4)
    tokens = samebits.load(paths["f16"], "cpu", precision="f16").run(x)["tokens"]
    assert_close(tokens, by_openvino(paths["f16"], x)[0], 1e-2)


def test_an_interpolated_volume_keeps_its_extent(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    model = converted(nn.Upsample(size=(6, 6, 6)), (1, 1, 4, 4, 4), [1, 1, 4, 4, 4])
    openvino.save_model(model, tmp_path / "m.xml")
    nibabel.save(nibabel.Nifti1Image(normal(4, 4, 4), np.diag([3, 3, 3, 1])), tmp_path / "in.nii")
    files = [tmp_path / "m.xml", tmp_path / "in.nii", "-o", tmp_path / "out.nii"]
    assert main(["run", *map(str, files), "--backend", "cpu"]) == 0
    assert nibabel.load(tmp_path / "out.nii").header.get_zooms()[:3] == (2, 2, 2)
