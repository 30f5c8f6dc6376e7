"""ultralytics' detectors from their configurations, with seeded weights. It is AGPL, so never commit these files."""

import contextlib
from pathlib import Path
from typing import Any

import torch
from ultralytics import YOLO
from ultralytics.nn.modules import C2f

from layouts.dtypes import Array
from zoo.catalog import Entry
from zoo.exports import calibrated, export
from zoo.samples import noise

_SIDE = 128
_CLASS_BIAS = -1.9  # so that some scores pass NMS's threshold of 0.25


def write(entry: Entry, path: Path) -> list[Array]:
    torch.manual_seed(0)
    detector, images = YOLO(f"{entry.model}.yaml"), noise(2, 3, _SIDE, _SIDE)
    module = calibrated(detector.model, images.shape)
    for name, parameter in module.model[-1].named_parameters():
        if "cv3" in name and name.endswith(".2.bias"):
            parameter.data.fill_(_CLASS_BIAS)
    module.end2end = entry.model == "yolo26n" and entry.form != "nms"  # the head that needs no NMS
    if entry.form in ("f32", "half", "nms"):
        options = {"nms": entry.form == "nms"} | ({"half": True} if entry.form == "half" else {})
        with contextlib.chdir(path.parent):
            file = detector.export(format="onnx", imgsz=_SIDE, batch=2, dynamic=True, simplify=False, **options)
            Path(file).replace(path)
    else:
        module.model[-1].dynamic = entry.form == "dynamo"  # its cache of anchors would fix the batch
        export(_for_export(module, images), [images], entry.form, path, _nncf_settings)
    return [images]


def _for_export(module: Any, images: Array) -> Any:
    """As ultralytics' exporter leaves it."""
    head = module.fuse(verbose=False).model[-1]
    head.export, head.format = True, "onnx"
    for block in module.modules():
        if isinstance(block, C2f):
            block.forward = block.forward_split
    with torch.no_grad():
        module(torch.from_numpy(images))  # which makes the anchors
    return module


def _nncf_settings(model: Any) -> dict[str, Any]:
    """As in ultralytics' exporter, the decoding of boxes stays in floats."""
    import nncf

    layers = [(layer.get_friendly_name(), layer.get_type_name()) for layer in model.get_ordered_ops()]
    head = [name for name, kind in layers if kind == "Sigmoid"][-1].split("/")[0]
    names = [name for name, kind in layers if kind == "Sigmoid" or name.startswith((f"{head}/", f"{head}.dfl"))]
    return {"preset": nncf.QuantizationPreset.MIXED, "ignored_scope": nncf.IgnoredScope(names=names)}
