"""Shape-specialized kernels: a launch's sizes and strides are compiled in, on a background thread.

No kernel needs a second source. It marks its struct arguments with the macro SPECIALIZABLE of numeric.h, which makes
each a constant of the same bytes, and the compiler folds that through the index arithmetic. The arithmetic on data
stays as it is, and so do the bits.
"""

import atexit
import os
import textwrap
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from gpu.runtime.choice import Choice
from gpu.runtime.launch import Launch, Program, require
from gpu.runtime.plan import GpuPlan
from gpu.runtime.programs import Programs
from gpu.runtime.source import source_of
from gpu.runtime.structs import StructValue

PROGRAMS_KEPT = 256
_JOBS_KEPT = 256


class _Request(NamedTuple):
    plan: GpuPlan
    deliver: Callable[[GpuPlan], None]
    fail: Callable[[str], None]


def specialized(launch: Launch) -> Launch:
    """The launch itself if its kernel has nothing to compile in."""
    source, defines = source_of(launch.program), dict(launch.program.defines, SPECIALIZED="1")
    marked = [a for a in launch.arguments if isinstance(a, StructValue) and f"SPECIALIZABLE({a.type_name}," in source]
    if not marked:
        return launch
    for value in marked:
        name = f"WORDS_OF_{value.type_name}"
        require(name not in defines, f"{launch.kernel} has two arguments of type {value.type_name}")
        defines[name] = ", ".join(f"{word}u" for word in np.frombuffer(value, "<u4"))
    return replace(launch, program=Program.of(launch.program.file, defines))


class _KeptPrograms(LRUCache[tuple[Programs, Program], None]):
    def popitem(self) -> tuple[tuple[Programs, Program], None]:
        (owner, program), _ = item = super().popitem()
        owner.forget(program)
        return item


class Builder:
    """One thread that builds while there is work. At exit it finishes the build in hand and drops the rest."""

    def __init__(self) -> None:
        self._jobs: deque[_Request] = deque()
        self._kept = _KeptPrograms(PROGRAMS_KEPT)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._process = os.getpid()
        atexit.register(self._stop)

    def __len__(self) -> int:
        """The specialized programs that are kept."""
        return len(self._kept)

    def submit(self, plan: GpuPlan, deliver: Callable[[GpuPlan], None], fail: Callable[[str], None]) -> None:
        """Later, on any thread, `deliver` gets the specialized plan, or `fail` the reason why there is none."""
        with self._lock:
            self._jobs.append(_Request(plan, deliver, fail))
            if len(self._jobs) > _JOBS_KEPT:
                self._jobs.popleft().fail(f"more than {_JOBS_KEPT} plans were waiting to be built")
            if self._thread is None:
                self._process = os.getpid()
                thread = threading.Thread(target=self._work, name="samebits-specialize", daemon=True)
                thread.start()
                self._thread = thread  # only now, or Ctrl-C could leave one that never runs

    def wait(self) -> None:
        if (thread := self._thread) is not None:
            thread.join()

    def _stop(self) -> None:
        if os.getpid() == self._process:
            self._jobs.clear()
            self.wait()  # a driver that is unloaded in the middle of a build crashes

    def _work(self) -> None:
        while (job := self._next_job()) is not None:
            try:
                job.deliver(self._build(job.plan))
            except Exception as error:  # the shape-agnostic kernel stays in use, and the queue must go on
                job.fail(textwrap.shorten(str(error), 300) or type(error).__name__)

    def _build(self, plan: GpuPlan) -> GpuPlan:
        launches = [specialized(launch) for launch in plan.launches]
        own = [new.program for new, old in zip(launches, plan.launches, strict=True) if new is not old]
        require(own, "its kernel has no SPECIALIZABLE argument")
        try:
            choice = Choice(plan.variant, launches, dict(plan.declined), plan.tile, plan.is_tuned)
            built = GpuPlan(plan.device, plan.problem, choice)
            built.successor = plan.successor
            return built
        finally:
            for program in own:
                self._kept[plan.device.programs, program] = None

    def _next_job(self) -> _Request | None:
        with self._lock:
            try:
                return self._jobs.popleft()
            except IndexError:
                self._thread = None
                return None


builder = Builder()
