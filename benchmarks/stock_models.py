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

from layouts.dtypes import NUMPY, Array

INPUT, OUTPUT = "input0", "output0"
_VOCABULARY = 30_000


class StockModel(NamedTuple):
    name: str
    package: str
    shape: tuple[int, ...]  # of one sample: an image, or a row of tokens
    batches: tuple[int, ...]
    build: Callable[[Path], Any]  # takes a folder for its scratch files

    def module(self, folder: Path) -> Any:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            return self.build(folder).eval().requires_grad_(False)

    def title(self, batch: int) -> str:
        return f"{self.name} at [{','.join(map(str, (batch, *self.shape)))}]"

    def samples(self, batch: int, floats: str = "f32") -> Array:
        """Every batch ends with the same sample."""
        values = np.random.default_rng(0).random((batch, *self.shape), np.float32)[::-1].copy()
        return (values * _VOCABULARY).astype(np.int64) if len(self.shape) == 1 else values.astype(NUMPY[floats])

    def exported(self, folder: Path, batch: int) -> Path:
        """One process exports all the batch sizes, so they have the very same weights."""
        paths = {each: folder / f"{self.name}-{each}.onnx" for each in self.batches}
        with FileLock(folder / f"{self.name}.lock"):
            if not paths[batch].exists():
                module = self.module(folder)
                for each, path in paths.items():
                    _export(module, torch.from_numpy(self.samples(each)), draft := path.with_suffix(".part"))
                    draft.replace(path)
        return paths[batch]


def _export(module: Any, example: Any, path: Path) -> None:
    """As ultralytics does it: a dry run, and the tracing exporter."""
    names = {"input_names": [INPUT], "output_names": [OUTPUT]}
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

    module = _calibrated(DetectionModel("yolo26n.yaml", verbose=False), YOLO26N.shape[-1])
    module.end2end = True
    head = module.fuse(verbose=False).model[-1]
    head.export, head.format = True, "onnx"
    for block in module.modules():
        if isinstance(block, C2f):
            block.forward = block.forward_split
    return module


class _FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Any) -> Any:
        return self.inner(x)[0]


def with_fused_attention(module: Any) -> Any:
    """In a graph, transformers 5.17 passes a mask of ones, which keeps PyTorch from its fused attention.

    An implementation under a name of its own gets no mask.
    """
    if isinstance(module, _FirstOutput):
        from transformers import AttentionInterface

        AttentionInterface.register("unmasked", AttentionInterface()["sdpa"])
        module.inner.set_attn_implementation("unmasked")
    return module


def _vit(folder: Path) -> Any:
    import transformers

    return _FirstOutput(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)))


def _bert(folder: Path) -> Any:
    import transformers

    return _FirstOutput(transformers.BertModel(transformers.BertConfig(use_cache=False), add_pooling_layer=False))


def export_minilm(inputs: dict[str, Array], path: Path) -> None:
    """BERT in the shape of all-MiniLM-L6-v2."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    module = transformers.BertModel(transformers.BertConfig(**sizes, use_cache=False), add_pooling_layer=False).eval()
    with warnings.catch_warnings(action="ignore"):
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        torch.onnx.export(module, (), path, kwargs=tensors, input_names=list(inputs), verbose=False)


RESNET18 = StockModel("ResNet-18", "torchvision", (3, 224, 224), (1,), partial(_classifier, "resnet18"))
RESNET50 = StockModel("ResNet-50", "torchvision", (3, 224, 224), (1, 32), partial(_classifier, "resnet50"))
EFFICIENTNET_B0 = StockModel(
    "EfficientNet-B0", "torchvision", (3, 224, 224), (1,), partial(_classifier, "efficientnet_b0")
)
YOLO26N = StockModel("YOLO26n", "ultralytics", (3, 640, 640), (1, 8), _yolo26n)
VIT_B16 = StockModel("ViT-B-16", "transformers", (3, 224, 224), (1, 32), _vit)
BERT_BASE = StockModel("BERT-base", "transformers", (512,), (1, 32), _bert)
