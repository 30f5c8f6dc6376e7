"""The ways in which things are timed: as plain calls, on one thread's clock, and replayed as a CUDA graph."""

import resource
import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from benchmarks.workload import L2_BYTES, Call

_CALLS = 30
_REPEATS = 5
_COLD_REPEATS = 3
_LONGEST_REPEAT = 0.3  # seconds; slower calls, as on a CPU, are made fewer times

_PROMPT_ANSWER = 5e-4  # seconds; another process's time slice on the GPU is longer
_PROMPT_ANSWERS = 50
_LONGEST_WAIT = 2.0


def microseconds(call: Call, synchronize: Callable[[], None]) -> float:
    """The median of five wall-clock runs of 30 back-to-back calls and one synchronisation, after a warm-up."""
    _seconds_each(call, 2, synchronize)
    calls = max(1, min(_CALLS, int(_LONGEST_REPEAT / _seconds_each(call, 1, synchronize))))
    return 1e6 * statistics.median(_seconds_each(call, calls, synchronize) for _ in range(_REPEATS))


def least_cpu_microseconds(call: Call, is_cold: bool = False) -> float:
    """The least CPU time of five such runs, or of three cold calls. Other work on the machine hardly changes it."""
    seconds = partial(_seconds_each, call, synchronize=lambda: None, clock=_cpu_seconds)
    calls = 1 if is_cold else max(1, min(_CALLS, int(_LONGEST_REPEAT / max(seconds(1), 1e-6))))
    return 1e6 * min(seconds(calls) for _ in range(_COLD_REPEATS if is_cold else _REPEATS))


def _cpu_seconds() -> float:
    """Of this process and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _seconds_each(
    call: Call, calls: int, synchronize: Callable[[], None], clock: Callable[[], float] = time.perf_counter
) -> float:
    started = clock()
    for _ in range(calls):
        call()
    synchronize()
    return (clock() - started) / calls


class NotCapturable(Exception):
    pass


class Captured:
    """Back-to-back calls in one CUDA graph. `result` is that of the first, as a replay leaves it."""

    has_ever_failed = False  # PyTorch does not recover fully from a capture that broke off

    def __init__(self, call: Call, calls: int) -> None:
        self._call, self._calls, self._graph = call, calls, torch.cuda.CUDAGraph()
        call()
        _warm_up_without_synchronizing(call, calls - 1)
        stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(self._graph):
                self.result = call()
                for _ in range(calls - 1):
                    call()
        except Exception as error:
            Captured.has_ever_failed = True
            torch.cuda.set_stream(stream)
            raise NotCapturable(first_line(error.__context__ or error)) from error
        self._graph.replay()
        torch.cuda.synchronize()

    def microseconds(self) -> float:
        """The median of five replays. Each starts with no operand in L2, which the smallest could never outgrow."""

        def seconds() -> float:
            _empty_l2()
            return _seconds_each(self._graph.replay, 1, torch.cuda.synchronize)

        seconds()
        return 1e6 * statistics.median(seconds() for _ in range(_REPEATS)) / self._calls


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _warm_up_without_synchronizing(call: Call, calls: int) -> None:
    """Finds a call that waits for the device before it can break a capture."""
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(calls):
            call()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise NotCapturable(first_line(error)) from error
    finally:
        torch.cuda.set_sync_debug_mode("default")


@cache
def _ballast() -> Any:
    return torch.ones(L2_BYTES, dtype=torch.float32, device="cuda")


def _empty_l2() -> None:
    """By reading, since written lines would have to be stored while the clock runs."""
    _ballast().sum()
    torch.cuda.synchronize()


def wait_for_idle_gpu(longest: float = _LONGEST_WAIT) -> None:
    """A paused process's kernels run on, and show as delays of ours."""
    _empty_l2()
    few, prompt = _ballast()[:1], 0
    few.sum()
    deadline = time.perf_counter() + longest
    while prompt < _PROMPT_ANSWERS and time.perf_counter() < deadline:
        prompt = prompt + 1 if _seconds_each(few.sum, 1, torch.cuda.synchronize) < _PROMPT_ANSWER else 0
