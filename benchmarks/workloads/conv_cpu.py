"""Convolution on the CPU. The peer is the faster of torch's two memory formats; for INT8, its quantized operator."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import refimpl
from benchmarks.workload import Call, Contest, Machine, Workload, random_array
from layouts.dtypes import Array
from opspec import Affine, Ops, Quantize


class _Layer(NamedTuple):
    shape: tuple[int, ...]
    outputs: int
    groups: int = 1

    def operands(self, source: str, weights: str) -> tuple[Array, Array]:
        kernel = (self.outputs, self.shape[1] // self.groups, *[3] * (len(self.shape) - 2))
        return random_array(self.shape, source), random_array(kernel, weights, 1)

    def contest(self, values: Array, weights: Array, peers: dict[str, Call], *bias: Array, **options: Any) -> Contest:
        operations = 2 * values.size // self.shape[1] * weights.size
        return Contest(partial(self.call, values, weights, bias, options), peers, operations=operations)

    def call(self, values: Array, weights: Array, bias: tuple[Array, ...], options: dict[str, Any], ops: Ops) -> Call:
        x = ops.reorder(values, f"b_fs_{'zyx'[5 - values.ndim :]}_fsv{32 if values.itemsize == 1 else 16}")
        return partial(ops.conv, x, ops.prepare(weights), *bias, pads=1, groups=self.groups, **options)


def _channels_last(tensor: Any) -> Any:
    return tensor.contiguous(memory_format=torch.channels_last_3d if tensor.ndim == 5 else torch.channels_last)


def _f32(layer: _Layer, machine: Machine) -> Contest:
    values, weights = layer.operands("f32", "f32")
    conv = partial(functional.conv3d if values.ndim == 5 else functional.conv2d, padding=1, groups=layer.groups)
    x, w = machine.peer_tensor(values), machine.peer_tensor(weights)
    peers: dict[str, Call] = {
        "eager": partial(conv, x, w),
        "channels-last": partial(conv, _channels_last(x), _channels_last(w)),
    }
    return layer.contest(values, weights, peers)


def _int8(layer: _Layer, machine: Machine) -> Contest:
    values, weights = layer.operands("u8", "i8")
    scale, bias = 1 / (74 * 74 * np.sqrt(weights[0].size)), np.arange(layer.outputs, dtype=np.int32)
    count, quantized = values.ndim - 2, torch.ops.quantized
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls its quantized tensors deprecated
        x = _channels_last(torch._make_per_tensor_quantized_tensor(machine.peer_tensor(values), 1.0, 128))
        w = torch._make_per_tensor_quantized_tensor(machine.peer_tensor(weights), scale, 0)
        prepack, conv = (getattr(quantized, f"conv{count}d{suffix}") for suffix in ("_prepack", ""))
        packed = prepack(w, machine.peer_tensor(bias * scale).float(), *[[1] * count] * 3, layer.groups)
    post = [Affine(scale), Quantize(1 / 40, 128, "u8")]
    peers: dict[str, Call] = {"quantized": partial(conv, x, packed, 1 / 40, 128)}
    return layer.contest(values, weights, peers, bias, zero_point=128, post=post)


def _hopper(layer: _Layer, machine: Machine) -> Contest:
    values, weights = layer.operands("f16", "f16")
    return layer.contest(
        values, weights, {"fma": layer.call(values, weights, (), {}, refimpl.backend)}, accumulate="hopper"
    )


_LAYERS = {
    "32": ("3x3x3, 32 features at 48^3", _Layer((1, 32, 48, 48, 48), 32)),
    "128": ("3x3x3, 128 features at 16^3", _Layer((2, 128, 16, 16, 16), 128)),
    "2d": ("3x3, 64 features at 56^2", _Layer((8, 64, 56, 56), 64)),
}

WORKLOADS = [
    *(
        Workload(
            f"CPU-conv-{name}-{dtype}", f"conv {title}, {dtype}", partial(build, layer), cpu_speedup=0.6, on_gpu=False
        )
        for name, (title, layer) in _LAYERS.items()
        for dtype, build in (("f32", _f32), ("u8", _int8))
    ),
    Workload(
        "CPU-conv-hopper",
        "conv 3x3x3, f16 hopper against our own fma",
        partial(_hopper, _Layer((1, 64, 16, 16, 16), 64)),
        cpu_speedup=0.1,
        on_gpu=False,
    ),
]
