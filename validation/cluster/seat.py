"""What runs on a worker. Kernels run in a child of it, so that a crash or a hang costs the cluster nothing."""

import multiprocessing
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import gpu
from layouts import ArgumentError, ArgumentTypeError
from validation.cluster import offers
from validation.cluster.offers import Offer
from validation.own.files import KernelFiles
from validation.runner.batch import Announce, Crash, Job, Tally
from validation.runner.campaign import Settings
from validation.runner.identity import code_identity
from validation.runner.process import Process, Task

T = TypeVar("T")


class OtherVersion(Exception):
    """The worker has other code than the campaign."""


class Seat:
    """One thread's share of a worker. Dask holds it while the campaign is connected, and its child ends with it."""

    def __init__(self, code: str, settings: Settings, files: KernelFiles) -> None:
        self._code, self._settings, self._files = code, settings, files
        self._process: Process | None = None
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Seat, (self._code, self._settings, self._files)

    def __call__(self, request: bytes) -> bytes:
        """Both ways go bytes, so that the scheduler needs no samebits. An error is an answer too."""
        try:
            method, arguments = pickle.loads(request)
            return pickle.dumps(method(self, *arguments))
        except (OtherVersion, ArgumentError, ArgumentTypeError, gpu.DeviceError, RuntimeError) as error:
            return pickle.dumps(error)

    def survey(self, needs_device: bool) -> list[Offer | str]:
        """Each device, or the reason why it cannot be used."""
        found: list[Offer | str] = []
        names = self._results(partial(offers.listed, self._settings.device)) if needs_device else [None]
        for name in names:
            if isinstance(name, Crash):
                return [f"in listing its devices, {name.fault}"]
            try:
                (offer,) = self._results(partial(offers.opened, name, self._settings))
                found.append(f"in opening {name}, {offer.fault}" if isinstance(offer, Crash) else offer)
            except gpu.DeviceError as error:
                found.append(str(error))
        return found

    def run(self, job: Job) -> list[Tally | Crash]:
        if job.subject in self._files.names:
            job = job._replace(subject=str(self._folder / self._files.names[job.subject]))
        return self._results(job.tallies)

    @cached_property
    def _folder(self) -> Path:
        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="samebits-kernels-")))
        self._files.write_to(folder)
        return folder

    def _results(self, task: Task[T]) -> list[T | Crash]:
        if self._process is None or self._process.has_ended:
            self._require(code_identity())
            multiprocessing.current_process().daemon = False  # Dask's workers are daemons, which may have no children
            self._process = Process(self._settings.threads, self._settings.timeout)
            self._held.callback(self._process.end)
            (code,) = self._process.results(_identity)  # the files may have changed since this worker started
            if isinstance(code, Crash):
                return [code]
            self._require(code)
        return list(self._process.results(task))

    def _require(self, code: str) -> None:
        if code != self._code:
            raise OtherVersion(f"it has samebits {code}")


def _identity(_: Announce) -> Iterator[str]:
    yield code_identity()
