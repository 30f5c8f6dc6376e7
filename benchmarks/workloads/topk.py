"""TopK in f16: detector heads, vocabularies, one very long row, and a mixture-of-experts router."""

from functools import partial

import numpy as np
import torch

from benchmarks.workload import Contest, Machine, Workload, random_array, resident
from layouts.dtypes import Array

# id, rows, length, k, and the target
_SIZES = (
    ("T1", 1, 8400, 300, 2),
    ("T2", 1, 24_000, 300, 3),
    ("T2-batch", 32, 24_000, 300, 3),
    ("T3", 1, 672_000, 300, 1.8),
    ("T4", 64, 151_936, 50, 2.5),
    ("T5", 1, 16_777_216, 1024, 2.5),
    ("T6", 32_768, 128, 8, 6),
)


def _scores(shape: tuple[int, int], data: str) -> Array:
    if data == "8-bit":
        return (random_array(shape, "u8") / 256).astype(np.float16)
    return np.full(shape, 0.5, np.float16) if data == "equal" else random_array(shape, "f16")


def _topk(shape: tuple[int, int], k: int, data: str, machine: Machine) -> Contest:
    x = _scores(shape, data)
    return Contest(
        lambda ops: partial(ops.topk, resident(ops, x), k),
        machine.peers(partial(torch.topk, k=k), machine.peer_tensor(x), compiled=False),
        moved_bytes=x.nbytes,
        operand_bytes=x.nbytes,
    )


def _workloads(name: str, rows: int, length: int, k: int, speedup: float) -> list[Workload]:
    """Tied data has no target against the peer: it is to stay within twice our own time on random data."""
    title, build = f"TopK f16 [{rows},{length}], k = {k}", partial(_topk, (rows, length), k)
    row = partial(Workload, calls=64 if rows * length > 1 << 20 else 200, group="T", seconds=3)
    return [
        row(name, title, partial(build, "random"), speedup=speedup),
        row(f"{name}-equal", "the same, all equal", partial(build, "equal"), cpu_speedup=None),
        row(f"{name}-8bit", "the same, 256 distinct values", partial(build, "8-bit"), cpu_speedup=None),
    ]


WORKLOADS = [workload for size in _SIZES for workload in _workloads(*size)]
