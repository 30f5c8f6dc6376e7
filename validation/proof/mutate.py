"""Plants each bug of `validation.proof.mutations`, and fails unless validation or Oclgrind catches it.

python -m validation.proof.mutate [FILE ...]

Only the variant concerned runs, on the cases of `make validate`, the short campaign's first, until the first fault.
That proves something only for kernels that pass without the bug.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import gpu
import refimpl
from gpu.arch import HOPPER, DotProduct
from gpu.runtime import source
from gpu.runtime.launch import Traits
from gpu.runtime.plan import GpuPlan
from gpu.runtime.probes import fault_of, probes_for
from validation.checks.short import KEPT_FILE, programs_of, short_programs
from validation.checks.trial import Trial
from validation.checks.variants import first_cases_by_place
from validation.proof import oclgrind
from validation.proof.cases import SEED, accepted
from validation.proof.mutations import MUTATIONS, Mutation

_HANG_SECONDS = 600
_OCLGRIND_CASES = 3
_FOUND_LATE = oclgrind.FOUND + 1
_H100 = Traits(True, 132, 48 * 1024, 1024, HOPPER, dot_product=DotProduct.NVIDIA)


class _BeyondShortCampaign(Exception):
    """Holds the line that would bring the case that showed the bug into the short campaign."""


def _faults(mutation: Mutation) -> Iterator[str | None]:
    """A kernel that does not build raises an error here, and so is never counted as caught."""
    read, original = source.kernel_file, source.kernel_file(mutation.file)
    mutated = mutation.applied(original)
    planted = mock.patch.object(source, "kernel_file", lambda name: mutated if name == mutation.file else read(name))
    if mutation.subject == "self-test":
        with planted:
            yield _refusal()
        return
    if mutation.subject == "probes":
        device = gpu.on("cpu").device
        with planted:
            yield from (fault_of(each.emulated(), device.driver, device.programs) for each in probes_for(_H100))
        return
    op, variant = mutation.subject.split("/")
    if oclgrind.is_inside():
        with planted:
            yield from (report for report, _ in oclgrind.findings(op, variant, _OCLGRIND_CASES, Counter()))
        return
    device = gpu.on("cpu").device  # opened first, so that its self-test has no part in this
    device.programs.own_division = mutation.file == "division.h"
    short, cases = short_programs(op, SEED, device.traits), first_cases_by_place(op, SEED).items()
    runs = [(place, *each) for place, case in cases for each in accepted([case], variant, device.traits)]
    for (family, number), case, choice in sorted(runs, key=lambda run: not programs_of(run[2]) <= short):
        if any(program.file == mutation.file for program in programs_of(choice)) or mutation.file.endswith(".h"):
            with planted:
                fault = Trial(case).check_plan(GpuPlan(device, case.problem, choice))
            if fault and not programs_of(choice) <= short:
                raise _BeyondShortCampaign(f"{mutation.subject} {family} {number}  # {mutation.bug}")
            yield fault


def _refusal() -> str | None:
    try:
        gpu.on("cpu")
    except gpu.DeviceError as error:
        if "does not build" in str(error):
            raise
        return str(error)
    return None


def _status(mutation: Mutation) -> int:
    try:
        return oclgrind.FOUND if any(_faults(mutation)) else 0
    except _BeyondShortCampaign as line:
        print(f"add to {KEPT_FILE.name}: {line}", flush=True)
        return _FOUND_LATE


def _verdict(number: int) -> tuple[bool, str]:
    """In a process of its own, since a mutant may write anywhere."""
    mutation, arguments = MUTATIONS[number], [f"--only={number}"]
    if mutation.needs_oclgrind:
        status, finder = oclgrind.under_oclgrind("validation.proof.mutate", arguments), "Oclgrind"
    else:
        try:
            command = [sys.executable, "-m", "validation.proof.mutate", *arguments]
            status, finder = subprocess.run(command, timeout=_HANG_SECONDS).returncode, "validation"
        except subprocess.TimeoutExpired:
            return False, f"NO VERDICT in {_HANG_SECONDS} s"
    if status == oclgrind.FOUND:
        return True, f"caught by {finder}"
    if status == _FOUND_LATE:
        return True, "caught by --cases 200, but NOT BY THE SHORT CAMPAIGN"
    return False, "SURVIVED" if status == 0 else f"NO VERDICT: exit status {status}"


def _report(number: int) -> bool:
    started, mutation = time.monotonic(), MUTATIONS[number]
    is_caught, verdict = _verdict(number)
    print(
        f"{mutation.file}, {mutation.bug} ({mutation.subject}): {verdict}, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return is_caught


def main() -> int:
    parser = argparse.ArgumentParser(prog="make mutations", description="Checks that the harness catches planted bugs.")
    parser.add_argument("files", nargs="*", metavar="FILE", help="kernel files, such as topk.h (default: all)")
    parser.add_argument("--jobs", type=int, default=min(refimpl.thread_count(), 8), help="processes")
    parser.add_argument("--only", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only is not None:
        os._exit(_status(MUTATIONS[options.only]))  # the mutant may have damaged what a clean exit would free
    if unknown := set(options.files) - {mutation.file for mutation in MUTATIONS}:
        parser.error(f"no mutation is in {', '.join(sorted(unknown))}")
    numbers = [number for number, each in enumerate(MUTATIONS) if not options.files or each.file in options.files]
    with ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        caught = sum(pool.map(_report, numbers))
    print(f"{caught} of {len(numbers)} mutations were caught")
    return int(caught < len(numbers))


if __name__ == "__main__":
    sys.exit(main())
