"""A YOLO26-shaped detector, and its post-processing alone."""

from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import torch

import samebits
from benchmarks.detector import detector, post_processing
from benchmarks.eager import in_eager_torch
from benchmarks.quantized import with_int8_convs
from benchmarks.workload import Call, Contest, Machine, SharedPeer, Workload, resident
from layouts.dtypes import Array
from opspec import Ops

_IMAGES = (8, 3, 640, 640)


def _uniform(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def _contest(model: onnx.ModelProto, x: Array, peers: dict[str, Call], **options: Any) -> Contest:
    notes: dict[str, Any] = {}

    @cache
    def model_on(ops: Ops) -> samebits.Model:
        # Specializing a hundred convolutions takes minutes, so these are the kernels that run any shape at once.
        loaded = samebits.load(model, ops, disable="specialize", **options)
        notes.setdefault("launches", loaded.plan(x).launches)
        return loaded

    def ours(ops: Ops) -> Call:
        return partial(model_on(ops).run, resident(ops, x))

    @cache
    def last_on_reference() -> bytes:
        return samebits.load(model, "cpu", **options).run(x[-1:])["det"].tobytes()

    def is_right(result: Any) -> bool:
        return np.asarray(result["det"])[-1].tobytes() == last_on_reference()

    return Contest(ours, peers, is_right=is_right, notes=notes, operand_bytes=x.nbytes)


def _postprocess(machine: Machine) -> Contest:
    model, x = post_processing(), _uniform(1, 84, 8400)
    tensor = machine.peer_tensor(x)
    return _contest(model, x, machine.peers(in_eager_torch(model, tensor), tensor, compiled=False))


def _detector(is_int8: bool, machine: Machine) -> Contest:
    model, x = detector(), _uniform(*_IMAGES)
    if is_int8:
        return _contest(with_int8_convs(model, [{"x": x[:1]}]), x, {})
    return _contest(model, x.astype(np.float16), {}, precision="f16", accumulate="hopper")


def _detector_peers(machine: Machine) -> dict[str, Call]:
    x = machine.peer_tensor(_uniform(*_IMAGES)).half().contiguous(memory_format=torch.channels_last)
    return machine.peers(in_eager_torch(detector(), x), x, compiled=False)


def _detector_row(name: str, title: str, is_int8: bool, speedup: float | None = None) -> Workload:
    build, peer = partial(_detector, is_int8), SharedPeer("peer of Y2", _detector_peers, 25)
    return Workload(name, title, build, speedup, cpu_speedup=None, calls=8, peer=peer, group=name, seconds=80)


WORKLOADS = [
    Workload("Y1", "detector post-processing, f32 [1,84,8400]", _postprocess, 1.5, cpu_speedup=None, calls=64),
    _detector_row("Y2-f16", "the detector at [8,3,640,640], f16 hopper", False, 1.5),
    _detector_row("Y2-i8", "the same with INT8 convolutions", True),
]
