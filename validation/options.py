"""The options of `samebits-validate`, and the campaign that they stand for."""

import argparse
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

import refimpl
import samebits
from layouts import ArgumentError
from validation.cases.case import from_replay_string
from validation.graphs.subject import GRAPHS, REPLAY_PREFIX
from validation.own.loading import kernel_names, load_kernel
from validation.reporting.bundle import read_bundle
from validation.runner.batch import built_in_names
from validation.runner.campaign import Settings

_MOST_JOBS = 8
# These choose the cases, so a campaign that is resumed keeps them. One that is not given is None or False.
_CHOOSING = ("ops", "device", "seed", "cases", "quick", "duration", "shard", "huge", "replay")
_SETTING_THE_AMOUNT = ("ops", "kernel", "cases", "quick", "duration", "shard", "huge", "replay")
_DEFAULT_WORDS = {"seed": "--seed=0", "shard": "--shard=1/1"}


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        prog="samebits-validate",
        description="Checks every kernel variant, or your own kernels, against the reference, byte for byte.",
        epilog="`samebits-validate diff` compares tensors and dump folders; it has a --help of its own.",
    )
    command.add_argument("--version", action="version", version=f"%(prog)s {samebits.__version__}")
    what = command.add_mutually_exclusive_group().add_argument
    what("--ops", type=_op_list, help=f"some of {', '.join(built_in_names())}")
    what("--kernel", action="append", metavar="FILE[:NAME]", help="check your own kernels, from a .py or .cl file")
    add = command.add_argument
    add("--device", help="gpu, cpu, a part of a name, or with its driver: opencl:gpu, cuda:0 (default: the best one)")
    add("--seed", type=int, help="changes the cases, and some of the dtypes (default: 0)")
    amount = command.add_mutually_exclusive_group().add_argument
    amount("--cases", type=_positive, help="the least for each variant (default: 200, or a short campaign on a CPU)")
    amount("--quick", action="store_true", help="two cases for each variant, with as few builds as possible")
    add("--duration", type=_positive, metavar="SECONDS", help="keep going this long")
    add("--shard", type=_shard, metavar="I/N", help="run the I-th of N parts of the seed's cases")
    add("--huge", action="store_true", help="run just the cases past 2^31 elements (20 GiB of memory)")
    add("--jobs", type=_whole, help="worker processes (default: one per CPU, at most 8); 0 for a debugger")
    add(
        "--timeout", type=_positive, metavar="SECONDS", help="after which a check has hung (default: 300; --kernel: 60)"
    )
    add("--replay", metavar="CASE", help="run one case: the string that a failure printed, or a saved bundle")
    add("--json", type=Path, metavar="FILE", help="write a report as JSON")
    add("--junit", type=Path, metavar="FILE", help="write a report as JUnit XML")
    add("--save-failures", type=Path, metavar="FOLDER", help="save each failure as a bundle for --replay")
    add(
        "--resume", type=Path, metavar="REPORT", help="go on with the campaign of a JSON report, or show a finished one"
    )
    add("--scheduler", type=_address, metavar="ADDRESS", help="run on every kind of device in a Dask cluster")
    add("--wait", type=_positive, default=60, metavar="SECONDS", help="for the scheduler, or a worker (default: 60)")
    return command


def _address(text: str) -> str:
    if not text.strip():  # Dask would start a cluster of its own
        raise argparse.ArgumentTypeError("the address is empty; give the scheduler's, such as tcp://head:8786")
    return text.strip()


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


def settings_of(options: argparse.Namespace, say: Callable[[str], None]) -> Settings:
    kernels, shard, device = _kernels(options), options.shard or (1, 1), options.device
    if kernels and options.huge:
        raise ArgumentError("--huge has cases for our own variants only; leave out --huge or --kernel")
    if options.quick and (options.duration or options.huge or shard != (1, 1)):
        raise ArgumentError("--quick sets the amount of work by itself; leave out --duration, --huge and --shard")
    if options.scheduler and options.jobs == 0:
        raise ArgumentError("--jobs 0 runs cases in this process; leave out --jobs or --scheduler")
    if options.scheduler and kernels:  # they run through OpenCL, and a kind of device includes its driver
        device = "opencl:" + (device or "").removeprefix("opencl:")
    subjects = kernels or options.ops or built_in_names()
    if options.replay is not None:
        options.replay = replay = _replay_string(options.replay, bool(kernels), say)
        op = GRAPHS if REPLAY_PREFIX in replay[:16] else from_replay_string(replay).problem.op.name
        subjects = [name for name in kernels if load_kernel(name).op == op] or kernels or [op]
    most_jobs = _MOST_JOBS if options.scheduler else min(refimpl.thread_count(), _MOST_JOBS)
    return Settings(
        subjects,
        device,
        seed=options.seed or 0,
        cases=2 if options.quick else options.cases or Settings.cases,
        duration=options.duration or 0,
        huge=options.huge,
        jobs=most_jobs if options.jobs is None else options.jobs,
        shard=shard,
        timeout=options.timeout or (3600 if options.huge else 60 if kernels else 300),
        replay=options.replay,
        quick=options.quick,
        may_be_short=not any(getattr(options, name) for name in _SETTING_THE_AMOUNT),
    )


def kept_arguments(options: argparse.Namespace) -> list[str]:
    """What a report holds of the options."""
    return [word for name in (*_CHOOSING, "timeout") if (word := _word(options, name))]


def adopt(options: argparse.Namespace, arguments: list[str]) -> None:
    """Takes over the options of the campaign that is resumed. They may be repeated, but not changed."""
    kept = parser().parse_args(arguments)
    for name in _CHOOSING:
        given, earlier = _word(options, name), _word(kept, name)
        if given and given != (earlier or _DEFAULT_WORDS.get(name)):
            had = f"was started {f'with {earlier}' if earlier else 'without it'}"
            raise ArgumentError(f"{given} does not fit the campaign of {options.resume}, which {had}; leave it out")
        setattr(options, name, getattr(kept, name))
    options.timeout = options.timeout or kept.timeout


def require_nothing_to_run(options: argparse.Namespace, kernels: Collection[str | None]) -> None:
    """A report with no cases left is only shown, so its status must not pass for that of other cases."""
    words = [word for name in _CHOOSING if (word := _word(options, name))]
    words += [f"--kernel={name}" for name in _kernels(options) if name not in kernels]
    if words:
        raise ArgumentError(
            f"{options.resume} has no cases left to run, so {words[0]} would check nothing; "
            "leave that out to show the report, or --resume to start a new campaign"
        )


def _kernels(options: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(name for choice in options.kernel or () for name in kernel_names(choice)))


def _word(options: argparse.Namespace, name: str) -> str | None:
    value = getattr(options, name)
    if value is None or isinstance(value, bool):
        return f"--{name}" if value else None
    separator = {"ops": ",", "shard": "/"}.get(name)
    return f"--{name}={separator.join(map(str, value)) if separator else value}"


def _replay_string(given: str, has_kernel: bool, say: Callable[[str], None]) -> str:
    if not given.lower().endswith(".json") and not os.path.isfile(given):
        return given
    bundle = read_bundle(Path(given))
    if bundle.kernel and not has_kernel:
        raise ArgumentError(
            f"{given} is a failure of {bundle.kernel}; a bundle holds no code, so pass that with --kernel"
        )
    say(bundle.origin)
    return bundle.replay
