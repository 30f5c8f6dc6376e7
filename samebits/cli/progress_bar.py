"""Shows that a first run is compiling, and how many windows are done, on a terminal only."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from samebits.runtime.progress import Watcher, watching


@contextmanager
def progress_bar() -> Iterator[Watcher]:
    """It is drawn on standard error, and erased at the end of the block. What it gives counts windows."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console  # importing rich takes a while
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(20), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_interactive
    ) as bar:
        task = bar.add_task("preparing", total=None)

        def show(done: int, total: int) -> None:
            # The run itself is the last step, so that the clock goes on.
            doing = f"compiling step {done + 1} of {total} (cached for later runs)" if done < total else "running"
            bar.update(task, description=doing, completed=done, total=total + 1)

        def show_windows(done: int, total: int) -> None:
            bar.update(task, description=f"{done} of {total} windows", completed=done, total=total + 1)

        with watching(show):
            yield show_windows
