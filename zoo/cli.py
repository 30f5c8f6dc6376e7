"""`python -m zoo [build | check]`. See docs/zoo.md."""

import argparse
import json
import math
import multiprocessing
import os
import queue
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from functools import partial
from pathlib import Path

import refimpl
from layouts import ArgumentError
from layouts.saving import check_replaceable, replacing
from layouts.text import printable
from refimpl.runtime.jit import cache_folder
from zoo.build import build
from zoo.catalog import ENTRIES, Entry, matching
from zoo.check import check
from zoo.results import Result

Work = Callable[[Entry], Result]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 if an entry failed, and 2 if none could run."""
    parser = _parser()
    options = parser.parse_args(argv)
    for pattern in options.only or ():
        if not matching(pattern):
            parser.error(f"--only {pattern!r} matches no entry; `python -m zoo list` shows them")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        if options.json:
            check_replaceable(options.json)
    except ArgumentError as error:
        parser.error(str(error))
    entries = list(dict.fromkeys(e for pattern in options.only for e in matching(pattern)) if options.only else ENTRIES)
    if options.step == "list":
        print(*(f"{entry.name:<24} {' '.join(entry.needs)}" for entry in entries), sep="\n")
        return 0

    cache, threads = options.cache.resolve(), max(1, refimpl.thread_count() // options.jobs)
    results: dict[str, Result] = {}

    def run(work: Work, chosen: Sequence[Entry]) -> None:
        for result in in_workers(work, chosen, options.jobs, threads):
            print(printable(str(result)), flush=True)
            results[result.name] = result

    if options.step != "check":
        run(partial(build, cache=cache, threads=threads, offline=options.offline, again=options.again), entries)
        entries = [entry for entry in entries if results[entry.name].status == "built"]
    if options.step != "build":
        run(partial(check, cache=cache, device=options.device), entries)
    counts = Counter(result.status for result in results.values())
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    if options.json:
        with replacing(options.json) as file:
            report = {"entries": [asdict(each, dict_factory=_finite) for each in results.values()]}
            file.write(json.dumps(report, indent=1).encode())
    return 1 if counts["failed"] else 2 if counts["not run"] == len(results) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m zoo", description="Builds real models, and checks samebits on them."
    )
    parser.add_argument("step", nargs="?", choices=("list", "build", "check"), help="default: build, then check")
    parser.add_argument("--only", nargs="+", action="extend", metavar="PATTERN", help="such as vit, or '*-nncf'")
    parser.add_argument("--device", help="check on this device too: best, gpu, cpu or a part of its name")
    parser.add_argument("--jobs", type=int, default=1, help="entries at once (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure and hash here")
    parser.add_argument(
        "--cache", type=Path, default=cache_folder() / "zoo", metavar="FOLDER", help="default: %(default)s"
    )
    parser.add_argument("--offline", action="store_true", help="build only what needs no download")
    parser.add_argument("--again", action="store_true", help="build entries that are cached too")
    return parser


def _finite(fields: list[tuple[str, object]]) -> dict[str, object]:
    """JSON has no infinity."""
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def in_workers(work: Work, entries: Sequence[Entry], jobs: int, threads: int) -> Iterator[Result]:
    """A peer may crash its process. Each worker is a pool of its own, so that only that entry fails."""
    start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), _use_threads, (threads,))
    idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
    for _ in range(jobs):
        idle.put(start())

    def run(entry: Entry) -> Result:
        worker = idle.get()
        try:
            return worker.submit(attempt, work, entry).result()
        except BrokenProcessPool:
            worker = start()
            return Result(entry.name, "failed", "its process crashed")
        finally:
            idle.put(worker)

    try:
        with ThreadPoolExecutor(jobs) as pool:
            yield from pool.map(run, entries)
    finally:
        while not idle.empty():
            idle.get().shutdown()


def _use_threads(threads: int) -> None:
    refimpl.set_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for PyTorch, which is imported later


def attempt(work: Work, entry: Entry) -> Result:
    try:
        return work(entry)
    except Exception as error:  # exporters raise errors of every kind, with pages of advice
        return Result(entry.name, "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
