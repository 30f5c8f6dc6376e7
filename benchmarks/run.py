"""Checks and times one workload. Whatever builds or compiles comes first; timing and a peer's autotuning run alone."""

import gc
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch

import gpu
import refimpl
from benchmarks.processes import Alone
from benchmarks.results import PeerTimes, Row
from benchmarks.timing import Captured, NotCapturable, least_cpu_microseconds, microseconds, wait_for_idle_gpu
from benchmarks.workload import Call, Contest, Machine, SharedPeer, Workload, in_turn
from layouts.tensor import BaseTensor

Timer = Callable[[], float]
IsRight = Callable[[Any], bool]

_HOST_BYTES_PER_MICROSECOND = 15_000
_COMPILING_PROCESSES = 4


class WrongResult(Exception):
    """A result that differs from the reference is never timed."""


def measure(workload: Workload, machine: Machine, alone: Alone) -> Row:
    contest = workload.build(machine)
    row = Row(workload.id, workload.title, moved_bytes=contest.moved_bytes if machine.is_gpu else 0)
    if machine.is_gpu:
        timers = _our_timers(contest, machine, row, machine.with_portable and workload.with_portable)
    else:
        row.variant, timers = "reference", {"ours": _cpu_timer(contest.ours(refimpl.backend), contest.is_cold)}
    peer_timers = _peer_timers(contest.peers if machine.with_peers else {}, machine, alone, row.uncaptured)
    with _undisturbed(machine, alone):
        times = {name: timer() for name, timer in timers.items()}
        row.peers = _peer_times(peer_timers)
    row.plain, row.portable = times.get("plain"), times.get("portable")
    row.ours = times.get("ours") or times["plain"]
    if contest.from_host:
        row.floor = row.ours + contest.host_bytes / _HOST_BYTES_PER_MICROSECOND
        row.notes["on_device"], row.ours = row.ours, times["host"]
        row.plain, row.uncaptured["ours"] = row.ours, "its arrays are on the host"
    row.tera_ops = contest.operations / row.ours / 1e6 if contest.operations else None
    row.notes |= contest.notes
    return row


def measure_peer(peer: SharedPeer, machine: Machine, alone: Alone) -> PeerTimes:
    from torch._inductor import config

    uncaptured: dict[str, str] = {}
    with config.patch(compile_threads=_COMPILING_PROCESSES):
        timers = _peer_timers(peer.build(machine), machine, alone, uncaptured)
    with _undisturbed(machine, alone):
        return PeerTimes(_peer_times(timers), uncaptured)


def copy_bandwidth(machine: Machine, alone: Alone) -> float:
    """Bytes read and written per second: the faster of PyTorch's copy and ours, on 512 MiB."""
    ops, size = backend(machine.device), 1 << 29
    source = torch.randint(0, 256, (size,), dtype=torch.uint8, device="cuda")
    target, ours = torch.empty_like(source), ops.to_device(source.cpu())
    timers = (
        _plain_timer(lambda: target.copy_(source), torch.cuda.synchronize),
        _plain_timer(lambda: ops.reorder(ours), ops.synchronize),
    )
    with _undisturbed(machine, alone):
        return 2 * size / min(timer() for timer in timers) * 1e6


@cache
def backend(device: str, portable: bool = False) -> gpu.GpuBackend:
    return gpu.on(device, portable=portable)


def release_gpu_memory(machine: Machine) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    ops = backend(machine.device)
    ops.synchronize()
    ops.device.driver.pool.free_held()


@contextmanager
def _undisturbed(machine: Machine, alone: Alone) -> Iterator[None]:
    if machine.is_gpu:
        wait_for_idle_gpu(0)  # loads its kernels now, since a paused process may hold the lock of the driver's cache
    with alone():
        if machine.is_gpu:
            wait_for_idle_gpu()
        yield


