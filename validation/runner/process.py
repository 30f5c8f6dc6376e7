"""A process that a kernel may crash or hang. The standard pools cannot say which task did that, or end it."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import gpu
import refimpl
from layouts import ArgumentError, ArgumentTypeError
from validation.runner.batch import Announce, Attempt, Crash
from validation.runner.subject import DeviceLost

T = TypeVar("T")
Task = Callable[[Announce], Iterable[T]]  # it is pickled

_SIGKILL = 9  # the signal module has no such name on Windows
_SENT_FROM_OUTSIDE = (1, _SIGKILL, signal.SIGTERM)  # 1 is SIGHUP
_POLL_SECONDS = 0.5
_LEAST_SET_UP_SECONDS = 120  # a new process imports its libraries and opens the device
# A BLAS's idle threads spin on the cores of other workers, and glibc hands each case's buffers back to the system.
_DEFAULTS = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_STARTING = threading.Lock()


class Process:
    """Runs one task at a time. After a `Crash` it has ended."""

    def __init__(self, threads: int | None, timeout: float) -> None:
        context = multiprocessing.get_context("spawn")  # a forked OpenCL process hangs
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, threads), daemon=True)
        with _STARTING, _environment(_DEFAULTS):
            self._process.start()
        theirs.close()
        self.is_busy = False
        self._attempt: Attempt | None = None  # what it is doing now
        self._silence, self._timeout = 0.0, timeout

    @property
    def has_ended(self) -> bool:
        return self._pipe.closed

    def start(self, task: Task[Any]) -> None:
        self.is_busy, self._attempt, self._silence = True, None, 0
        try:
            self._pipe.send(task)
        except OSError:
            return  # it has died while idle, which the next read reports

    def results(self, task: Task[T]) -> Iterator[T | Crash]:
        self.start(task)
        while self.is_busy:
            yield from (result for _, result in news_of([self]))

    def cause_of_death(self) -> str:
        self._process.join(5)
        code = self._process.exitcode or 0
        if code >= 0:
            return f"the process exited with status {code}"
        hint = ", perhaps for lack of memory" if -code == _SIGKILL else ""
        return f"the process was ended by signal {-code} ({signal.strsignal(-code)}){hint}"

    def end(self) -> None:
        self._pipe.close()
        if not self.is_busy:
            self._process.join(10)  # a clean exit lets drivers and tools such as Oclgrind finish their files
        self._process.kill()
        self._process.join()
        self.is_busy = False

    def _attend(self, has_news: bool, passed: float) -> Any:
        if not has_news:
            self._silence += passed
            limit = max(self._timeout, _LEAST_SET_UP_SECONDS if self._attempt is None else 0)
            hang = f"it hung: no result in {limit:g} s. If it is only slow, raise --timeout"
            return self._crash(hang) if self._silence > limit else None
        try:
            message, self._silence = self._pipe.recv(), 0
        except (EOFError, OSError):
            crash = self._crash(f"it crashed: {self.cause_of_death()}")
            return crash._replace(is_from_outside=-(self._process.exitcode or 0) in _SENT_FROM_OUTSIDE)
        if isinstance(message, DeviceLost):
            return self._crash(f"it crashed: {message}")
        if isinstance(message, Attempt):
            self._attempt = message
            return None
        self.is_busy = message is not None and not isinstance(message, Exception)
        if isinstance(message, Exception):
            raise message
        return message

    def _crash(self, fault: str) -> Crash:
        self.end()
        return Crash(fault, self._attempt)


def news_of(busy: list[Process]) -> Iterator[tuple[Process, Any]]:
    """Waits a moment, and yields the results that have come. An error that cut a task short is raised."""
    before = time.monotonic()
    ready = wait([each._pipe for each in busy], _POLL_SECONDS)
    # Time in which this process was suspended, as by Ctrl-Z or a closed lid, is no sign of a hang.
    passed = min(time.monotonic() - before, 2 * _POLL_SECONDS)
    for each in busy:
        if (result := each._attend(each._pipe in ready, passed)) is not None:
            yield each, result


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
    """For each task it sends announcements and results, and then None, or the exception that cut the task short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    multiprocessing.current_process().daemon = False  # a user's kernel may start processes
    threading.Thread(target=_follow_parent, daemon=True).start()
    refimpl.set_threads(threads)
    while True:
        try:
            task = pipe.recv()
        except (EOFError, OSError):
            return
        try:
            for result in task(pipe.send):
                pipe.send(result)
            pipe.send(None)
        except (ArgumentError, ArgumentTypeError, gpu.DeviceError, DeviceLost) as error:
            pipe.send(error)
        except Exception:
            pipe.send(RuntimeError(f"a worker failed outside any check:\n{traceback.format_exc()}"))


def _follow_parent() -> None:
    """A process that hangs in a kernel must not outlive a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
