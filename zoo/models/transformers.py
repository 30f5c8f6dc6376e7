"""Trained transformers from the Hugging Face hub at their full depth, and a ViT that needs no download."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from layouts.dtypes import Array
from zoo.catalog import Entry
from zoo.exports import export
from zoo.samples import noise, padded, photographs

# "the cat sat on the mat" and "hello world!"
_WORD_PIECES = [101, 1996, 4937, 2938, 2006, 1996, 13523, 102], [101, 7592, 2088, 999, 102]
_BYTE_PAIRS = [464, 3797, 3332, 319, 262, 2603], [15496, 995, 0]


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors in order, and gives only the wanted fields of the model's result."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def write(entry: Entry, path: Path) -> list[Array]:
    if entry.model == "minilm":
        from huggingface_hub import hf_hub_download

        file = "onnx/model_quantized.onnx" if entry.form == "quantized" else "onnx/model.onnx"
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)
        ids, mask = padded(*_WORD_PIECES)
        return [ids, mask, np.zeros_like(ids)]
    model, inputs, outputs = _model(entry.model)
    export(_Positional(model, list(inputs), outputs), list(inputs.values()), entry.form, path)
    return list(inputs.values())


def _model(name: str) -> tuple[Any, dict[str, Array], list[str]]:
    import transformers

    trained, hidden, text = (
        transformers.AutoModel.from_pretrained,
        ["last_hidden_state"],
        ("input_ids", "attention_mask"),
    )
    match name:
        case "vit_seeded":
            model = transformers.ViTModel(transformers.ViTConfig(image_size=64), add_pooling_layer=False)
            return _seeded(model), {"pixel_values": noise(2, 3, 64, 64)}, hidden
        case "vit":
            model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
            return model, {"pixel_values": photographs(224, 224)}, ["logits"]
        case "dinov2":
            return trained("facebook/dinov2-small"), {"pixel_values": photographs(112, 112)}, hidden
        case "detr":
            model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
            inputs = {"pixel_values": photographs(96, 128), "pixel_mask": np.ones((2, 96, 128), np.int64)}
            return model, inputs, ["logits", "pred_boxes"]
        case "bert":
            return trained("google-bert/bert-base-uncased"), dict(zip(text, padded(*_WORD_PIECES), strict=True)), hidden
        case "whisper_encoder":
            return trained("openai/whisper-tiny").encoder, {"input_features": _spectrograms()}, hidden
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, dict(zip(text, padded(*_BYTE_PAIRS), strict=True)), ["logits"]


def _seeded(model: Any) -> Any:
    """Its own generator, since those of PyTorch and transformers change between versions and processors."""
    for number, (name, parameter) in enumerate(model.named_parameters()):
        is_scale = parameter.ndim == 1 and name.endswith("weight")
        values = (noise(*parameter.shape, seed=number) - 0.5) / 8 + is_scale
        parameter.data.copy_(torch.from_numpy(values))
    return model


def _spectrograms() -> Array:
    """Of a rising and a falling tone in noise, through Whisper's own feature extractor."""
    from transformers import WhisperFeatureExtractor

    seconds = np.arange(30 * 16000) / 16000
    sound = np.sin(2 * np.pi * (100 + 20 * seconds) * seconds) / 4 + (noise(len(seconds)) - 0.5) / 50
    features = WhisperFeatureExtractor()([sound, sound[::-1].copy()], sampling_rate=16000, return_tensors="np")
    return np.ascontiguousarray(features["input_features"], np.float32)
