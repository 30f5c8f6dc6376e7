"""Runs every variant with an unreadable page right behind each buffer. Guard bytes cannot see a stray read; this can.

python -m validation.proof.fences [OP ...]

It needs a CPU driver that works in the caller's memory, as PoCL does.
"""

import argparse
import ctypes
import mmap
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import gpu
import refimpl
from gpu.drivers.interface import whole_granules
from gpu.drivers.opencl.discovery import devices_named
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime.choice import variants_of
from gpu.runtime.device import Device
from gpu.runtime.plan import GpuPlan
from layouts import Tensor
from validation.cases.case import Case, to_replay_string
from validation.ops import op_names
from validation.proof.cases import accepted, first_cases

_FENCE = 1 << 20  # bytes


class FencedDriver(OpenclDriver):
    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self.in_use: list[Any] = []  # a kernel argument does not keep its buffer alive

    def allocate(self, nbytes: int) -> Any:
        size = whole_granules(nbytes)
        end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + _FENCE), np.uint8)
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), ctypes.c_size_t(_FENCE), 0):
            raise OSError("mprotect refused to put up a fence")
        self.in_use.append(self.in_host_memory(memory[end - size : end]))
        return self.in_use[-1]


def run_fenced(cases: Iterable[Case]) -> None:
    """Prints each run before it starts, since a stray access ends the process."""
    driver = FencedDriver(devices_named("cpu")[0])
    device = Device(driver)
    ops = gpu.on(device)
    for case in cases:
        problem, replay = case.problem, to_replay_string(case)
        given = zip(case.inputs(), problem.inputs, strict=True)
        inputs = [ops.resident(Tensor.from_array(values, x.format, x.padding)) for values, x in given]
        for variant in variants_of(problem.op.name):
            for _, choice in accepted([case], variant.name, device.traits):
                print(variant.name, replay, flush=True)
                GpuPlan(device, problem, choice).results(inputs)
                ops.synchronize()
        driver.in_use.clear()


def _stays_inside(op: str) -> bool:
    done = subprocess.run(
        [sys.executable, "-m", "validation.proof.fences", "--inside", op], stdout=subprocess.PIPE, text=True
    )
    runs = done.stdout.splitlines()
    verdict = f"FAILED with status {done.returncode}, at {''.join(runs[-1:])}" if done.returncode else "clean"
    print(f"{op}, {len(runs)} runs: {verdict}", flush=True)
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fences", description="Checks that no kernel reads past a buffer.")
    parser.add_argument("ops", nargs="*", metavar="OP", help="(default: all)")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        run_fenced(first_cases(options.inside))
        return 0
    if unknown := set(options.ops) - set(op_names()):
        parser.error(f"there is no op {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(min(refimpl.thread_count(), 8)) as pool:
        return int(not all(list(pool.map(_stays_inside, options.ops or op_names()))))


if __name__ == "__main__":
    sys.exit(main())
