"""3D segmentation networks of nnU-Net and MONAI, with seeded weights."""

from pathlib import Path
from typing import Any

import torch

from layouts.dtypes import Array
from zoo.catalog import Entry
from zoo.exports import calibrated, export
from zoo.samples import noise

_WIDTHS, _STRIDES = [16, 32, 64, 128], [1, 2, 2, 2]


def write(entry: Entry, path: Path) -> list[Array]:
    torch.manual_seed(0)
    volumes = noise(2, 1, 64, 32, 32) if entry.model == "swinunetr" else noise(2, 1, 32, 24, 16)
    module = _nnunet(entry.model) if entry.model in ("plainconvunet", "resencunet") else _monai(entry)
    export(calibrated(module, volumes.shape), [volumes], entry.form, path)
    return [volumes]


def _nnunet(name: str) -> Any:
    from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet

    kind = PlainConvUNet if name == "plainconvunet" else ResidualEncoderUNet
    norm = {"norm_op": torch.nn.InstanceNorm3d, "norm_op_kwargs": {"eps": 1e-5, "affine": True}}
    activation = {"nonlin": torch.nn.LeakyReLU, "nonlin_kwargs": {"inplace": True}}
    decoder = {"num_classes": 3, "n_conv_per_stage_decoder": 2}
    return kind(
        1, len(_WIDTHS), _WIDTHS, torch.nn.Conv3d, 3, _STRIDES, 2, conv_bias=True, **decoder, **norm, **activation
    )


def _monai(entry: Entry) -> Any:
    from monai.networks import nets

    if entry.model == "dynunet":
        return nets.DynUNet(3, 1, 3, [3] * len(_STRIDES), _STRIDES, _STRIDES[1:], filters=_WIDTHS)
    if entry.model == "segresnet":
        return nets.SegResNet(in_channels=1, out_channels=3)
    # The tracing exporter cannot tell how many features this model's instance norms have, unless they have weights.
    norm = ("instance", {"affine": entry.form in ("script", "qdq", "qoperator")})
    return nets.SwinUNETR(in_channels=1, out_channels=3, feature_size=12, norm_name=norm)
