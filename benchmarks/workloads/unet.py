"""nnU-Net from ONNX, at full size."""

from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import onnx
import torch

import samebits
from benchmarks.unet import Unet
from benchmarks.workload import Call, Contest, Machine, SharedPeer, Workload, random_array, resident
from opspec import Ops

_SHAPE = (1, 4, 128, 128, 128)
_OPERATIONS = 966 * 10**9
_PATCH = (..., slice(32), slice(32), slice(64))  # small enough for the reference


@cache
def _nnunet() -> Unet:
    return Unet((32, 64, 128, 256, 320, 320), channels=4, classes=4)


@cache
def _in_onnx(dtype: str) -> onnx.ModelProto:
    return _nnunet().in_onnx(dtype)


def _image(dtype: str) -> Any:
    return random_array(_SHAPE, "f16" if dtype == "f16" else "f32")


def _load(dtype: str, ops: Ops | str, disable: tuple[str, ...] = ()) -> samebits.Model:
    return samebits.load(_in_onnx(dtype), ops, accumulate="fma" if dtype == "f32" else "hopper", disable=disable)


def _reference_on_patch(dtype: str) -> bytes:
    return _load(dtype, "cpu").run(_image(dtype)[_PATCH])["logits"].tobytes()


def _f32_peers(machine: Machine) -> dict[str, Call]:
    """Without tensor cores, cuDNN may be faster on PyTorch's usual format."""
    return {"eager, plain": _peers(machine, True, channels_last=False)["eager"]} | _peers(machine, True)


def _peers(machine: Machine, is_f32: bool = False, channels_last: bool = True) -> dict[str, Call]:
    def on_device(array: Any) -> Any:
        tensor = machine.peer_tensor(array).to(torch.float32 if is_f32 else torch.float16)
        return tensor.contiguous(memory_format=torch.channels_last_3d) if channels_last and tensor.ndim == 5 else tensor

    weights = {name: on_device(array) for name, array in _nnunet().weights.items()}
    return machine.peers(_nnunet().in_torch(weights), on_device(_image("f16")), compiled=not is_f32)


_checked_results: dict[str, bytes] = {}


@lru_cache(maxsize=2)
def _model(dtype: str, disable: tuple[str, ...], ops: Ops) -> samebits.Model:
    model = _load(dtype, ops, disable)
    model.specialize(_SHAPE)
    return model


def _nnunet_contest(dtype: str, disable: tuple[str, ...], machine: Machine) -> Contest:
    """Its activations alone drive the input out of L2."""
    image, models = _image(dtype), list[samebits.Model]()

    def ours(ops: Ops) -> Call:
        off = (*disable, "specialize") if models else disable  # spares the portable backend half of its builds
        models.append(model := _model(dtype, off, ops))
        return partial(model.run, resident(ops, image))

    def is_right(result: Any) -> bool:
        """The first model gives the reference's bits on a patch, and all kernels and passes agree on the whole."""
        whole = np.asarray(result["logits"]).tobytes()
        if dtype not in _checked_results:
            if models[-1].run(image[_PATCH])["logits"].tobytes() != _reference_on_patch(dtype):
                return False
            _checked_results[dtype] = whole
        return whole == _checked_results[dtype]

    return Contest(ours, {}, operations=_OPERATIONS, is_right=is_right)


def _from_host(machine: Machine) -> Contest:
    contest, image = _nnunet_contest("u8", (), machine), _image("u8")
    nbytes = 2 * image.nbytes  # there are as many classes as channels
    return replace(contest, from_host=lambda ops: partial(_model("u8", (), ops).run, image), host_bytes=nbytes)


def _on_gpu(name: str, title: str, dtype: str, *disable: str, speedup: float | None = None) -> Workload:
    row = Workload(name, title, partial(_nnunet_contest, dtype, disable), speedup, cpu_speedup=None, calls=4)
    if disable:
        return replace(row, with_portable=False, seconds=25)
    return replace(row, peer=SharedPeer("peer of N1", _peers, 90), group=name, seconds=90)


WORKLOADS = [
    _on_gpu("N1-i8", "nnU-Net 3D at 128^3, INT8", "u8", speedup=1.5),
    _on_gpu("N1-f16", "the same, f16 hopper", "f16", speedup=1),
    _on_gpu("N2", "N1-i8 without specialized kernels", "u8", "specialize"),
    *(
        _on_gpu(f"N2-no-{name}", f"N2 without the pass {name}", "u8", "specialize", name)
        for name in ("formats", "fusion", "concat")
    ),
    Workload(
        "E7-nnunet",
        "nnU-Net 3D at 128^3, f32 with default settings",
        partial(_nnunet_contest, "f32", ()),
        speedup=1.5,
        cpu_speedup=None,
        with_portable=False,
        calls=2,
        peer=SharedPeer("peer of E7-nnunet", _f32_peers, 30),
        group="E7-nnunet",
        seconds=60,
    ),
    Workload(
        "E8-nnunet",
        "N1-i8 from an f32 NumPy array to NumPy",
        _from_host,
        over_floor=1,
        cpu_speedup=None,
        with_portable=False,
        calls=4,
        group="N1-i8",
    ),
]
