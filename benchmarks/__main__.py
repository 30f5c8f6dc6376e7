"""`python -m benchmarks [ID ...]`: runs the workloads whose ids start with any ID, and prints a table."""

import argparse
import os
import platform
import signal
import sys
import time
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text

import gpu
import refimpl
import samebits
from benchmarks.processes import Outcome, Processes
from benchmarks.results import SWEEP_PREFIX, Results
from benchmarks.sweeps.report import summaries
from benchmarks.table import cells
from benchmarks.tasks import all_workloads, jobs_for
from benchmarks.workload import Machine

_UNFINISHED = "the run ended first"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help="such as R, M1 or T2 (default: all)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--cpu", action="store_true", help="time the CPU fallback even where there is a GPU")
    where.add_argument("--device", help="the GPU for our side, such as opencl:gpu (default: the best)")
    parser.add_argument("--seed", type=int, metavar="N", help="also run the sweeps W1 to W5, drawn by this seed")
    parser.add_argument("--no-peers", action="store_true", help="time our side only")
    parser.add_argument("--no-portable", action="store_true", help="leave out the portable kernels, which are slow")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="prepare rows in N processes (default: 1)")
    parser.add_argument("--timeout", type=float, default=900, metavar="SECONDS", help="for each row (default: 900)")
    parser.add_argument("--files", type=Path, metavar="FOLDER", help="keep the models' exports here, and reuse them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too, as they arrive")
    return parser


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.jobs < 1 or not options.timeout > 0:
        parser.error("--jobs and --timeout must be positive")
    is_gpu = not options.cpu and (bool(options.device) or samebits.backend().name == "gpu")
    if options.seed is None and any(each.startswith(SWEEP_PREFIX) for each in options.ids):
        parser.error("the sweeps need a seed, as in --seed 1")
    if options.seed is not None and not is_gpu:
        parser.error("the sweeps, which --seed asks for, need a GPU")
    if is_gpu and not torch.cuda.is_available():
        parser.error("the peers need a CUDA build of PyTorch; install one, or pass --cpu")
    offered = [each for (_, on_gpu), each in all_workloads(options.seed).items() if on_gpu == is_gpu]
    chosen = [each for each in offered if each.id.startswith(tuple(options.ids) or "")]
    if not chosen:
        parser.error(f"no workload matches; there are {', '.join(each.id for each in offered)}")
    device = options.device or "gpu"
    results = Results(_hardware(is_gpu, device), torch.__version__, is_gpu, chosen, options.seed)
    skipped = {each.id: f"it needs {each.needs}" for each in chosen if each.needs and not find_spec(each.needs)}
    results.missing |= skipped
    for name, reason in skipped.items():
        print(f"{name}: skipped, as {reason}, which is not installed", file=sys.stderr)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.jobs > 1:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # or each process starts a compiler for each core
    with TemporaryDirectory() as folder, closing(Processes(options.jobs, options.timeout)) as processes:
        (files := options.files or Path(folder)).mkdir(parents=True, exist_ok=True)
        machine = Machine(is_gpu, device, files, not options.no_peers, not options.no_portable, options.seed)
        jobs = jobs_for([each for each in chosen if each.id not in skipped], machine, options.jobs)
        results.missing |= {task.name: _UNFINISHED for job in jobs for task in job if task.kind != "kernels"}
        started = time.monotonic()
        with suppress(KeyboardInterrupt):
            for outcome in processes.run(jobs):
                summary = _record(outcome, results)
                print(f"{time.monotonic() - started:4.0f} s  {outcome.task.name}: {summary}", file=sys.stderr)
                if options.json:
                    results.write(options.json)
    _show(results)
    return int(results.missing != skipped)


def _hardware(is_gpu: bool, name: str) -> str:
    if not is_gpu:
        threads = refimpl.thread_count()
        return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
    device = gpu.on(name).device
    return device.title if device.driver.name == "CUDA" else f"{device.title} through {device.driver.name}"


def _record(outcome: Outcome, results: Results) -> str:
    task, result, failure = outcome
    if task.kind == "kernels":  # the row builds whatever is left
        return failure or "built"
    if failure:
        results.missing[task.name] = failure
        return f"FAILED: {failure}"
    del results.missing[task.name]
    if task.kind == "bandwidth":
        results.bandwidth = result
        return f"{result / 1e12:.2f} TB/s"
    if task.kind == "peer":
        results.peers[task.name] = result
        return f"{min(result.times.values()):.1f} us"
    results.measured[task.name] = result
    return f"{result.ours:.1f} us"


def _show(results: Results) -> None:
    run = results.as_json()
    left_out = ("Workload", "Variant"), ("Variant",), ()
    for lines, hidden in zip((cells(run["rows"]), cells(run["sweeps"]), summaries(run)), left_out, strict=True):
        if not lines:
            continue
        columns = [name for name in lines[0] if name not in hidden]
        table = Table(*columns, title=f"{run['hardware']}, torch {run['torch']}; times in us", box=None)
        for line in lines:
            table.add_row(*(Text(line[name]) for name in columns))
        Console(width=170).print(table)
    for name, reason in run["missing"].items():
        print(f"not measured: {name}: {reason}")


if __name__ == "__main__":
    raise SystemExit(main())