def _plain_timer(call: Call, synchronize: Callable[[], None]) -> Timer:
    for _ in range(2):  # a model's second run makes its own graph
        call()
    synchronize()
    return partial(microseconds, call, synchronize)


def _cpu_timer(call: Call, is_cold: bool = False) -> Timer:
    """CPU time says nothing of how well threads share work, so it serves for one thread only."""
    if is_cold:
        return partial(least_cpu_microseconds, call, is_cold)
    on_wall_clock = _plain_timer(call, lambda: None)
    return on_wall_clock if refimpl.thread_count() > 1 else partial(least_cpu_microseconds, call)


def _our_timers(contest: Contest, machine: Machine, row: Row, with_portable: bool) -> dict[str, Timer]:
    ops, timers = backend(machine.device), dict[str, Timer]()
    is_right = contest.is_right or _same_as(contest.ours(refimpl.backend)())
    row.variant = _checked_variants(call := contest.ours(ops), is_right)
    timers["plain"] = _plain_timer(call, ops.synchronize)
    if contest.from_host:
        _checked_variants(from_host := contest.from_host(ops), is_right)
        timers["host"] = _plain_timer(from_host, ops.synchronize)
    if with_portable:
        _checked_variants(portable := contest.ours(backend(machine.device, True)), is_right)
        timers["portable"] = _plain_timer(portable, ops.synchronize)
    if ops.device.driver.name != "CUDA":
        row.uncaptured["ours"] = "OpenCL has no graphs"
        return timers
    if contest.has_own_graph:
        return timers
    if contest.rotating:
        call = contest.rotating(ops)
    elif contest.operand_bytes:
        call = in_turn([call, *(contest.ours(ops) for _ in range(1, machine.copies(contest.operand_bytes)))])
    try:
        captured = Captured(call, machine.calls)
    except NotCapturable as reason:
        row.uncaptured["ours"] = str(reason)
        return timers
    if not is_right(captured.result):
        raise WrongResult("replayed as a graph, it differs from the reference")
    return timers | {"ours": captured.microseconds}


def _peer_timers(
    peers: Mapping[str, Call], machine: Machine, alone: Alone, uncaptured: dict[str, str]
) -> dict[str, Timer]:
    timers: dict[str, Timer] = {}
    with torch.inference_mode():
        for name, call in peers.items():
            if machine.is_gpu and name.startswith("eager"):
                _autotune(call, machine, alone)
            try:
                timers[name] = Captured(call, machine.calls).microseconds if machine.is_gpu else _cpu_timer(call)
            except NotCapturable as reason:
                timers[name], uncaptured[name] = _plain_timer(call, torch.cuda.synchronize), str(reason)
    return timers


def _autotune(eager: Call, machine: Machine, alone: Alone) -> None:
    """cuDNN times each of its kernels once, so beside other work it picks slow ones.

    Its picks serve the compiled peer too. They belong to a thread, so a call on another one only loads the libraries.
    """
    with ThreadPoolExecutor(1) as other:
        other.submit(torch.inference_mode()(lambda: eager())).result()
    torch.cuda.synchronize()
    with _undisturbed(machine, alone):
        eager()
        torch.cuda.synchronize()


def _peer_times(timers: Mapping[str, Timer]) -> dict[str, float]:
    with torch.inference_mode():
        return {name: timer() for name, timer in timers.items()}


def _checked_variants(call: Call, is_right: IsRight) -> str:
    with gpu.trace() as plans:
        result = call()
    variants = "+".join(dict.fromkeys(plan.variant for plan in plans))
    if not is_right(result):
        raise WrongResult(f"{variants or 'it'} differs from the reference")
    return variants


def _same_as(expected: Any) -> IsRight:
    return lambda result: all(np.array_equal(a, b) for a, b in zip(_bytes(expected), _bytes(result), strict=True))


def _bytes(result: Any) -> list[Any]:
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result]
    return [(part.raw() if isinstance(part, BaseTensor) else part).reshape(-1).view(np.uint8) for part in parts]
