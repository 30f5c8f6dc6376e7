"""The `samebits-validate` command."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

import gpu
import refimpl
import samebits
from layouts import ArgumentError, ArgumentTypeError
from layouts.saving import check_replaceable, replacing
from validation.cases.case import from_replay_string
from validation.diff.cli import diff
from validation.graphs.subject import GRAPHS, REPLAY_PREFIX
from validation.own.loading import kernel_names
from validation.reporting.bundle import read_bundle, save_bundles
from validation.reporting.outcome import Environment, Outcome
from validation.reporting.report import as_json, as_junit, print_failures, print_table
from validation.runner.batch import built_in_names, subject_named
from validation.runner.campaign import Campaign, Settings
from validation.runner.subject import DeviceLost

_LOG_SECONDS = 30  # between progress lines where there is no terminal
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 1 for a failure, and 2 if the run could not be made."""
    words = list(sys.argv[1:] if argv is None else argv)
    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    try:
        return diff(console, words[1:]) if words[:1] == ["diff"] else _validate(console, _parser().parse_args(words))
    except (ArgumentError, ArgumentTypeError, gpu.DeviceError, DeviceLost) as error:
        print(f"samebits-validate: {error}", file=sys.stderr)
        return 1 if isinstance(error, DeviceLost) else 2
    except KeyboardInterrupt:
        print("samebits-validate: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="samebits-validate",
        description="Checks every kernel variant, or your own kernels, against the reference, byte for byte.",
        epilog="`samebits-validate diff` compares tensors and dump folders; it has a --help of its own.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {samebits.__version__}")
    what = parser.add_mutually_exclusive_group().add_argument
    what("--ops", type=_op_list, default=built_in_names(), help=f"some of {', '.join(built_in_names())}")
    what("--kernel", action="append", metavar="FILE[:NAME]", help="check your own kernels, from a .py or .cl file")
    add = parser.add_argument
    add("--device", help="gpu, cpu, a part of a name, or with its driver: opencl:gpu, cuda:0 (default: the best one)")
    add("--seed", type=int, default=0, help="changes the cases, and some of the dtypes (default: 0)")
    amount = parser.add_mutually_exclusive_group().add_argument
    amount("--cases", type=_positive, default=200, help="the least for each variant (default: 200)")
    amount("--quick", action="store_true", help="two cases for each variant, with as few builds as possible")
    add("--duration", type=_positive, default=0, metavar="SECONDS", help="keep going this long")
    add("--shard", type=_shard, default=(1, 1), metavar="I/N", help="run the I-th of N parts of the seed's cases")
    add("--huge", action="store_true", help="run just the cases past 2^31 elements (20 GiB of memory)")
    add("--jobs", type=_whole, help="worker processes (default: one per CPU, at most 8); 0 for a debugger")
    add(
        "--timeout", type=_positive, metavar="SECONDS", help="after which a check has hung (default: 300; --kernel: 60)"
    )
    add("--replay", metavar="CASE", help="run one case: the string that a failure printed, or a saved bundle")
    add("--json", type=Path, metavar="FILE", help="write a report as JSON")
    add("--junit", type=Path, metavar="FILE", help="write a report as JUnit XML")
    add("--save-failures", type=Path, metavar="FOLDER", help="save each failure as a bundle for --replay")
    return parser


def _whole(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}")
    return int(text)


def _positive(text: str) -> int:
    return _whole(text, 1)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *(\d+) */ *(\d+) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard; use I/N with I from 1 to N, such as 2/8")
    return int(match[1]), int(match[2])


