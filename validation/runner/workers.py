"""Worker processes that a kernel may crash or hang. The standard pools cannot say which task did that, or end it."""

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

import gpu
import refimpl
from layouts import ArgumentError, ArgumentTypeError
from validation.runner.batch import Attempt, Failure, Job, Tally, subject_named
from validation.runner.subject import DeviceLost, Verdict

SET_UP = "(set-up)"  # the check that is blamed for a crash before the first case

_SIGKILL = 9  # the signal module has no such name on Windows
_POLL_SECONDS = 0.5
_LEAST_SET_UP_SECONDS = 120  # a new process imports its libraries and opens the device
# A BLAS's idle threads spin on the cores of other workers, and glibc hands each case's buffers back to the system.
_WORKER_DEFAULTS = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class Workers:
    """Up to `count` processes, started when needed. With none, jobs run in this process, where a debugger sees them."""

    def __init__(self, count: int, threads: int | None, timeout: float) -> None:
        self._count, self._threads, self._timeout = count, threads, timeout
        self._workers: dict[int, _Worker] = {}  # by the number of their share of the jobs
        self.stopped: set[str] = set()  # subjects that crashed or hung; more of their cases would only do so again

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Tally]]:
        """Yields a tally for each case, as soon as it is judged."""
        if not self._count:
            yield from ((job, tally) for job in jobs for tally in job.tallies(lambda _: None))
            return
        # Neighbouring jobs need the same programs. Two workers that took turns would each build them all.
        cuts = [-(-len(jobs) * number // self._count) for number in range(self._count + 1)]
        shares = [deque(jobs[start:stop]) for start, stop in itertools.pairwise(cuts)]
        while busy := self._keep_busy(shares):
            before = time.monotonic()
            ready = wait([worker.pipe for worker in busy], _POLL_SECONDS)
            # Time in which this process was suspended, as by Ctrl-Z or a closed lid, is no sign of a hang.
            passed = min(time.monotonic() - before, 2 * _POLL_SECONDS)
            for worker in busy:
                job, tally = worker.job, self._attend(worker, worker.pipe in ready, passed)
                if job is not None and tally is not None:
                    yield job, tally

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].end()

    def _keep_busy(self, shares: list[deque[Job]]) -> list["_Worker"]:
        """A worker that has finished its share helps with the longest one, from its far end."""
        for number, own in enumerate(shares):
            while any(shares) and (number not in self._workers or self._workers[number].job is None):
                job = own.popleft() if own else max(shares, key=len).pop()
                if job.subject in self.stopped:
                    continue
                if number not in self._workers:
                    self._workers[number] = _Worker(self._threads)
                self._workers[number].start(job)
        return [worker for worker in self._workers.values() if worker.job is not None]

    def _attend(self, worker: "_Worker", has_news: bool, passed: float) -> Tally | None:
        if not has_news:
            worker.silence += passed
            limit = max(self._timeout, _LEAST_SET_UP_SECONDS if worker.attempt is None else 0)
            hang = f"it hung: no result in {limit:g} s. If it is only slow, raise --timeout"
            return self._lose(worker, hang) if worker.silence > limit else None
        try:
            message, worker.silence = worker.pipe.recv(), 0
        except (EOFError, OSError):
            return self._lose(worker, f"it crashed: {worker.cause_of_death()}")
        if isinstance(message, DeviceLost):
            return self._lose(worker, f"it crashed: {message}")
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Attempt):
            worker.attempt = message
        elif message is None:
            worker.job = None
        return message if isinstance(message, Tally) else None

    def _lose(self, worker: "_Worker", fault: str) -> Tally:
        assert worker.job is not None
        self.stopped.add(worker.job.subject)
        self._workers = {number: other for number, other in self._workers.items() if other is not worker}
        worker.end()
        subject, attempt = subject_named(worker.job.subject), worker.attempt
        if attempt is None:
            failure = Failure(subject.op, SET_UP, "before the first case of a batch", fault, "")
        else:
            failure = Failure.of(subject, pickle.loads(attempt.pickled_case), attempt.variant, fault)
        return Tally.of_case([Verdict(failure.variant, fault)], [failure])


class _Worker:
    def __init__(self, threads: int | None) -> None:
        context = multiprocessing.get_context("spawn")  # a forked OpenCL process hangs
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, threads))
        with _environment(_WORKER_DEFAULTS):
            self._process.start()
        theirs.close()
        self.job: Job | None = None
        self.attempt: Attempt | None = None  # what it is doing now
        self.silence = 0.0

    def start(self, job: Job) -> None:
        self.job, self.attempt, self.silence = job, None, 0
        try:
            self.pipe.send(job)
        except OSError:
            return  # it has died while idle, which the next read reports

    def cause_of_death(self) -> str:
        self._process.join(5)
        code = self._process.exitcode or 0
        if code >= 0:
            return f"the process exited with status {code}"
        hint = ", perhaps for lack of memory" if -code == _SIGKILL else ""
        return f"the process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def end(self) -> None:
        self.pipe.close()
        if self.job is None:
            self._process.join(10)  # a clean exit lets drivers and tools such as Oclgrind finish their files
        self._process.kill()
        self._process.join()


@contextmanager
def _environment(defaults: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _serve(pipe: "Connection[Any, Any]", threads: int | None) -> None:
    """For each job it sends announcements and tallies, and then None, or the exception that cut the job short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_follow_parent, daemon=True).start()
    refimpl.set_threads(threads)
    while True:
        try:
            job = pipe.recv()
        except (EOFError, OSError):
            return
        try:
            for tally in job.tallies(pipe.send):
                pipe.send(tally)
            pipe.send(None)
        except (ArgumentError, ArgumentTypeError, gpu.DeviceError, DeviceLost) as error:
            pipe.send(error)
        except Exception:
            pipe.send(RuntimeError(f"a worker failed outside any check:\n{traceback.format_exc()}"))


def _follow_parent() -> None:
    """A worker that hangs in a kernel must not outlive a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
