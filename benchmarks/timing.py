"""The one way in which everything is timed."""

import statistics
import time
from collections.abc import Callable

from benchmarks.workload import Call

_CALLS = 30
_REPEATS = 5
_LONGEST_REPEAT = 0.3  # seconds; slower calls, as on a CPU, are made fewer times


def microseconds(call: Call, synchronize: Callable[[], None]) -> float:
    """The median of five wall-clock runs of 30 back-to-back calls and one synchronisation, after a warm-up."""

    def seconds_each(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize()
        return (time.perf_counter() - started) / calls

    seconds_each(2)
    calls = max(1, min(_CALLS, int(_LONGEST_REPEAT / seconds_each(1))))
    return 1e6 * statistics.median(seconds_each(calls) for _ in range(_REPEATS))
