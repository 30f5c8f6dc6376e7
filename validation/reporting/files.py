"""The files that a campaign writes."""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from layouts import ArgumentError
from layouts.saving import check_replaceable, replacing
from validation.reporting.bundle import save_bundles
from validation.reporting.document import as_json, read_report
from validation.reporting.outcome import Report
from validation.reporting.report import as_junit


class ReportFiles:
    def __init__(self, options: argparse.Namespace) -> None:
        self.json: Path | None = options.json
        self._junit, self._bundles = options.junit, options.save_failures
        self._replayed, self._resumed, self._is_of_cluster = options.replay, options.resume, bool(options.scheduler)

    def prepare(self) -> None:
        """A long campaign must not find out at its end that it cannot write. Nor may an old report pass for its own."""
        if _is_same(self._junit, self.json) or _is_same(self._junit, self._resumed):
            raise ArgumentError("--junit and the JSON report name the same file; give each its own")
        if _is_same(self.json, self._replayed):
            raise ArgumentError("--json would overwrite the bundle; give the report another name")
        if self._is_of_cluster and self.json and not _is_same(self.json, self._resumed) and _can_go_on(self.json):
            raise ArgumentError(f"{self.json} holds an unfinished campaign; go on with --resume, or delete it")
        with _writing():
            for path in filter(None, (self.json, self._junit)):
                path.parent.mkdir(parents=True, exist_ok=True)
                check_replaceable(path)
                if not _is_same(path, self._resumed):
                    path.write_bytes(b"")
            if self._bundles:
                self._bundles.mkdir(parents=True, exist_ok=True)
                if not os.access(self._bundles, os.W_OK):
                    raise ArgumentError(f"{self._bundles} cannot be written; choose another folder")

    def checkpoint(self, report: Callable[[], Report]) -> None:
        """A disk that is full for a moment must not end the campaign. The last write says so if it still is."""
        if self.json and (so_far := report()).cases:
            with contextlib.suppress(ArgumentError, OSError), replacing(self.json) as file:
                file.write(as_json(so_far).encode())

    def write(self, report: Report) -> Iterator[Path]:
        """Yields the bundles."""
        with _writing():
            for path, render in ((self.json, as_json), (self._junit, as_junit)):
                if path:
                    with replacing(path) as file:
                        file.write(render(report).encode())
            for outcome in report.outcomes if self._bundles else ():
                yield from save_bundles(self._bundles, outcome)


def _is_same(one: Path | None, other: Path | str | None) -> bool:
    return bool(one and other and os.path.realpath(one) == os.path.realpath(other))


def _can_go_on(path: Path) -> bool:
    try:
        return path.is_file() and (report := read_report(path)).resumption is not None and report.cases > 0
    except ArgumentError:
        return False


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"{error.filename or 'a report'} cannot be written: {error.strerror}") from None
