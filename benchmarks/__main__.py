"""`python -m benchmarks [ID ...]`: runs the workloads whose ids start with any ID, and prints a table."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import platform
import sys
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

import gpu
import refimpl
import samebits
from benchmarks import workloads
from benchmarks.run import Row, WrongResult, measure
from benchmarks.workload import Machine, Workload


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="such as R, M1 or T2 (default: all)")
    parser.add_argument("--cpu", action="store_true", help="time the CPU fallback even where there is a GPU")
    parser.add_argument("--no-peers", action="store_true", help="time our side only")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    options = parser.parse_args()

    machine = Machine(is_gpu=not options.cpu and samebits.backend().name == "gpu")
    if machine.is_gpu and not torch.cuda.is_available():
        parser.error("the peers need a CUDA build of PyTorch; install one, or pass --cpu")
    chosen = [each for each in _workloads(machine) if each.id.startswith(tuple(options.ids) or "")]
    if not chosen:
        parser.error(f"no workload matches; there are {', '.join(each.id for each in _workloads(machine))}")
    torch.set_num_threads(refimpl.thread_count())
    torch.backends.cudnn.benchmark = True
    hardware = (
        gpu.backend.device.name if machine.is_gpu else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    )

    rows, status = [], 0
    for workload in chosen:
        try:
            rows.append(measure(workload, machine, not options.no_peers))
            print(f"{workload.id}: {rows[-1].ours:.1f} us", file=sys.stderr)
        except WrongResult as error:
            print(error, file=sys.stderr)
            status = 1
        if options.json:
            figures = {"hardware": hardware, "torch": torch.__version__, "rows": [dataclasses.asdict(r) for r in rows]}
            options.json.write_text(json.dumps(figures, indent=1) + "\n")
    Console(width=170).print(_table(f"{hardware}, torch {torch.__version__}; times in us", rows))
    return status


def _workloads(machine: Machine) -> list[Workload]:
    modules = (
        importlib.import_module(m.name) for m in pkgutil.iter_modules(workloads.__path__, "benchmarks.workloads.")
    )
    found = [workload for module in modules for workload in module.WORKLOADS]
    return [each for each in found if (each.on_gpu if machine.is_gpu else each.cpu_speedup is not None)]


def _table(title: str, rows: list[Row]) -> Table:
    columns = "id", "workload", "variant", "ours", "portable", "peer", "floor", "Top/s", "speedup", "target", "reached"
    table = Table(*columns, title=title, box=None)
    for row in rows:
        peer = min(row.peers.values(), default=None)
        figures = [f"{x:,.1f}" if x else "" for x in (row.ours, row.portable, peer, row.floor, row.tera_ops)]
        speedup, reached = f"{peer / row.ours:.2f}x" if peer else "", f"{row.reached:.0%}" if row.reached else ""
        table.add_row(row.id, row.title, row.variant, *figures, speedup, row.target, reached)
    return table


if __name__ == "__main__":
    raise SystemExit(main())
