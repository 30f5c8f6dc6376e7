"""Plants each bug of `validation.proof.mutations`, and fails unless validation or Oclgrind catches it.

python -m validation.proof.mutate [FILE ...]

Only the variant concerned runs, on cases that `make validate` starts with, until the first fault. That proves
something only for kernels that pass without the bug.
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
from validation.checks.trial import Trial
from validation.proof import oclgrind
from validation.proof.cases import accepted, all_launches, first_cases
from validation.proof.mutations import MUTATIONS, Mutation

_HANG_SECONDS = 600
_OCLGRIND_CASES = 3
_H100 = Traits(True, 132, 48 * 1024, 1024, HOPPER, dot_product=DotProduct.NVIDIA)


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
    for case, choice in accepted(first_cases(op), variant, device.traits):
        if any(launch.program.file == mutation.file for launch in all_launches(choice)) or mutation.file.endswith(".h"):
            with planted:
                yield Trial(case).check_plan(GpuPlan(device, case.problem, choice))


def _refusal() -> str | None:
    try:
        gpu.on("cpu")
    except gpu.DeviceError as error:
        if "does not build" in str(error):
            raise
        return str(error)
    return None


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
        is_caught = any(_faults(MUTATIONS[options.only]))
        os._exit(oclgrind.FOUND if is_caught else 0)  # the mutant may have damaged what a clean exit would free
    if unknown := set(options.files) - {mutation.file for mutation in MUTATIONS}:
        parser.error(f"no mutation is in {', '.join(sorted(unknown))}")
    numbers = [number for number, each in enumerate(MUTATIONS) if not options.files or each.file in options.files]
    with ThreadPoolExecutor(max(options.jobs, 1)) as pool:
        caught = sum(pool.map(_report, numbers))
    print(f"{caught} of {len(numbers)} mutations were caught")
    return int(caught < len(numbers))


if __name__ == "__main__":
    sys.exit(main())
