"""A thread pool for `nogil` kernels.

Numba's own pools abort under concurrent callers or after a fork, and Ctrl-C can leave a lock of `concurrent.futures`
held. Each step on the queue and the locks used here is one call into C, which nothing cuts in two.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue

from layouts import ArgumentError
from layouts.arguments import integer
from layouts.forks import at_fork
from layouts.ieee import ieee_arithmetic

_LEAST_COST = 1 << 17  # below about this many element steps, waking a thread takes longer than the work
_PARTS_PER_THREAD = 4  # evens out threads that the system runs at different speeds

_chosen: int | None = None


def thread_count() -> int:
    """The number given to `set_threads`, else SAMEBITS_THREADS, else the CPUs that this process may use."""
    if _chosen is not None:
        return _chosen
    setting = os.environ.get("SAMEBITS_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(f"SAMEBITS_THREADS must be a whole number from 1, not {setting!r}")
    return int(setting)


def set_threads(count: int | None) -> None:
    """Sets how many threads an op may use; None restores the default. Results never depend on it."""
    global _chosen
    _chosen = None if count is None else integer(count, "set_threads: count", 1)


def in_parallel(task: Callable[[int, int], None], count: int, cost_each: int) -> None:
    """Calls `task(start, stop)` on parts that together cover range(count). An item takes `cost_each` element steps."""
    most_parts = min(count, count * cost_each // _LEAST_COST)
    if most_parts < 2 or (threads := thread_count()) == 1:
        task(0, count)
        return
    parts = min(most_parts, threads * _PARTS_PER_THREAD)
    waiting, errors = list(range(parts - 1, -1, -1)), list[BaseException]()
    seats = [threading.RLock() for _ in range(min(threads, parts) - 1)]

    def work() -> None:
        while True:
            try:
                part = waiting.pop()
            except IndexError:
                return
            task(count * part // parts, count * (part + 1) // parts)

    def assist(seat: "threading.RLock") -> None:
        if seat.acquire(blocking=False):
            try:
                with ieee_arithmetic():
                    work()
            except BaseException as error:
                errors.append(error)
            finally:
                seat.release()

    def dismiss() -> None:
        """Takes each helper's seat for good, once it is empty."""
        waiting.clear()
        for seat in seats:
            seat.acquire()

    try:
        for seat in seats:
            _pool().submit(partial(assist, seat), threads - 1)
        with ieee_arithmetic():
            work()
        dismiss()
    except BaseException:
        while True:  # however often Ctrl-C is pressed, no helper may go on writing
            with contextlib.suppress(KeyboardInterrupt):
                dismiss()
                break
        raise
    if errors:
        raise errors[0]


class _Pool:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._workers = 0

    def submit(self, job: Callable[[], None], most_workers: int) -> None:
        if self._workers < most_workers:
            threading.Thread(target=self._serve, name="samebits", daemon=True).start()
            self._workers += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


_pool = cache(_Pool)
at_fork(after_in_child=_pool.cache_clear)
