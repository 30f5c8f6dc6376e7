"""Whole 3D U-Nets from ONNX: nnU-Net at full size on the GPU, and the small INT8 brain model on the CPU."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import refimpl
import samebits
from benchmarks.unet import Unet
from benchmarks.workload import Call, Contest, Machine, Workload, random_array, resident
from opspec import Ops

_SHAPE = (1, 4, 128, 128, 128)
_OPERATIONS = 966 * 10**9
_PATCH = (..., slice(32), slice(32), slice(64))  # small enough for the reference
_BRAIN = Path(__file__).parents[2] / "examples" / "brain_unet_int8.onnx"


@cache
def _nnunet() -> Unet:
    return Unet((32, 64, 128, 256, 320, 320), channels=4, classes=4)


@cache
def _in_onnx(dtype: str) -> onnx.ModelProto:
    return _nnunet().in_onnx(dtype)


def _image(dtype: str) -> Any:
    return random_array(_SHAPE, "f16" if dtype == "f16" else "f32")


def _reference_on_patch(dtype: str) -> bytes:
    return samebits.load(_in_onnx(dtype), "cpu", accumulate="hopper").run(_image(dtype)[_PATCH])["logits"].tobytes()


@cache
def _peers(machine: Machine) -> dict[str, Call]:
    def on_device(array: Any) -> Any:
        tensor = machine.peer_tensor(array).half()
        return tensor.contiguous(memory_format=torch.channels_last_3d) if tensor.ndim == 5 else tensor

    weights = {name: on_device(array) for name, array in _nnunet().weights.items()}
    return machine.peers(_nnunet().in_torch(weights), on_device(_image("f16")))


_checked_results: dict[str, bytes] = {}


def _nnunet_contest(dtype: str, disable: Sequence[str], machine: Machine) -> Contest:
    image, models = _image(dtype), list[samebits.Model]()

    def ours(ops: Ops) -> Call:
        off = [*disable, "specialize"] if models else disable  # spares the portable backend half of its builds
        models.append(model := samebits.load(_in_onnx(dtype), ops, accumulate="hopper", disable=off))
        model.specialize(_SHAPE)
        return partial(model.run, resident(ops, image))

    def is_right(result: Any) -> bool:
        """The first model gives the reference's bits on a patch, and all kernels and passes agree on the whole."""
        whole = result["logits"].raw().tobytes()
        if dtype not in _checked_results:
            if models[-1].run(image[_PATCH])["logits"].tobytes() != _reference_on_patch(dtype):
                return False
            _checked_results[dtype] = whole
        return whole == _checked_results[dtype]

    return Contest(ours, {} if disable else _peers(machine), operations=_OPERATIONS, is_right=is_right)


def _brain(machine: Machine) -> Contest:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    inputs, options = {"image": np.abs(random_array((1, 1, 96, 96, 96), "f32"))}, onnxruntime.SessionOptions()
    options.intra_op_num_threads = refimpl.thread_count()
    session = onnxruntime.InferenceSession(_BRAIN, options, providers=["CPUExecutionProvider"])
    return Contest(
        lambda ops: partial(samebits.load(_BRAIN, ops).run, inputs), {"onnxruntime": partial(session.run, None, inputs)}
    )


def _on_gpu(name: str, title: str, dtype: str, disable: Sequence[str] = (), speedup: float | None = None) -> Workload:
    build = partial(_nnunet_contest, dtype, disable)
    return Workload(name, title, build, speedup=speedup, cpu_speedup=None, with_portable=not disable)


WORKLOADS = [
    _on_gpu("N1-i8", "nnU-Net 3D at 128^3, INT8", "u8", speedup=1.5),
    _on_gpu("N1-f16", "the same, f16 hopper", "f16", speedup=1),
    _on_gpu("N2", "N1-i8 without specialized kernels", "u8", ["specialize"]),
    *(
        _on_gpu(f"N2-no-{name}", f"N2 without the pass {name}", "u8", ["specialize", name])
        for name in ("formats", "fusion", "concat")
    ),
    Workload("N3", "the INT8 brain model on a 96^3 patch", _brain, cpu_speedup=0.5, on_gpu=False),
]
