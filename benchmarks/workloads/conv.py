"""The convolutions of a 3D U-Net. On the GPU every peer is cuDNN in f16 and channels-last, with no bias or quantize."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import refimpl
from benchmarks.workload import Call, Contest, Machine, Workload, random_array, resident
from benchmarks.workloads.reorder import blocked
from layouts.dtypes import Array
from opspec import Affine, Ops, PostOp, Quantize

_BATCH = 2
_CORNER = 6  # the side of the cubes of input on which the reference checks a result
_CPU_SHRINK = 2  # of each side


class _Layer(NamedTuple):
    inputs: int
    outputs: int
    side: int
    is_deconv: bool = False

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.inputs, self.outputs, 2, 2, 2) if self.is_deconv else (self.outputs, self.inputs, 3, 3, 3)


def _contest(layer: _Layer, dtype: str, machine: Machine) -> Contest:
    side = layer.side if machine.is_gpu else layer.side // _CPU_SHRINK
    values = random_array((_BATCH, layer.inputs, side, side, side), dtype)
    weights = random_array(layer.weight_shape, dtype, 1)
    bias, post = _bias_and_post(layer, dtype)
    x = refimpl.reorder(values, blocked(32 if dtype == "i8" else 16))
    options: dict[str, Any] = {"strides": 2} if layer.is_deconv else {"pads": 1}
    options |= {
        "post": post,
        "format": blocked(32 if post else 16),
        "accumulate": "hopper" if dtype == "f16" else "fma",
    }

    def call_on(ops: Ops, source: Any = x) -> Call:
        function = ops.deconv if layer.is_deconv else ops.conv
        operands = (resident(ops, source), ops.prepare(weights), None if bias is None else resident(ops, bias))
        return partial(function, *operands, **options)

    products = values.size * weights.size // layer.inputs
    is_right = _corner_check(layer, values, lambda corner: call_on(refimpl.backend, corner)())
    peers, nbytes = _peers(layer, values, weights, machine), values.nbytes + weights.nbytes
    return Contest(call_on, peers, operations=2 * products, is_right=is_right, operand_bytes=nbytes)


def _bias_and_post(layer: _Layer, dtype: str) -> tuple[Array | None, list[PostOp]]:
    """The scales spread the sums over the codes."""
    spread = np.sqrt(layer.inputs * (1 if layer.is_deconv else 27))
    if dtype != "i8":
        return None, [Quantize(spread / 40)] if layer.is_deconv else []
    random = np.random.default_rng(2)
    scales = random.uniform(0.5, 1.5, layer.outputs) / (74 * 74 * spread)
    return random.integers(-9999, 9999, layer.outputs, np.int32), [Affine(scales), Quantize(1 / 40)]


def _peers(layer: _Layer, values: Array, weights: Array, machine: Machine) -> dict[str, Call]:
    dtype = torch.float16 if machine.is_gpu else torch.float32
    is_bytes = values.itemsize == 1  # as floats, their sums would overflow f16
    operands = (machine.peer_tensor(array).to(dtype) / (74 if is_bytes else 1) for array in (values, weights))
    x, w = (operand.contiguous(memory_format=torch.channels_last_3d) for operand in operands)
    if layer.is_deconv:
        return machine.peers(lambda x, w: functional.conv_transpose3d(x, w, stride=2), x, w, compiled=False)
    return machine.peers(lambda x, w: functional.conv3d(x, w, padding=1), x, w, compiled=False)


def _corner_check(layer: _Layer, values: Array, reference: Callable[[Array], Any]) -> Callable[[Any], bool]:
    """Compares the first and the last corner of each batch entry, but for the faces that a cut-out lacks inputs for."""
    kept = 2 * _CORNER if layer.is_deconv else _CORNER - 1

    def is_right(result: Any) -> bool:
        whole = np.asarray(result)
        for cut, part in ((slice(_CORNER), slice(kept)), (slice(-_CORNER, None), slice(-kept, None))):
            expected = np.asarray(reference(values[..., cut, cut, cut]))
            if expected[..., part, part, part].tobytes() != whole[..., part, part, part].tobytes():
                return False
        return True

    return is_right


def _rows(name: str, layer: _Layer, int8_speedup: float, f16_speedup: float, calls: int = 16) -> list[Workload]:
    kind = "deconv 2x2x2 and quantize" if layer.is_deconv else "conv 3x3x3"
    title = f"{kind}, {layer.inputs} features at {layer.side}^3"
    int8, f16 = (partial(_contest, layer, dtype) for dtype in ("i8", "f16"))
    return [
        Workload(f"{name}-i8", f"{title}, INT8", int8, speedup=int8_speedup, cpu_speedup=None, calls=calls, group="C"),
        Workload(
            f"{name}-f16", f"{title}, f16 hopper", f16, speedup=f16_speedup, cpu_speedup=None, calls=calls, group="C"
        ),
    ]


_C2 = _Layer(64, 64, 64)

WORKLOADS = [
    *_rows("C1", _Layer(32, 32, 128), 1.5, 1.0, calls=8),
    *_rows("C2", _C2, 1.4, 0.8),
    Workload(
        "C2-f32", "the same, f32 fma", partial(_contest, _C2, "f32"), tera_ops=25, cpu_speedup=None, calls=6, group="C"
    ),
    *_rows("C3-128", _Layer(128, 128, 32), 1.0, 0.7, calls=96),
    *_rows("C3-256", _Layer(256, 256, 16), 1.0, 0.7, calls=96),
    *_rows("C4", _Layer(64, 32, 64, is_deconv=True), 2.5, 2.0),
]
