"""Checks and times one workload."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch

import gpu
import refimpl
from benchmarks.timing import microseconds
from benchmarks.workload import Contest, Machine, Workload
from layouts.tensor import BaseTensor


@dataclass
class Row:
    """Times are in microseconds."""

    id: str
    title: str
    variant: str = ""
    ours: float = 0
    portable: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    floor: float | None = None
    tera_ops: float | None = None
    target: str = ""
    reached: float | None = None  # the share of the target; 1 or more meets it
    notes: dict[str, Any] = field(default_factory=dict)


class WrongResult(Exception):
    """A result that differs from the reference is never timed."""


def measure(workload: Workload, machine: Machine, with_peers: bool = True) -> Row:
    contest = workload.build(machine)
    row = Row(workload.id, workload.title, notes=dict(contest.notes))
    if machine.is_gpu:
        is_right = contest.is_right or _same_as(contest.ours(refimpl.backend)())
        row.ours, row.variant = _time_on_device(contest, gpu.on("gpu"), is_right, workload.id)
        if workload.with_portable:
            row.portable, _ = _time_on_device(contest, gpu.on("gpu", portable=True), is_right, workload.id)
        row.floor = contest.moved_bytes / copy_bandwidth() * 1e6 if contest.moved_bytes else None
    else:
        row.ours, row.variant = microseconds(contest.ours(refimpl.backend), lambda: None), "reference"
    row.tera_ops = contest.operations / row.ours / 1e6 if contest.operations else None
    synchronize = torch.cuda.synchronize if machine.is_gpu else lambda: None
    with torch.inference_mode():
        row.peers = {name: microseconds(call, synchronize) for name, call in contest.peers.items() if with_peers}
    _judge(row, workload, machine)
    return row


@cache
def copy_bandwidth() -> float:
    """Bytes read and written per second: the faster of PyTorch's copy and ours, on 512 MiB."""
    ops, size = gpu.on("gpu"), 1 << 29
    source = torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda")
    target, ours = torch.empty_like(source), ops.to_device(source.cpu())
    times = (
        microseconds(lambda: target.copy_(source), torch.cuda.synchronize),
        microseconds(lambda: ops.reorder(ours), ops.synchronize),
    )
    return 2 * size / min(times) * 1e6


def _time_on_device(contest: Contest, ops: gpu.GpuBackend, is_right: Any, name: str) -> tuple[float, str]:
    call = contest.ours(ops)
    with gpu.trace() as plans:
        result = call()
    variants = "+".join(dict.fromkeys(plan.variant for plan in plans))
    if not is_right(result):
        raise WrongResult(f"{name}: {variants} differs from the reference")
    return microseconds(call, ops.synchronize), variants


def _same_as(expected: Any) -> Any:
    return lambda result: all(np.array_equal(a, b) for a, b in zip(_bytes(expected), _bytes(result), strict=True))


def _bytes(result: Any) -> list[Any]:
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result]
    return [(part.raw() if isinstance(part, BaseTensor) else part).reshape(-1).view(np.uint8) for part in parts]


def _judge(row: Row, workload: Workload, machine: Machine) -> None:
    speedup = min(row.peers.values()) / row.ours if row.peers else None
    wanted = workload.speedup if machine.is_gpu else workload.cpu_speedup
    if machine.is_gpu and workload.over_floor and row.floor:
        row.target = f"{workload.over_floor}x floor"
        row.reached = min(workload.over_floor * row.floor / row.ours, speedup or np.inf)
    elif machine.is_gpu and workload.tera_ops and row.tera_ops:
        row.target, row.reached = f"{workload.tera_ops} TOP/s", row.tera_ops / workload.tera_ops
    elif wanted:
        row.target, row.reached = f"{wanted}x peer", speedup and speedup / wanted
