"""A YOLO26-shaped detector, and its post-processing alone."""

from functools import cache, partial
from typing import Any

import numpy as np
import onnx

import samebits
from benchmarks.detector import detector, post_processing
from benchmarks.eager import in_eager_torch
from benchmarks.quantized import with_int8_convs
from benchmarks.workload import Call, Contest, Machine, Workload, resident
from layouts.dtypes import Array
from opspec import Ops


def _uniform(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape, np.float32)


def _contest(model: onnx.ModelProto, x: Array, peer: Call, **options: Any) -> Contest:
    notes: dict[str, Any] = {}

    def ours(ops: Ops) -> Call:
        # Specializing a hundred convolutions takes minutes, so these are the kernels that run any shape at once.
        loaded = samebits.load(model, ops, disable="specialize", **options)
        notes.setdefault("launches", loaded.plan(x).launches)
        return partial(loaded.run, resident(ops, x))

    @cache
    def last_on_reference() -> bytes:
        return samebits.load(model, "cpu", **options).run(x[-1:])["det"].tobytes()

    def is_right(result: Any) -> bool:
        return np.asarray(result["det"])[-1].tobytes() == last_on_reference()

    return Contest(ours, {"eager": peer}, is_right=is_right, notes=notes)


def _postprocess(machine: Machine) -> Contest:
    model, x = post_processing(), _uniform(1, 84, 8400)
    return _contest(model, x, in_eager_torch(model, machine.peer_tensor(x)))


def _detector(is_int8: bool, machine: Machine) -> Contest:
    model, x = detector(), _uniform(8, 3, 640, 640)
    peer = in_eager_torch(model, machine.peer_tensor(x).half())
    if is_int8:
        return _contest(with_int8_convs(model, [{"x": x[:1]}]), x, peer)
    return _contest(model, x.astype(np.float16), peer, precision="f16", accumulate="hopper")


WORKLOADS = [
    Workload("Y1", "detector post-processing, f32 [1,84,8400]", _postprocess, speedup=1.5, cpu_speedup=None),
    Workload("Y2-f16", "the detector at [8,3,640,640], f16 hopper", partial(_detector, False), 1.5, cpu_speedup=None),
    Workload("Y2-i8", "the same with INT8 convolutions", partial(_detector, True), cpu_speedup=None),
]
