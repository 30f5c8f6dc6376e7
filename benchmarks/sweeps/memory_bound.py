"""W4: ops whose time is that of moving their f16 operands. The peer is the faster of eager and `torch.compile`."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import refimpl
from benchmarks.sweeps.convs import blocked_format, channels_last
from benchmarks.sweeps.problem import Sweep
from benchmarks.workload import Contest, Machine, random_array, resident
from opspec import Affine

Shape = tuple[int, ...]

_BLOCK = 16


class Pass(NamedTuple):
    """`ours` takes a backend and then the operands, which all have this shape."""

    name: str
    shape: Shape
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    operands: int = 1
    is_between_convs: bool = False  # then each side gets the format that its convolutions like
    peer_vectors: tuple[Any, ...] = ()  # that the peer takes after the operands

    @property
    def title(self) -> str:
        return f"{self.name}, {list(self.shape)}"

    @property
    def work(self) -> tuple[int, int]:
        return 0, 2 * math.prod(self.shape) * (self.operands + 1)

    def contest(self, machine: Machine) -> Contest:
        arrays: list[Any] = [random_array(self.shape, "f16", seed) for seed in range(self.operands)]
        tensors, nbytes = [machine.peer_tensor(each) for each in (*arrays, *self.peer_vectors)], arrays[0].nbytes
        if self.is_between_convs:
            arrays = [refimpl.reorder(each, blocked_format(each.ndim, _BLOCK)) for each in arrays]
            tensors = list(map(channels_last, tensors))
        if machine.is_gpu:
            torch.compiler.reset()  # after a few shapes of one function, it would quietly run eager
        return Contest(
            lambda ops: partial(self.ours, ops, *(resident(ops, each) for each in arrays)),
            machine.peers(self.peer, *tensors),
            operand_bytes=self.operands * nbytes,
        )


def _tokens(random: Random) -> tuple[int, int]:
    return random.choice((1, 2, 8, 16, 32)), random.choice((128, 197, 257, 384, 512))


def _image(random: Random) -> Shape:
    level, side = random.randrange(4), random.choice((224, 320, 640))
    return random.choice((1, 4, 8, 32)), 64 << level, side >> level + 2, side >> level + 2


def _volume(random: Random) -> Shape:
    level, patch = random.randrange(5), random.choice(((96, 96, 96), (128, 128, 128), (80, 112, 96)))
    return random.choice((1, 2)), min(32 << level, 320), *(side >> level for side in patch)


def _activation(random: Random) -> Shape:
    return random.choice((_image, _volume))(random)


def _norm(random: Random) -> Pass:
    if random.random() < 0.5:
        shape = _volume(random)
        return Pass("instance norm", shape, lambda ops, x: ops.mvn(x, (2, 3, 4)), lambda x: functional.instance_norm(x))
    shape = math.prod(_tokens(random)), random.choice((384, 768, 1024, 1280, 4096, 5120))
    vectors = tuple(random_array(shape[1:], "f16", seed) for seed in (1, 2))
    post = [Affine(*vectors)]

    def peer(x: Any, gamma: Any, beta: Any) -> Any:
        return functional.layer_norm(x, x.shape[1:], gamma, beta)

    return Pass("layer norm", shape, lambda ops, x: ops.mvn(x, 1, post=post), peer, peer_vectors=vectors)


def _softmax(random: Random) -> Pass:
    batch, tokens = _tokens(random)
    scores, logits = (batch, random.choice((6, 12, 16)), tokens, tokens), (batch, random.choice((1000, 32000, 151936)))
    shape = random.choice((scores, scores, logits))
    return Pass("softmax", shape, lambda ops, x: ops.softmax(x), lambda x: x.softmax(-1))


def _transpose(random: Random) -> Pass:
    (batch, tokens), heads = _tokens(random), random.choice((6, 12, 16))
    choices = [
        ((batch, tokens, heads, 64), (0, 2, 1, 3)),
        ((batch, heads, tokens, random.choice((64, tokens))), (0, 1, 3, 2)),
        (_image(random), (0, 2, 3, 1)),
    ]
    shape, axes = random.choice(choices)
    name = f"transpose to {list(axes)}"
    return Pass(name, shape, lambda ops, x: ops.transpose(x, axes), lambda x: x.permute(axes).contiguous())


def _reorder(random: Random) -> Pass:
    def peer(x: Any) -> Any:
        return x.view(len(x), x.shape[1] // _BLOCK, _BLOCK, -1).transpose(2, 3).contiguous()

    shape = _activation(random)
    return Pass("reorder to fsv16", shape, lambda ops, x: ops.reorder(x, blocked_format(len(shape), _BLOCK)), peer)


def _pool(random: Random) -> Pass:
    kind, kernel, stride, pad = random.choice((("max", 3, 2, 1), ("max", 5, 1, 2), ("max", 2, 2, 0), ("avg", 2, 2, 0)))
    shape = _activation(random) if kernel == 2 else _image(random)
    peer = getattr(functional, f"{kind}_pool{len(shape) - 2}d")
    return Pass(
        f"{kind} pool of {kernel}, stride {stride}",
        shape,
        lambda ops, x: getattr(ops, f"{kind}_pool")(x, kernel, strides=stride, pads=pad),
        lambda x: peer(x, kernel, stride, pad),
        is_between_convs=True,
    )


def _resample(random: Random) -> Pass:
    """To the size of an activation."""
    batch, features, *sides = _activation(random)
    linear = "bilinear" if len(sides) == 2 else "trilinear"
    mode, peer_mode = random.choice((("nearest", "nearest"), ("linear_onnx", linear)))
    return Pass(
        f"{peer_mode} x2",
        (batch, features, *(side // 2 for side in sides)),
        lambda ops, x: ops.resample(x, scales=(2,) * len(sides), mode=mode),
        lambda x: functional.interpolate(x, scale_factor=2, mode=peer_mode),
        is_between_convs=True,
    )


def _elementwise(random: Random) -> Pass:
    hidden = math.prod(_tokens(random)), random.choice((1536, 3072, 4096, 8192))
    choices: list[tuple[str, Shape, Callable[..., Any]]] = [
        ("max(x0 + x1, 0)", _activation(random), lambda x, y: (x + y).relu()),
        ("x0 * sigmoid(x0) * x1", hidden, lambda x, y: functional.silu(x) * y),
        ("gelu(x0)", hidden, lambda x: functional.gelu(x)),
    ]
    expression, shape, peer = random.choice(choices)
    return Pass(expression, shape, lambda ops, *x: ops.elementwise(expression, *x), peer, 1 + ("x1" in expression))


_FAMILIES = _norm, _softmax, _transpose, _reorder, _pool, _resample, _elementwise

MEMORY_BOUND = Sweep("W4", "memory-bound ops, f16", _FAMILIES, 42, 1.2, 0.85, 12)
