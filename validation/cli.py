"""The `samebits-validate` command."""

import argparse
import io
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

import gpu
from layouts import ArgumentError, ArgumentTypeError
from layouts.text import printable
from validation.cluster.connection import ClusterError
from validation.cluster.fleet import Fleet
from validation.diff.cli import diff
from validation.options import adopt, kept_arguments, parser, require_nothing_to_run, settings_of
from validation.own.files import KernelFiles
from validation.reporting.document import read_report
from validation.reporting.files import ReportFiles
from validation.reporting.outcome import Environment, Outcome, Report, Resumption, Standing
from validation.reporting.report import print_failures, print_table
from validation.runner.batch import subject_named
from validation.runner.campaign import Campaign, Settings
from validation.runner.identity import code_identity
from validation.runner.subject import DeviceLost
from validation.runner.workers import run_here

_SHOW_SECONDS = 0.1
_LOG_SECONDS = 30  # between progress lines where there is no terminal
_SAVE_SECONDS = 5  # between saves of the report, from which a campaign that is killed goes on
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 for a failure, and 2 if the run could not be made."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")
    is_terminal = sys.stdout is not None and sys.stdout.isatty()  # it is None if it was closed
    console = Console(highlight=False, markup=False, emoji=False, width=None if is_terminal else 120)
    try:
        return diff(console, words[1:]) if words[:1] == ["diff"] else _validate(console, parser().parse_args(words))
    except (ArgumentError, ArgumentTypeError, gpu.DeviceError, DeviceLost, ClusterError, OSError, MemoryError) as error:
        print(_inert(f"samebits-validate: {str(error) or 'out of memory'}"), file=sys.stderr)
        return 1 if isinstance(error, DeviceLost) else 2
    except KeyboardInterrupt:
        print("samebits-validate: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _validate(console: Console, options: argparse.Namespace) -> int:
    say, files = partial(_say, console), ReportFiles(options)
    earlier = read_report(options.resume) if options.resume else None
    if earlier and not earlier.resumption:
        require_nothing_to_run(options, {row.kernel for each in earlier.outcomes for row in each.rows})
        files.prepare()
        say(f"nothing is run: this is what {options.resume} holds")
        status = _conclude(console, earlier, files, None)
        if earlier.interrupted:
            raise ArgumentError(f"{options.resume} does not say which cases have run, so its campaign cannot go on")
        return status
    if earlier and earlier.resumption:
        adopt(options, earlier.resumption.arguments)
        files.json = files.json or options.resume
    settings = settings_of(options, say)
    kernels = KernelFiles.of(settings.subjects if options.kernel else ())
    code = f"samebits {code_identity()}" + f" with kernels {kernels.digest}" * bool(options.kernel)
    standings = _standings(earlier, options, settings, code) if earlier else []
    files.prepare()
    place = Fleet(settings, kernels, standings, say, options.scheduler, options.wait) if options.scheduler else None
    runner = place or _Here(settings, standings, say)

    def report() -> Report:
        now = runner.standings()
        outcomes, ledgers = [each.outcome for each in now], [each.ledger for each in now]
        is_open = any(each.interrupted for each in outcomes)
        resumption = Resumption(code, kept_arguments(options), ledgers) if is_open else None
        left_out, unopened = (place.left_out, place.unopened) if place else ([], [])
        return Report(outcomes, place is not None, left_out, unopened, resumption)

    try:
        with _progress(console, settings, runner.campaigns, lambda: files.checkpoint(report)) as on_progress:
            runner.run(on_progress)
    except (KeyboardInterrupt, ClusterError):
        if (unfinished := report()).outcomes:
            _conclude(console, unfinished, files, settings)
            if files.json and unfinished.resumption:
                say(f"to go on: {_resuming_command(options, files)}")
        raise
    except BaseException:  # a closed pipe behind the output comes as SystemExit
        files.checkpoint(report)
        raise
    return _conclude(console, report(), files, settings)


class _Here:
    """This machine's device, as a `Fleet` of one."""

    def __init__(self, settings: Settings, earlier: Sequence[Standing], say: Callable[[str], None]) -> None:
        needs_device = any(subject_named(name).needs_device for name in settings.subjects)
        device = gpu.on(settings.device).device if needs_device else None
        self._environment = Environment.of(device, settings.seed, settings.shard)
        if earlier and (kind := earlier[0].outcome.environment.kind) != self._environment.kind:
            raise ArgumentError(printable(f"the campaign began on {kind}, but this is {self._environment.kind}"))
        self._campaign = Campaign(settings, device.traits if device else None, earlier[0].ledger if earlier else None)
        shard = f", shard {settings.shard[0]} of {settings.shard[1]}" if settings.shard[1] > 1 else ""
        say(f"{device or 'On the host'}, seed {settings.seed}{shard}")
        if self._campaign.is_short:
            say("a short campaign, with a few programs of each variant; --cases 200 builds them all")

    def standings(self) -> list[Standing]:
        return [Standing(Outcome.of(self._campaign, self._environment), self._campaign.ledger)]

    def campaigns(self) -> list[Campaign]:
        return [self._campaign]

    def run(self, on_progress: Callable[[], None]) -> None:
        run_here(self._campaign, on_progress)


def _standings(earlier: Report, options: argparse.Namespace, settings: Settings, code: str) -> list[Standing]:
    """Of a campaign that is resumed."""
    assert earlier.resumption is not None
    subjects = [name for ledger in earlier.resumption.ledgers for name in ledger.tallies]
    if set(subjects) != set(settings.subjects):  # a report must not make us run a file that the user has not named
        names = printable(", ".join(dict.fromkeys(subjects)))
        raise ArgumentError(f"{options.resume} is a campaign of {names}; give --kernel as it was given then")
    if earlier.resumption.code != code:
        began = printable(earlier.resumption.code)
        raise ArgumentError(f"{options.resume} began with {began}, but this is {code}; start a new campaign")
    if earlier.is_of_cluster and not options.scheduler:
        raise ArgumentError(f"{options.resume} is a campaign of a cluster; give its --scheduler")
    return list(map(Standing, earlier.outcomes, earlier.resumption.ledgers))


def _resuming_command(options: argparse.Namespace, files: ReportFiles) -> str:
    given = [("--resume", files.json), ("--scheduler", options.scheduler), ("--junit", options.junit)]
    given += [("--save-failures", options.save_failures), *(("--kernel", each) for each in options.kernel or ())]
    return shlex.join(["samebits-validate", *(str(word) for pair in given if pair[1] for word in pair)])


def _conclude(console: Console, report: Report, files: ReportFiles, settings: Settings | None) -> int:
    """The files come first, since the output may have no reader left. If they cannot be written, it is still shown."""
    try:
        bundles = list(files.write(report))
    finally:
        _show(console, report, settings)
    for path in bundles:
        _say(console, f"saved {path}")
    verdict = "interrupted" if report.interrupted else "no mismatch" if report.passed_where_run else "FAILED"
    verdict += "; NOT CHECKED where a device could not be opened" * bool(report.unopened)
    console.print(f"\n{report.cases} case{'s' * (report.cases != 1)} in {report.seconds:.0f} s: {verdict}")
    return 0 if report.passed else 2 if report.passed_where_run else 1


def _show(console: Console, report: Report, settings: Settings | None) -> None:
    if settings is None or settings.replay is None or report.is_of_cluster:
        print_table(console, report)
    else:
        subject = subject_named(settings.subjects[0])
        passed = [f"  {row.variant}: ok" for row in report.outcomes[0].rows if row.status == "passed"]
        _say(console, "\n".join([subject.described(subject.from_string(settings.replay)), *passed]))
    print_failures(console, report)


def _say(console: Console, text: str) -> None:
    console.print(_inert(text), soft_wrap=True)


def _inert(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().splitlines()))


@contextmanager
def _progress(
    console: Console, settings: Settings, campaigns: Callable[[], list[Campaign]], save: Callable[[], None]
) -> Iterator[Callable[[], None]]:
    """Gives what to call as the campaign goes on."""
    logged = saved = time.monotonic()
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    is_live = console.is_terminal and settings.jobs > 0  # a live bar would garble a debugger's prompt
    with Progress(*columns, console=console, transient=True, disable=not is_live) as progress:
        task, shown = progress.add_task("cases", total=None), 0.0

        def show() -> None:
            nonlocal logged, saved, shown
            if (now := time.monotonic()) - shown < _SHOW_SECONDS:
                return
            shown, running = now, campaigns()
            done, planned = sum(each.total for each in running), sum(each.planned for each in running)
            failures = f"failed checks: {sum(each.failed_checks for each in running)}"
            progress.update(task, description=failures, completed=done, total=planned or None)
            if not is_live and now - logged > _LOG_SECONDS:
                logged = now
                console.print(f"{done} of {planned} cases; {failures}")
            if now - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()

        yield show