def _op_list(text: str) -> list[str]:
    names = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not names or not set(names) <= set(built_in_names()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ops; use some of {', '.join(built_in_names())}")
    return names


def _validate(console: Console, options: argparse.Namespace) -> int:
    settings = _settings(console, options)
    _prepare_files(options)
    needs_device = any(subject_named(name).needs_device for name in settings.subjects)
    device = gpu.on(options.device).device if needs_device else None
    shard = f", shard {options.shard[0]} of {options.shard[1]}" if options.shard[1] > 1 else ""
    console.print(f"{device or 'On the host'}, seed {options.seed}{shard}", soft_wrap=True)
    campaign, started = Campaign(settings, device.traits if device else None), time.monotonic()
    _run_with_progress(console, campaign)
    outcome = Outcome.of(campaign, Environment.of(device, options.seed, options.shard), time.monotonic() - started)
    if settings.replay is None:
        print_table(console, outcome)
    else:
        subject = subject_named(settings.subjects[0])
        passed = [f"  {row.variant}: ok" for row in outcome.rows if row.status == "passed"]
        console.print("\n".join([subject.described(subject.from_string(settings.replay)), *passed]), soft_wrap=True)
    print_failures(console, outcome)
    _write_files(console, options, outcome)
    verdict = "interrupted" if outcome.interrupted else "no mismatch" if outcome.passed else "FAILED"
    console.print(f"\n{outcome.cases} case{'s' * (outcome.cases != 1)} in {outcome.seconds:.0f} s: {verdict}")
    if outcome.interrupted:
        raise KeyboardInterrupt
    return 0 if outcome.passed else 1


def _settings(console: Console, options: argparse.Namespace) -> Settings:
    kernels = list(dict.fromkeys(name for choice in options.kernel or () for name in kernel_names(choice)))
    if kernels and options.huge:
        raise ArgumentError("--huge has cases for our own variants only; leave out --huge or --kernel")
    if options.quick and (options.duration or options.huge or options.shard != (1, 1)):
        raise ArgumentError("--quick sets the amount of work by itself; leave out --duration, --huge and --shard")
    subjects, replay = kernels or options.ops, None
    if options.replay is not None:
        replay = _replay_string(console, options.replay, has_kernel=bool(kernels))
        subjects = kernels or [GRAPHS if REPLAY_PREFIX in replay[:16] else from_replay_string(replay).problem.op.name]
    jobs = min(refimpl.thread_count(), 8) if options.jobs is None else options.jobs
    timeout = options.timeout or (3600 if options.huge else 60 if kernels else 300)
    amount = 2 if options.quick else options.cases, options.duration, options.huge
    return Settings(
        subjects, options.device, options.seed, *amount, jobs, options.shard, timeout, replay, options.quick
    )


def _replay_string(console: Console, given: str, has_kernel: bool) -> str:
    if not given.lower().endswith(".json") and not os.path.isfile(given):
        return given
    bundle = read_bundle(Path(given))
    if bundle.kernel and not has_kernel:
        raise ArgumentError(
            f"{given} is a failure of {bundle.kernel}; a bundle holds no code, so pass that with --kernel"
        )
    console.print(bundle.origin, soft_wrap=True)
    return bundle.replay


def _run_with_progress(console: Console, campaign: Campaign) -> None:
    logged = time.monotonic()
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    is_live = console.is_terminal and campaign.settings.jobs > 0  # a live bar would garble a debugger's prompt
    with Progress(*columns, console=console, transient=True, disable=not is_live) as progress:
        task = progress.add_task("cases", total=None)

        def show(done: int, planned: int) -> None:
            nonlocal logged
            progress.update(task, completed=done, total=planned)
            if not is_live and time.monotonic() - logged > _LOG_SECONDS:
                logged = time.monotonic()
                console.print(f"{done} of {planned} cases")

        campaign.run(show)


def _prepare_files(options: argparse.Namespace) -> None:
    """A long campaign must not find out at its end that it cannot write. Nor may an old report pass for this one's."""
    if options.json and options.junit and options.json.resolve() == options.junit.resolve():
        raise ArgumentError("--json and --junit name the same file; give each its own")
    if options.json and options.replay and os.path.realpath(options.replay) == os.path.realpath(options.json):
        raise ArgumentError("--json would overwrite the bundle; give the report another name")
    with _writing():
        for path in filter(None, (options.json, options.junit)):
            path.parent.mkdir(parents=True, exist_ok=True)
            check_replaceable(path)
            path.write_bytes(b"")
        if options.save_failures:
            options.save_failures.mkdir(parents=True, exist_ok=True)
            if not os.access(options.save_failures, os.W_OK):
                raise ArgumentError(f"{options.save_failures} cannot be written; choose another folder")


def _write_files(console: Console, options: argparse.Namespace, outcome: Outcome) -> None:
    with _writing():
        for path, render in ((options.json, as_json), (options.junit, as_junit)):
            if path:
                with replacing(path) as file:
                    file.write(render(outcome).encode())
        for path in save_bundles(options.save_failures, outcome) if options.save_failures else ():
            console.print(f"saved {path}", soft_wrap=True)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"{error.filename or 'a report'} cannot be written: {error.strerror}") from None
