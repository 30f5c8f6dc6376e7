"""torchvision's classifiers, with seeded weights."""

from pathlib import Path

import torch
import torchvision

from layouts.dtypes import Array
from zoo.catalog import Entry
from zoo.exports import calibrated, export
from zoo.samples import noise

_NAMES = {
    "resnet50": "resnet50",
    "mobilenetv3": "mobilenet_v3_large",
    "efficientnet": "efficientnet_b0",
    "convnext": "convnext_tiny",
}


def write(entry: Entry, path: Path) -> list[Array]:
    torch.manual_seed(0)
    options = {"layer_scale": 0.5} if entry.model == "convnext" else {}  # at its initial 1e-6, no block would matter
    images = noise(2, 3, 64, 64)
    module = calibrated(torchvision.models.get_model(_NAMES[entry.model], **options), images.shape)
    export(module, [images], entry.form, path)
    return [images]
