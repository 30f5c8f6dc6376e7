"""W2 and W3: the convolutions of image and volume models. The peer is cuDNN in f16, with no bias or quantize."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import refimpl
from benchmarks.sweeps.problem import Sweep
from benchmarks.workload import Call, Contest, Machine, random_array, resident
from layouts.dtypes import ITEMSIZE, Array
from opspec import Affine, Ops, Quantize

_CORNER = 12  # the side of the pieces of input on which the reference checks a result
_IMAGE_FEATURES = 4  # at most; such an input comes in the plain format


def blocked_format(rank: int, block: int) -> str:
    return f"b_fs_{'zyx'[5 - rank :]}_fsv{block}"


def channels_last(tensor: Any) -> Any:
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)


class Conv(NamedTuple):
    model: str
    batch: int
    sides: tuple[int, ...]
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dtype: str = "f16"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.batch, self.inputs, *self.sides)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs // self.groups, *[self.kernel] * len(self.sides))

    @property
    def title(self) -> str:
        kind = "depthwise " * (self.groups > 1) + "x".join(map(str, self.weight_shape[2:]))
        return f"{self.model}, {kind}{' stride 2' * (self.stride > 1)}, {list(self.shape)} to {self.outputs}"

    @property
    def work(self) -> tuple[int, int]:
        positions = self.batch * math.prod(-(-side // self.stride) for side in self.sides)
        weights = math.prod(self.weight_shape)
        elements = math.prod(self.shape) + weights + positions * self.outputs
        return 2 * positions * weights, elements * ITEMSIZE[self.dtype]

    def contest(self, machine: Machine) -> Contest:
        values, weights = random_array(self.shape, self.dtype), random_array(self.weight_shape, self.dtype, 1)
        format = blocked_format(values.ndim, 32 // values.itemsize)
        x = values if self.inputs <= _IMAGE_FEATURES else refimpl.reorder(values, format)
        bias, options = self._bias_and_options()
        options |= {"strides": self.stride, "pads": self.kernel // 2, "groups": self.groups, "format": format}

        def call_on(ops: Ops, source: Any = x) -> Call:
            operands = [resident(ops, source), ops.prepare(weights), None if bias is None else resident(ops, bias)]
            conv: Callable[..., Any] = ops.conv
            return partial(conv, *operands, **options)

        is_right = partial(self._corners_are_right, values, lambda corner: call_on(refimpl.backend, corner)())
        peers, nbytes = self._peers(values, weights, machine), values.nbytes + weights.nbytes
        return Contest(call_on, peers, *self.work[::-1], is_right, operand_bytes=nbytes)

    def _bias_and_options(self) -> tuple[Array | None, dict[str, Any]]:
        if self.dtype == "f16":
            return None, {"accumulate": "hopper"}
        random, spread = np.random.default_rng(2), 74 * 74 * math.sqrt(math.prod(self.weight_shape[1:]))
        post = [Affine(random.uniform(0.5, 1.5, self.outputs) / spread), Quantize(1 / 40)]
        return random.integers(-9999, 9999, self.outputs, np.int32), {"post": post}

    def _peers(self, values: Array, weights: Array, machine: Machine) -> dict[str, Call]:
        dtype, scale = torch.float16 if machine.is_gpu else torch.float32, 74 if self.dtype == "i8" else 1
        x, w = (channels_last(machine.peer_tensor(each).to(dtype) / scale) for each in (values, weights))
        conv = functional.conv2d if values.ndim == 4 else functional.conv3d
        peer = partial(conv, stride=self.stride, padding=self.kernel // 2, groups=self.groups)
        return machine.peers(peer, x, w, compiled=False)

    def _corners_are_right(self, values: Any, reference: Callable[[Array], Any], result: Any) -> bool:
        """The first corner of the first image and the last of the last, but for outputs that reach past the cut."""
        whole, lost = np.asarray(result), -(-(self.kernel // 2) // self.stride)
        starts = [max(side - _CORNER, 0) // self.stride * self.stride for side in self.sides]
        first = np.asarray(reference(values[:1][..., *[slice(_CORNER)] * len(starts)]))
        last = np.asarray(reference(values[-1:][..., *(slice(start, None) for start in starts)]))
        heads = [slice(max(side - lost, 1)) for side in first.shape[2:]]
        tails = [slice(-max(side - lost, 1), None) for side in last.shape[2:]]
        pairs = (first[0][..., *heads], whole[0][..., *heads]), (last[0][..., *tails], whole[-1][..., *tails])
        return all(expected.tobytes() == actual.tobytes() for expected, actual in pairs)


# The times by which the input was halved, then the fields of Conv from `inputs` on.
_Layer = tuple[int, ...]


def _drawn(model: str, batch: int, sides: tuple[int, ...], layers: list[_Layer], random: Random) -> Conv:
    level, *rest = random.choice(layers)
    return Conv(model, batch, tuple(-(-side >> level) for side in sides), *rest)  # type: ignore[arg-type]


def _resnet(random: Random) -> Conv:
    layers: list[_Layer] = [(0, 3, 64, 7, 2)]
    for level, width in enumerate((64, 128, 256, 512), 2):
        layers += [(level, 4 * width, width, 1), (level, width, width, 3), (level, width, 4 * width, 1)]
        layers += [(level - 1, width, width, 3, 2), (level - 1, 2 * width, 4 * width, 1, 2)] * (width > 64)
    side = random.choice((224, 256, 320, 384))
    return _drawn("ResNet-50", random.choice((1, 2, 8, 16, 32, 64)), (side, side), layers, random)


def _yolo(random: Random) -> Conv:
    size, first = random.choice((("n", 16), ("s", 32), ("m", 64)))
    widths = [min(first << level, 512) for level in range(5)]
    layers: list[_Layer] = [(0, 3, first, 3, 2), (3, widths[2], widths[2], 3, 1, widths[2])]
    for level, width in enumerate(widths[1:], 2):
        layers += [(level - 1, widths[level - 2], width, 3, 2), (level, width // 2, width // 2, 3)]
        layers += [(level, width, width, 1), (level, 3 * width // 2, width, 1)]
    sides = random.choice(((320, 320), (384, 640), (640, 640), (736, 1280)))
    return _drawn(f"YOLO-{size}", random.choice((1, 2, 4, 8, 16)), sides, layers, random)


def _efficientnet(random: Random) -> Conv:
    layers: list[_Layer] = [(0, 3, 32, 3, 2), (1, 32, 32, 3, 1, 32), (1, 32, 16, 1), (5, 320, 1280, 1)]
    level, before = 1, 16
    for width, kernel, stride in (24, 3, 2), (40, 5, 2), (80, 3, 2), (112, 5, 1), (192, 5, 2), (320, 3, 1):
        wide = 6 * before
        layers += [(level, before, wide, 1), (level, wide, wide, kernel, stride, wide)]
        level, before = level + stride - 1, width
        layers.append((level, wide, width, 1))
    side = random.choice((224, 256, 300, 380))
    return _drawn("EfficientNet-B0", random.choice((1, 2, 8, 16, 32, 64)), (side, side), layers, random)


def _patch(random: Random) -> tuple[int, ...]:
    return random.choice(((64, 64, 64), (96, 96, 96), (128, 128, 128), (96, 160, 128), (48, 192, 192)))


def _nnunet(random: Random) -> Conv:
    widths = 32, 64, 128, 256, 320
    layers: list[_Layer] = [(0, random.choice((1, 4)), 32, 3), (0, 32, 4, 1)]
    for level, width in enumerate(widths[:-1]):
        layers += [(level, width, width, 3), (level, 2 * width, width, 3), (level, width, widths[level + 1], 3, 2)]
    return _drawn("nnU-Net", random.choice((1, 2)), _patch(random), [*layers, (4, 320, 320, 3)], random)


def _segresnet(random: Random) -> Conv:
    first = random.choice((16, 32))
    layers: list[_Layer] = [(0, 4, first, 3), (0, first, first, 3)]
    for level in (1, 2, 3):
        width = first << level
        layers += [(level - 1, width // 2, width, 3, 2), (level, width, width, 3), (level, width, width // 2, 1)]
    return _drawn("SegResNet", random.choice((1, 2)), _patch(random), layers, random)


def _in_int8(family: Callable[[Random], Conv], random: Random) -> Conv:
    return family(random)._replace(dtype="i8")


_FAMILIES = _resnet, _yolo, _efficientnet, _nnunet, _segresnet

F16 = Sweep("W2", "convolution, f16 hopper", _FAMILIES, 40, 1.0, 0.6)
INT8 = Sweep("W3", "convolution, INT8 with bias and quantize", [partial(_in_int8, f) for f in _FAMILIES], 40, 1.5, 0.9)
