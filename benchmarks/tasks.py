"""Divides a run into tasks, and those into jobs for its processes."""

import importlib
import pkgutil
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import torch

import refimpl
from benchmarks import run, workloads
from benchmarks.processes import Alone
from benchmarks.results import BANDWIDTH
from benchmarks.sweeps import catalog
from benchmarks.timing import Captured
from benchmarks.workload import Machine, Workload

_PREPARING_THREADS = 4  # PyTorch's threads spin, and on a GPU they only serve exports


@cache
def all_workloads(seed: int | None = None) -> dict[tuple[str, bool], Workload]:
    """By id, and whether it is for a GPU."""
    names = (module.name for module in pkgutil.iter_modules(workloads.__path__, "benchmarks.workloads."))
    found = [workload for name in names for workload in importlib.import_module(name).WORKLOADS]
    found += [] if seed is None else catalog.workloads(seed)
    on_cpu = {(each.id, False): each for each in found if each.cpu_speedup is not None}
    return {(each.id, True): each for each in found if each.on_gpu} | on_cpu


@dataclass(frozen=True)
class Task:
    kind: Literal["row", "peer", "kernels", "bandwidth"]
    name: str
    machine: Machine
    workload_id: str = ""
    share: int = 0  # of the kernels

    @property
    def environment(self) -> dict[str, str]:
        pose = self.kind == "row" and self._workload.pose
        return {"SAMEBITS_POSE": pose} if pose else {}

    @property
    def _workload(self) -> Workload:
        return all_workloads(self.machine.seed)[self.workload_id, self.machine.is_gpu]

    def run(self, alone: Alone) -> Any:
        threads = refimpl.thread_count()
        torch.set_num_threads(min(threads, _PREPARING_THREADS) if self.machine.is_gpu else threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # a peer in f32 computes in f32
        if self.kind == "bandwidth":
            return run.copy_bandwidth(self.machine, alone)
        workload = self._workload
        machine = replace(self.machine, calls=workload.calls)
        if self.kind == "row":
            return run.measure(workload, machine, alone)
        if self.kind == "peer":
            assert workload.peer
            return run.measure_peer(workload.peer, machine, alone)
        assert workload.prebuild
        return workload.prebuild(machine, run.backend(machine.device), self.share, workload.prebuilders)

    def tidy_up(self) -> bool:
        if self.machine.is_gpu and not Captured.has_ever_failed:
            run.release_gpu_memory(self.machine)
        return not Captured.has_ever_failed


def jobs_for(chosen: list[Workload], machine: Machine, processes: int) -> list[list[Task]]:
    """The longest first."""
    jobs: dict[str, list[Task]] = defaultdict(list)
    seconds: dict[str, float] = defaultdict(float)

    def add(job: str, task: Task, cost: float) -> None:
        jobs[job].append(task)
        seconds[job] += cost

    for each in chosen:
        add(each.group or each.id.partition("-")[0], Task("row", each.id, machine, each.id), each.seconds)
        if each.peer and machine.with_peers and each.peer.name not in jobs:
            add(each.peer.name, Task("peer", each.peer.name, machine, each.id), each.peer.seconds)
        for share in range(each.prebuilders if processes > each.prebuilders else 0):
            name = f"kernels of {each.id}, share {share + 1}"
            add(name, Task("kernels", name, machine, each.id, share), each.seconds / 2)
    ordered = [jobs[name] for name in sorted(jobs, key=lambda name: -seconds[name])]
    return [[Task("bandwidth", BANDWIDTH, machine)], *ordered] if machine.is_gpu else ordered
