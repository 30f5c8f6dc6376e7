"""The figures of a run, as they arrive from its processes."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.workload import Workload

BANDWIDTH = "copy bandwidth"
SWEEP_PREFIX = "W"  # of ids


@dataclass
class Row:
    """Times are in microseconds."""

    id: str
    title: str
    variant: str = ""
    ours: float = 0  # in a CUDA graph, where there is one
    plain: float | None = None  # on a GPU, as plain calls on one set of operands
    portable: float | None = None  # likewise
    peers: dict[str, float] = field(default_factory=dict)
    uncaptured: dict[str, str] = field(default_factory=dict)  # why "ours" or a peer was timed without a graph
    moved_bytes: int = 0
    floor: float | None = None
    tera_ops: float | None = None
    target: str = ""
    reached: float | None = None  # the share of the target; 1 or more meets it
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass
class PeerTimes:
    times: dict[str, float]
    uncaptured: dict[str, str]


class Results:
    def __init__(
        self, hardware: str, torch_version: str, is_gpu: bool, workloads: list[Workload], seed: int | None = None
    ) -> None:
        self._heading = {"hardware": hardware, "torch": torch_version, "seed": seed}
        self._is_gpu, self._workloads = is_gpu, workloads
        self.measured: dict[str, Row] = {}
        self.peers: dict[str, PeerTimes] = {}  # by the name of a shared peer
        self.bandwidth: float | None = None
        self.missing: dict[str, str] = {}  # why a row or a shared peer has no figures

    def as_json(self) -> dict[str, Any]:
        rows = [asdict(self._completed(each)) for each in self._workloads if each.id in self.measured]
        measured = [*self.measured, *self.peers, *([BANDWIDTH] if self.bandwidth else [])]
        drawn = [row for row in rows if row["id"].startswith(SWEEP_PREFIX)]
        figures = {"rows": [row for row in rows if row not in drawn], "sweeps": drawn}
        return self._heading | figures | {"measured": measured, "missing": self.missing}

    def write(self, path: Path) -> None:
        """A run that is cut short leaves a whole file."""
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(self.as_json(), indent=1) + "\n")
        draft.replace(path)

    def _completed(self, workload: Workload) -> Row:
        row = replace(self.measured[workload.id])
        if workload.peer and (peer := self.peers.get(workload.peer.name)):
            row.peers, row.uncaptured = peer.times, row.uncaptured | peer.uncaptured
        if row.moved_bytes and self.bandwidth:
            row.floor = row.moved_bytes / self.bandwidth * 1e6
        speedup = min(row.peers.values()) / row.ours if row.peers else None
        wanted = workload.speedup if self._is_gpu else workload.cpu_speedup
        if self._is_gpu and workload.over_floor and row.floor:
            row.target = f"{workload.over_floor}x floor"
            row.reached = min(workload.over_floor * row.floor / row.ours, speedup or math.inf)
        elif self._is_gpu and workload.tera_ops and row.tera_ops:
            row.target, row.reached = f"{workload.tera_ops} TOP/s", row.tera_ops / workload.tera_ops
        elif workload.microseconds:
            row.target, row.reached = f"{workload.microseconds:,.0f} us", workload.microseconds / row.ours
        elif workload.within:
            factor, other = workload.within
            row.target = f"{factor}x {other}"
            row.reached = factor * self.measured[other].ours / row.ours if other in self.measured else None
        elif not self._is_gpu and workload.cpu_seconds:
            row.target, row.reached = f"{workload.cpu_seconds} s", workload.cpu_seconds * 1e6 / row.ours
        elif wanted:
            row.target, row.reached = f"{wanted}x peer", speedup and speedup / wanted
        return row
