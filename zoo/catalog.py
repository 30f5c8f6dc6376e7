"""The zoo's entries: each is one architecture in one form of file."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

HUB = "huggingface_hub"  # whatever needs it also needs the network, at least once

CLASSIC_CNNS = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)


class Form(NamedTuple):
    needs: tuple[str, ...]  # modules, to build it
    tolerance: float  # of the distance from the peer's result, relative to that result's norm


# Two engines round a few codes differently, and each such step of 1 spreads through the layers behind it.
_FLOAT, _HALF, _CODES = 1e-4, 2e-2, 1e-1
_ONNX, _OPENVINO = ("torch", "onnxruntime"), ("torch", "openvino")

FORMS = {
    "script": Form(_ONNX, _FLOAT),
    "dynamo": Form((*_ONNX, "onnxscript"), _FLOAT),
    "qdq": Form(_ONNX, _CODES),
    "qoperator": Form(_ONNX, _CODES),
    "ir": Form(_OPENVINO, _FLOAT),
    "nncf": Form((*_OPENVINO, "nncf"), _CODES),
    "f32": Form(_ONNX, _FLOAT),  # these three are by ultralytics' exporter
    "half": Form(_ONNX, _HALF),
    "nms": Form(_ONNX, _FLOAT),
    "hub": Form(("onnxruntime",), _FLOAT),
    "quantized": Form(("onnxruntime",), _CODES),
    "light": Form(("onnxruntime",), _FLOAT),
    "seeded": Form(("onnxruntime",), _FLOAT),
}


class Entry(NamedTuple):
    model: str
    form: str
    family: str  # the module of `zoo.models` that makes it
    needs: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.model}-{self.form}"

    @property
    def tolerance(self) -> float:
        return FORMS[self.form].tolerance

    @property
    def is_ir(self) -> bool:
        return self.form in ("ir", "nncf")

    @property
    def file_name(self) -> str:
        return "model.xml" if self.is_ir else "model.onnx"

    @property
    def has_batch_wide_scales(self) -> bool:
        return self.form == "quantized"

    @property
    def precisions(self) -> tuple[str, ...]:
        """Those in which it must stay close to f32."""
        is_transformer = self.family == "transformers" or self.model == "swinunetr"
        return ("f16", "bf16") if is_transformer and self.tolerance == _FLOAT else ()


def _entries(family: str, models: str, forms: str, *needs: str) -> Iterator[Entry]:
    for model in models.split():
        for form in forms.split():
            yield Entry(model, form, family, (*needs, *FORMS[form].needs))


_UNET_FORMS = "script dynamo qdq qoperator ir nncf"

ENTRIES = (
    *_entries("classic", " ".join(CLASSIC_CNNS), "light"),
    *_entries("classic", "densenet121 inception_v1 inception_v2 shufflenet squeezenet", "seeded"),
    *_entries("classifiers", "resnet50", "script dynamo qdq qoperator ir nncf", "torchvision"),
    *_entries("classifiers", "mobilenetv3 efficientnet convnext", "script dynamo", "torchvision"),
    *_entries("detectors", "yolo26n yolo11n", "f32 half nms dynamo ir nncf", "ultralytics"),
    *_entries("segmenters", "plainconvunet resencunet", _UNET_FORMS, "dynamic_network_architectures"),
    *_entries("segmenters", "dynunet segresnet swinunetr", _UNET_FORMS, "monai"),
    *_entries("transformers", "vit_seeded", "script dynamo", "transformers"),
    *_entries("transformers", "vit dinov2 detr bert whisper_encoder distilgpt2", "script dynamo", "transformers", HUB),
    *_entries("transformers", "minilm", "hub quantized", HUB),
)


def matching(pattern: str) -> list[Entry]:
    """By a model's name, or by a shell pattern for the entries' names."""
    return [entry for entry in ENTRIES if entry.model == pattern or fnmatchcase(entry.name, pattern)]
