"""Runs tasks in several processes. A task may ask to be alone for a while, and the other processes are then paused."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

Alone = Callable[[], AbstractContextManager[None]]

_LONGEST_ALONE = 30  # seconds


class Task(Protocol):
    """It is pickled."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Variables that its process must have had from the start."""

    def run(self, alone: Alone) -> Any: ...

    def tidy_up(self) -> bool:
        """Whether the process is fit for another task."""


class Outcome(NamedTuple):
    task: Any
    result: Any = None
    failure: str = ""


class _Worker:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment, context = environment, multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, environment))
        self._process.start()
        other_end.close()
        self.tasks: deque[Task] = deque()  # the first is under way
        self.has_reported = False
        self.deadline = 0.0

    def signal(self, number: int) -> None:
        """Reaches its compilers too, once it leads a process group."""
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            try:
                os.killpg(self._process.pid, number)
            except ProcessLookupError:
                if self._process.is_alive():
                    os.kill(self._process.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.join(_LONGEST_ALONE)
        self.pipe.close()


class Processes:
    """A task that fails, crashes or hangs costs its process, and the rest of its job goes to a new one."""

    def __init__(self, count: int, timeout: float) -> None:
        self._count, self._timeout = count, timeout
        self._workers: list[_Worker] = []
        self._jobs: deque[Sequence[Task]] = deque()

    def run(self, jobs: Iterable[Sequence[Task]]) -> Iterator[Outcome]:
        """Jobs start in this order. The tasks of one job follow each other, in one process if they can."""
        self._jobs.extend(jobs)
        while busy := self._hand_out():
            ready = wait([each.pipe for each in busy], max(0, min(each.deadline for each in busy) - time.monotonic()))
            for worker in busy:
                if worker.pipe in ready:
                    yield from self._answer(worker)
                elif worker.deadline < time.monotonic() and not worker.pipe.poll():
                    yield from self._dismiss(worker, f"no result within {self._timeout:g} s")

    def close(self) -> None:
        for worker in self._workers:
            worker.signal(signal.SIGKILL)
        while self._workers:
            self._workers.pop().end()

    def _hand_out(self) -> list[_Worker]:
        while self._jobs:
            idle, environment = [each for each in self._workers if not each.tasks], self._jobs[0][0].environment
            worker = next((each for each in idle if each.environment == environment), None)
            if worker is None:
                if len(self._workers) == self._count:
                    if not idle:
                        break
                    self._workers.remove(idle[0])
                    idle[0].end()
                self._workers.append(worker := _Worker(environment))
            worker.tasks.extend(self._jobs.popleft())
            self._start_next(worker)
        return [each for each in self._workers if each.tasks]

    def _start_next(self, worker: _Worker) -> None:
        worker.has_reported, worker.deadline = False, time.monotonic() + self._timeout
        if worker.tasks:
            with contextlib.suppress(ConnectionError):  # the next read finds that it has died
                worker.pipe.send(worker.tasks[0])

    def _answer(self, worker: _Worker) -> Iterator[Outcome]:
        try:
            kind, content = worker.pipe.recv()
            if kind == "alone":
                kind, content = self._leave_alone(worker)
        except (EOFError, ConnectionError):
            kind, content = "failed", "its process died"
        if kind == "result":
            worker.has_reported = True
            yield Outcome(worker.tasks[0], content)
        elif kind == "ready":
            worker.tasks.popleft()
            if worker.tasks and worker.tasks[0].environment != worker.environment:
                self._jobs.appendleft(list(worker.tasks))
                worker.tasks.clear()
            self._start_next(worker)
        elif kind == "failed":
            yield from self._dismiss(worker, content)

    def _leave_alone(self, worker: _Worker) -> tuple[str, Any]:
        others, started = [each for each in self._workers if each is not worker], time.monotonic()
        try:
            for other in others:
                other.signal(signal.SIGSTOP)
            worker.pipe.send(None)
            is_in_time = worker.pipe.poll(min(_LONGEST_ALONE, self._timeout) if others else self._timeout)
            return worker.pipe.recv() if is_in_time else ("failed", "it hung while it was timed")
        finally:
            for other in others:
                other.signal(signal.SIGCONT)
                other.deadline += time.monotonic() - started

    def _dismiss(self, worker: _Worker, reason: str) -> Iterator[Outcome]:
        self._workers.remove(worker)
        worker.end()
        task = worker.tasks.popleft()
        if worker.tasks:
            self._jobs.appendleft(worker.tasks)
        if not worker.has_reported:
            yield Outcome(task, failure=reason)


def _serve(pipe: Connection, environment: Mapping[str, str]) -> None:
    os.setpgid(0, 0)
    os.environ.update(environment)

    @contextlib.contextmanager
    def alone() -> Iterator[None]:
        pipe.send(("alone", None))
        pipe.recv()
        try:
            yield
        finally:
            pipe.send(("resume", None))

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            task = pipe.recv()
            try:
                pipe.send(("result", task.run(alone)))
                pipe.send(("ready" if task.tidy_up() else "failed", ""))
            except Exception as error:
                traceback.print_exc()
                pipe.send(("failed", f"{type(error).__name__}: {error}".splitlines()[0]))
