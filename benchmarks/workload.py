"""What a benchmark is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array
from opspec import Ops

Call = Callable[[], Any]


@dataclass(frozen=True)
class Machine:
    """Where a workload runs. On the CPU, workloads shrink to sizes that fit."""

    is_gpu: bool

    def peer_tensor(self, array: Array) -> Any:
        import torch

        is_bf16 = array.dtype == NUMPY["bf16"]
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)
        return tensor.cuda() if self.is_gpu else tensor

    def peers(self, function: Callable[..., Any], *arguments: Any, compiled: bool = True) -> dict[str, Call]:
        """PyTorch eager and, on the GPU, `torch.compile`."""
        import torch

        calls: dict[str, Call] = {"eager": lambda: function(*arguments)}
        if compiled and self.is_gpu:
            optimised = torch.compile(function, dynamic=False)
            calls["compiled"] = lambda: optimised(*arguments)
        return calls


@dataclass(frozen=True)
class Contest:
    """`ours(ops)` puts the operands on a backend, and returns the call to time."""

    ours: Callable[[Ops], Call]
    peers: Mapping[str, Call]
    moved_bytes: int = 0  # sets the floor
    operations: int = 0  # multiplications and additions
    # Whether a result has the reference's bits, where running all of `ours` on the reference would take too long.
    is_right: Callable[[Any], bool] | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    id: str
    title: str
    build: Callable[[Machine], Contest]
    speedup: float | None = None  # the GPU's target: at least this many times as fast as the peer
    over_floor: float | None = None  # or at most this many times the floor, and no slower than the peer
    tera_ops: float | None = None  # or at least this many 10^12 operations a second
    cpu_speedup: float | None = 1.0  # None: not run on the CPU
    on_gpu: bool = True
    with_portable: bool = True  # whether the portable variants are timed too


def random_array(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Array:
    """Normal floats, or bytes over their whole range. Large arrays repeat with a long prime period."""
    random, count = np.random.default_rng(seed), int(np.prod(shape))
    drawn = min(count, 16_777_259)
    if NUMPY[dtype].itemsize == 1:
        values = random.integers(0, 256, drawn, np.uint8).view(NUMPY[dtype])
    else:
        values = random.standard_normal(drawn, np.float32).astype(NUMPY[dtype])
    return np.resize(values, shape)


def resident(ops: Ops, value: Any) -> Any:
    """An array or a tensor where the backend works on it."""
    return ops.resident(ops.tensor(value))
