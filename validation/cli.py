"""The `samebits-validate` command."""

import argparse
import sys
import time
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

import gpu
import refimpl
from layouts import ArgumentError
from validation.batch import REFERENCE, Failure, judge
from validation.campaign import Campaign, Settings
from validation.case import from_replay_string, to_replay_string
from validation.graphs.campaign import GRAPHS, REPLAY_PREFIX, fuzz_graphs, replay_graph
from validation.ops import op_names
from validation.report import print_failure, print_report

_LOG_SECONDS = 30  # between progress lines where there is no terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 for a failure, and 2 if the run could not be made."""
    options = _parser().parse_args(argv)
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 120)
    try:
        backend = gpu.on(options.device)
        console.print(f"{backend.device}, seed {options.seed}", markup=False, soft_wrap=True)
        return _replay(console, backend, options) if options.replay is not None else _fuzz(console, backend, options)
    except (ArgumentError, gpu.DeviceError) as error:
        print(f"samebits-validate: {error}", file=sys.stderr)
        return 2
    except BrokenProcessPool:
        print("samebits-validate: a worker process died in a kernel, or ran out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("samebits-validate: interrupted", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits-validate", description="Checks every OpenCL variant against the reference, byte for byte."
    )
    parser.add_argument("--ops", type=_op_list, default=_names(), help=f"some of {','.join(_names())}")
    parser.add_argument("--device", help="gpu, cpu or a part of a device's name (default: the best one)")
    parser.add_argument("--seed", type=int, default=0, help="changes the cases, and some of the dtypes (default: 0)")
    parser.add_argument("--cases", type=_positive, default=200, help="the least for each variant (default: 200)")
    parser.add_argument("--duration", type=_positive, default=0, metavar="SECONDS", help="keep going this long")
    parser.add_argument("--huge", action="store_true", help="run just the cases past 2^31 elements (20 GiB of memory)")
    parser.add_argument("--jobs", type=_positive, help="worker processes (default: one per CPU, at most 8)")
    parser.add_argument("--replay", metavar="STRING", help="run the one case that a failure printed")
    return parser


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _names() -> list[str]:
    return [*op_names(), GRAPHS]


def _op_list(text: str) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not names or not set(names) <= set(_names()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ops; use some of {', '.join(_names())}")
    return names


def _fuzz(console: Console, backend: gpu.GpuBackend, options: argparse.Namespace) -> int:
    jobs = options.jobs or min(refimpl.thread_count(), 8)
    ops, with_graphs = [op for op in options.ops if op != GRAPHS], GRAPHS in options.ops and not options.huge
    graph_seconds = options.duration / len(options.ops) if with_graphs else 0
    settings = Settings(
        ops, options.device, options.seed, options.cases, options.duration - graph_seconds, options.huge, jobs
    )
    passed = not ops or _fuzz_ops(console, backend, settings)
    if with_graphs:
        passed &= fuzz_graphs(console, replace(settings, duration=graph_seconds), backend.device.traits.is_gpu)
    return 0 if passed else 1


def _fuzz_ops(console: Console, backend: gpu.GpuBackend, settings: Settings) -> bool:
    campaign = Campaign(settings, backend.device.traits)
    started = logged = time.monotonic()
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("cases", total=None)

        def show(done: int, planned: int) -> None:
            nonlocal logged
            progress.update(task, completed=done, total=planned)
            if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                console.print(f"{done} of {planned} cases")

        campaign.run(show)
    print_report(console, campaign)
    total = sum(tally.cases[REFERENCE] for tally in campaign.tallies.values())
    verdict = "no mismatch" if campaign.passed else "FAILED"
    console.print(f"\n{total} cases in {time.monotonic() - started:.0f} s: {verdict}")
    return campaign.passed


def _replay(console: Console, backend: gpu.GpuBackend, options: argparse.Namespace) -> int:
    if REPLAY_PREFIX in options.replay[:16]:
        return int(not replay_graph(console, options.replay, options.device))
    case = from_replay_string(options.replay)
    problem, verdicts = case.problem, list(judge(case, backend))
    console.print(str(problem), markup=False, soft_wrap=True)
    for variant, fault, _ in verdicts:
        if fault is None:
            console.print(f"  {variant}: ok")
        else:
            failure = Failure(problem.op.name, variant, str(problem), fault, to_replay_string(case))
            print_failure(console, failure, options.device)
    return int(any(verdict.fault for verdict in verdicts))
