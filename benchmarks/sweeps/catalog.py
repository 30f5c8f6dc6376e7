"""The sweeps, and their problems as rows of a run."""

from benchmarks.sweeps import convs, memory_bound, products
from benchmarks.sweeps.problem import Problem
from benchmarks.workload import Workload

SWEEPS = products.MATMUL, convs.F16, convs.INT8, memory_bound.MEMORY_BOUND, products.GROUPED

_ROWS_OF_A_JOB = 6


def _calls(problem: Problem) -> int:
    """Enough to last about a millisecond on an H100."""
    operations, nbytes = problem.work
    return max(4, min(100, round(1e-3 / max(operations / 7e14, nbytes / 3e12))))


def workloads(seed: int) -> list[Workload]:
    return [
        Workload(
            f"{sweep.id}-{number + 1:02}",
            problem.title,
            problem.contest,
            cpu_speedup=None,
            with_portable=False,
            calls=_calls(problem),
            group=f"{sweep.id}, part {number // _ROWS_OF_A_JOB}",
            seconds=sweep.seconds,
        )
        for sweep in SWEEPS
        for number, problem in enumerate(sweep.problems(seed))
    ]
