"""A thread pool for `nogil` kernels. Numba's own pools abort under concurrent callers or after a fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from layouts import ArgumentError
from layouts.arguments import integer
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
    threads = thread_count()
    parts = min(count, threads * _PARTS_PER_THREAD, count * cost_each // _LEAST_COST)
    if threads == 1 or parts < 2:
        task(0, count)
        return
    waiting = list(range(parts - 1, -1, -1))

    def work() -> None:
        with ieee_arithmetic():
            while True:
                try:
                    part = waiting.pop()
                except IndexError:
                    return
                task(count * part // parts, count * (part + 1) // parts)

    helpers = [_pool(threads - 1).submit(work) for _ in range(min(threads, parts) - 1)]
    try:
        work()
    finally:
        # Even after Ctrl-C, no helper may outlive the buffers that it writes.
        waiting.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="samebits")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
