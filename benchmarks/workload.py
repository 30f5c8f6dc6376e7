"""What a benchmark is made of."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu import GpuBackend
from layouts.dtypes import NUMPY, Array
from opspec import Ops

Call = Callable[[], Any]

L2_BYTES = 50 << 20


@dataclass(frozen=True)
class Machine:
    """Where a workload runs. On the CPU, workloads shrink to sizes that fit."""

    is_gpu: bool
    device: str = "gpu"  # for our side
    folder: Path = Path()  # for the files that a run's processes share
    with_peers: bool = True
    with_portable: bool = True
    seed: int | None = None  # of the sweeps, which run only with one
    calls: int = 1  # in a graph of the workload in hand

    def copies(self, nbytes: int) -> int:
        """How many sets of operands of this size a graph must go round, so that no call finds its own in L2."""
        return min(self.calls, -(-3 * L2_BYTES // max(nbytes, 1))) if self.is_gpu else 1

    def peer_tensor(self, array: Array) -> Any:
        import torch

        is_bf16 = array.dtype == NUMPY["bf16"]
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)
        return tensor.cuda() if self.is_gpu else tensor

    def peers(self, function: Callable[..., Any], *arguments: Any, compiled: bool = True) -> dict[str, Call]:
        """PyTorch eager and, on the GPU, `torch.compile`. Each goes round copies of the tensors among the arguments."""
        import torch

        if not self.is_gpu:
            return {"eager": partial(function, *arguments)}
        copies = self.copies(sum(each.nbytes for each in arguments if torch.is_tensor(each)))
        sets = [arguments, *([a.clone() if torch.is_tensor(a) else a for a in arguments] for _ in range(1, copies))]
        forms = {"eager": function} | ({"compiled": torch.compile(function, dynamic=False)} if compiled else {})
        return {name: in_turn([partial(form, *each) for each in sets]) for name, form in forms.items()}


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
    has_own_graph: bool = False  # our call replays one, and reads its result on the host: it is timed as it is
    operand_bytes: int = 0  # if set, a graph goes round several calls from `ours`, each with operands of its own
    rotating: Callable[[Ops], Call] | None = (
        None  # or this makes the graph's call, whose first result is as from `ours`
    )
    from_host: Callable[[Ops], Call] | None = None  # if set, this is what is timed, and `ours` gives its floor
    host_bytes: int = 0  # that go to the device and back
    is_cold: bool = False  # each call starts afresh, so there is nothing to warm up


@dataclass(frozen=True)
class SharedPeer:
    """A peer that is slow to prepare. It gets a process of its own, once for all the rows that name it."""

    name: str
    build: Callable[[Machine], Mapping[str, Call]]
    seconds: float


@dataclass(frozen=True)
class Workload:
    id: str
    title: str
    build: Callable[[Machine], Contest]
    speedup: float | None = None  # the GPU's target: at least this many times as fast as the peer
    over_floor: float | None = None  # or at most this many times the floor, and no slower than the peer
    tera_ops: float | None = None  # or at least this many 10^12 operations a second
    microseconds: float | None = None  # or at most this long
    within: tuple[float, str] | None = None  # or at most this many times as long as another row
    cpu_speedup: float | None = 1.0  # None: not run on the CPU
    cpu_seconds: float | None = None  # the CPU's target in place of a speed-up: at most this long
    on_gpu: bool = True
    pose: str = ""  # that the GPU takes for it
    with_portable: bool = True  # whether the portable variants are timed too
    calls: int = 16  # in a graph, on both sides: enough to last a millisecond or more. Each of ours keeps its result
    peer: SharedPeer | None = None  # in place of the contest's peers
    needs: str = ""  # a package without which it is skipped
    group: str = ""  # a group's rows follow each other in one process; by default, it is the id up to its first "-"
    seconds: float = 8  # roughly how long it takes to prepare with empty caches
    prebuild: Callable[[Machine, GpuBackend, int, int], None] | None = None  # builds share i of n of its kernels
    prebuilders: int = 0


def in_turn(calls: Sequence[Call]) -> Call:
    """Goes round the calls. Each result lives for a round, so that the results' memory goes round too."""
    turns, results = itertools.cycle(calls), deque[Any](maxlen=len(calls) - 1)

    def call() -> Any:
        results.append(result := next(turns)())
        return result

    return call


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
