"""Lets a caller watch the building of a plan's kernels, which is where a first run spends its time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from samebits.ir.steps import Step

Watcher = Callable[[int, int], None]  # the steps that are built, and their total

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda done, total: None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, the plans that this thread makes report to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def watched(steps: Sequence[Step]) -> Iterator[Step]:
    watcher = _watcher.get()
    for done, step in enumerate(steps):
        watcher(done, len(steps))
        yield step
    watcher(len(steps), len(steps))
