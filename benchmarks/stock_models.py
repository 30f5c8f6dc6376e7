"""Models of torchvision, ultralytics and transformers with seeded weights, and their exports. Nothing is downloaded."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock

from layouts.dtypes import Array

OUTPUT = "output0"


class StockModel(NamedTuple):
    name: str
    package: str
    side: int
    batches: tuple[int, ...]
    build: Callable[[Path], Any]  # takes a folder for its scratch files

    def module(self, folder: Path) -> Any:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            return self.build(folder).eval().requires_grad_(False)

    def images(self, batch: int) -> Array:
        """Every batch ends with the same image."""
        return np.random.default_rng(0).random((batch, 3, self.side, self.side), np.float32)[::-1].copy()

    def exported(self, folder: Path, batch: int) -> Path:
        """One process exports all the batch sizes, so they have the very same weights."""
        paths = {each: folder / f"{self.name}-{each}.onnx" for each in self.batches}
        with FileLock(folder / f"{self.name}.lock"):
            if not paths[batch].exists():
                module = self.module(folder)
                for each, path in paths.items():
                    _export(module, torch.from_numpy(self.images(each)), draft := path.with_suffix(".part"))
                    draft.replace(path)
        return paths[batch]


def _export(module: Any, example: Any, path: Path) -> None:
    """As ultralytics does it: a dry run, and the tracing exporter."""
    names = {"input_names": ["images"], "output_names": [OUTPUT]}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        module(example)
        torch.onnx.export(module, (example,), str(path), dynamo=False, opset_version=18, **names)


def _calibrated(module: Any, side: int) -> Any:
    """Sets the norms' statistics, so that activations neither fade nor grow with depth."""
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.normal_(norm.bias, 0.5, 0.3)
    module.train()(torch.rand(2, 3, side, side))
    return module.eval()


def _classifier(name: str, folder: Path) -> Any:
    import torchvision

    return _calibrated(torchvision.models.get_model(name), 224)


def _yolo26n(folder: Path) -> Any:
    """Fused, with the head that needs no NMS, as its exporter leaves it."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(folder))
    from ultralytics.nn.modules import C2f
    from ultralytics.nn.tasks import DetectionModel

    module = _calibrated(DetectionModel("yolo26n.yaml", verbose=False), YOLO26N.side)
    module.end2end = True
    head = module.fuse(verbose=False).model[-1]
    head.export, head.format = True, "onnx"
    for block in module.modules():
        if isinstance(block, C2f):
            block.forward = block.forward_split
    return module


def export_minilm(inputs: dict[str, Array], path: Path) -> None:
    """BERT in the shape of all-MiniLM-L6-v2."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    module = transformers.BertModel(transformers.BertConfig(**sizes, use_cache=False), add_pooling_layer=False).eval()
    with warnings.catch_warnings(action="ignore"):
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        torch.onnx.export(module, (), path, kwargs=tensors, input_names=list(inputs), verbose=False)


RESNET18 = StockModel("ResNet-18", "torchvision", 224, (1,), partial(_classifier, "resnet18"))
RESNET50 = StockModel("ResNet-50", "torchvision", 224, (1, 32), partial(_classifier, "resnet50"))
EFFICIENTNET_B0 = StockModel("EfficientNet-B0", "torchvision", 224, (1,), partial(_classifier, "efficientnet_b0"))
YOLO26N = StockModel("YOLO26n", "ultralytics", 640, (1, 8), _yolo26n)
