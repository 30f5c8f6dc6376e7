"""Writes a PyTorch module in each form, with the tools and settings that users have."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from layouts.dtypes import Array
from zoo.samples import noise

Settings = Callable[[Any], dict[str, Any]]  # for `nncf.quantize`, from the model in floats

_CALIBRATION_SEEDS = (1, 2)


def calibrated(module: Any, shape: Sequence[int]) -> Any:
    """Gives an untrained network the norms of a trained one, so that activations neither vanish nor explode."""
    module.eval()
    batch_norms = [each for each in module.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]
    with torch.no_grad():
        for norm in module.modules():
            if (
                isinstance(norm, torch.nn.InstanceNorm3d | torch.nn.GroupNorm | torch.nn.LayerNorm)
                and norm.weight is not None
            ):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.1)
        for norm in batch_norms:
            norm.weight.uniform_(0.3, 0.6)  # mostly linear, since an untrained network is chaotic otherwise
            norm.bias.normal_(0.3, 0.2)
            norm.momentum = 1
            norm.train()
        if batch_norms:
            module(torch.rand(8, *shape[1:]))
    return module.eval()


def export(module: Any, inputs: list[Array], form: str, path: Path, nncf_settings: Settings | None = None) -> None:
    """With two samples in `inputs`, the batch is dynamic."""
    examples = tuple(map(torch.from_numpy, inputs))
    module.eval().requires_grad_(False)
    if form in ("ir", "nncf"):
        _to_ir(module, examples, form, path, nncf_settings)
    elif form == "dynamo":
        shapes = torch.export.ShapesCollection()
        for example in examples if len(examples[0]) > 1 else ():
            shapes[example] = {0: torch.export.Dim.DYNAMIC}
        dynamic = shapes.dynamic_shapes(module, examples)
        torch.onnx.export(module, examples, path, dynamo=True, verbose=False, dynamic_shapes=dynamic)
    else:
        names = [f"input{number}" for number in range(len(examples))]
        axes = {name: {0: "batch"} for name in names if len(examples[0]) > 1}
        torch.onnx.export(module, examples, path, dynamo=False, opset_version=17, input_names=names, dynamic_axes=axes)
        if form != "script":
            _quantize_onnx(path, inputs[0].shape, form)


def _quantize_onnx(path: Path, shape: Sequence[int], form: str) -> None:
    """`reduce_range`, because the peer's integer kernels saturate on AVX2 otherwise."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    samples = ({"input0": noise(*shape, seed=seed)} for seed in _CALIBRATION_SEEDS)
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    kind, codes = (QuantFormat.QDQ, QuantType.QInt8) if form == "qdq" else (QuantFormat.QOperator, QuantType.QUInt8)
    floats = path.replace(path.with_name("floats.onnx"))
    quantize_static(floats, path, reader, kind, per_channel=True, reduce_range=True, activation_type=codes)
    floats.unlink()


def _to_ir(module: Any, examples: tuple[Any, ...], form: str, path: Path, nncf_settings: Settings | None) -> None:
    import openvino

    shapes = [[-1, *example.shape[1:]] for example in examples]
    model = openvino.convert_model(module, example_input=examples, input=shapes)
    if form == "nncf":
        import nncf

        samples = [noise(*examples[0].shape, seed=seed) for seed in _CALIBRATION_SEEDS]
        settings = nncf_settings(model) if nncf_settings else {}
        model = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), **settings)
    openvino.save_model(model, path)  # which compresses weights to f16
