"""Runs every portable variant in Oclgrind, which finds races, stray accesses and reads of unwritten memory.

python -m validation.proof.oclgrind [--cases N] [OP or OP/VARIANT ...]
"""

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import gpu
import refimpl
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime.choice import Choice, variants_of
from gpu.runtime.device import Device
from gpu.runtime.launch import Traits
from gpu.runtime.plan import GpuPlan
from validation.cases.case import Case, to_replay_string
from validation.checks.trial import Trial
from validation.checks.variants import all_launches
from validation.ops import op_names
from validation.proof.cases import accepted, first_cases

FOUND = 3  # the exit status for a finding; a crash has another
_LEAST_ELEMENTS = 100  # fewer would leave most work-items idle
_CANDIDATES = 30
_BROKE_DOWN = "OCLGRIND FATAL ERROR"


def under_oclgrind(module: str, arguments: Sequence[str]) -> int:
    """Runs a module with Oclgrind as its only device. Oclgrind's status says nothing, so the module reads its log."""
    if shutil.which("oclgrind") is None:
        raise SystemExit("oclgrind is not installed; on Debian, run: apt-get install oclgrind")
    with tempfile.TemporaryDirectory() as folder:
        checks = ["--data-races", "--max-errors", "1000000", "--num-threads", "1"]
        command = ["oclgrind", *checks, "--log", f"{folder}/log", sys.executable, "-m", module, *arguments]
        environment = os.environ | {"PYOPENCL_NO_CACHE": "1"}
        return subprocess.run(command, env=environment).returncode


def is_inside() -> bool:
    return "OCLGRIND_LOG" in os.environ


@cache
def _simulator(tracks_unwritten: bool) -> tuple[Device, Path]:
    """A device and its log. Oclgrind reads its settings anew for each context."""
    log = Path(os.environ["OCLGRIND_LOG"]).with_name(f"log-{tracks_unwritten}")
    os.environ.update(OCLGRIND_LOG=str(log), OCLGRIND_UNINITIALIZED=str(int(tracks_unwritten)))
    return Device(OpenclDriver(gpu.list_devices()[0])), log


def _simulated(trial: Trial, choice: Choice, tracks_unwritten: bool) -> str:
    """What Oclgrind and the comparison with the reference find. Oclgrind can crash, so it runs in a fork."""
    device, log = _simulator(tracks_unwritten)
    known = log.stat().st_size
    plan = GpuPlan(device, trial.problem, choice)
    with tempfile.TemporaryFile("w+") as fault:
        if not (child := os.fork()):
            try:
                with mock.patch.object(
                    device.driver, "require_same_process"
                ):  # unlike a driver, Oclgrind survives a fork
                    print(trial.check_plan(plan) or "", file=fault, flush=True)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            return _BROKE_DOWN
        fault.seek(0)
        return log.read_bytes()[known : known + 1200].decode(errors="replace").strip() or fault.read().strip()


def _report(case: Case, choice: Choice) -> tuple[str, bool]:
    """The finding, and whether unwritten memory was tracked. That check gives up on some valid instructions."""
    trial = Trial(case)
    report = _simulated(trial, choice, tracks_unwritten=True)
    if _BROKE_DOWN not in report:
        return report, True
    report = _simulated(trial, choice, tracks_unwritten=False)
    if _BROKE_DOWN in report:
        raise RuntimeError(f"Oclgrind cannot run {choice.variant} on {case.problem}: {report}")
    return report, False


def findings(op: str, variant: str, count: int, covered: Counter[tuple[str, str]]) -> Iterator[tuple[str, bool]]:
    """As `_report`, for `count` cases of each kernel. A variant whose kernels are `covered` already gets one case."""
    candidates = _quickest_first(op, variant, _simulator(True)[0].traits)
    if not candidates:
        raise RuntimeError(f"no case reaches {op}/{variant}")
    for number, (case, choice) in enumerate(candidates):
        kernels = {(launch.program.file, launch.kernel) for launch in all_launches(choice)}
        if number and all(covered[kernel] >= count for kernel in kernels):
            continue
        covered.update(kernels)
        report, tracked = _report(case, choice)
        yield report and f"{case.problem}\n{report}\n--replay {to_replay_string(case)}", tracked


def _quickest_first(op: str, variant: str, traits: Traits) -> list[tuple[Case, Choice]]:
    def elements(case: Case) -> int:
        return sum(layout.count for layout in (*case.problem.inputs, *case.problem.outputs))

    def cost(candidate: tuple[Case, Choice]) -> int:
        launches = all_launches(candidate[1])
        groups = [each.groups if isinstance(each.groups, int) else math.prod(each.groups) for each in launches]
        return elements(candidate[0]) + sum(n * each.group_size for n, each in zip(groups, launches, strict=True)) * 4

    cases = sorted((case for case in first_cases(op) if elements(case) >= _LEAST_ELEMENTS), key=elements)
    return sorted(
        (each for _, each in zip(range(_CANDIDATES), accepted(cases, variant, traits), strict=False)), key=cost
    )


def _check(names: Sequence[str], count: int) -> int:
    covered, status = Counter[tuple[str, str]](), 0
    for name in names:
        started, (op, variant) = time.monotonic(), name.split("/")
        reports, tracked = zip(*findings(op, variant, count, covered), strict=True)
        verdict = next((f"FAILED on {report}" for report in reports if report), "clean")
        note = "" if all(tracked) else "; unwritten memory could not be tracked"
        print(f"{name}: {verdict} ({time.monotonic() - started:.0f} s{note})", flush=True)
        status = FOUND if any(reports) else status
    return status


def main() -> int:
    parser = argparse.ArgumentParser(prog="make oclgrind", description="Runs every portable variant in Oclgrind.")
    parser.add_argument("names", nargs="*", metavar="OP[/VARIANT]", help="default: all; a PTX variant must be named")
    parser.add_argument("--cases", type=int, default=2, help="for each kernel (default: 2)")
    parser.add_argument("--jobs", type=int, default=min(refimpl.thread_count(), 8), help="processes")
    options = parser.parse_args()
    if is_inside():
        return _check(options.names, options.cases)
    variants = {op: {f"{op}/{each.name}": each for each in variants_of(op)} for op in op_names()}
    if unknown := set(options.names).difference(variants, *variants.values()):
        parser.error(f"there is no op or variant {', '.join(sorted(unknown))}")
    wanted = options.names or variants
    by_op = [
        [name for name, variant in named.items() if name in wanted or (op in wanted and variant.needs is None)]
        for op, named in variants.items()
    ]
    jobs = max(options.jobs, 1)
    shares = [[name for names in by_op[job::jobs] for name in names] for job in range(jobs)]
    with ThreadPoolExecutor(jobs) as pool:
        runs = [
            pool.submit(under_oclgrind, "validation.proof.oclgrind", [*share, f"--cases={options.cases}"])
            for share in shares
            if share
        ]
    failed = any(run.result() for run in runs)
    print("FAILED" if failed else f"{sum(map(len, shares))} variants are clean")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
