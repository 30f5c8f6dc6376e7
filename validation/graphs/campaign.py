"""Draws graphs, hands them to workers, and reports."""

import multiprocessing
import shlex
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from rich.console import Console

import gpu
import refimpl
from layouts import ArgumentError
from validation.campaign import Settings
from validation.dice import Dice, shrink
from validation.graphs.draw import draw_recipe
from validation.graphs.trial import fault_of

GRAPHS = "graph"  # its name among the ops
REPLAY_PREFIX = "graph1-"

_SHRINK_SECONDS = 15
_FAILURES_SHOWN = 2
# Each graph needs programs of its own. A CPU driver takes seconds for each, and a GPU's a fraction of that.
_CASES_PER_DEVICE_GRAPH = {False: 40, True: 5}


class _Failure(NamedTuple):
    place: str
    script: list[int]
    fault: str


def fuzz_graphs(console: Console, settings: Settings, is_gpu: bool) -> bool:
    """`settings.cases` graphs on the reference, and some of them on the device. Returns whether all passed."""
    every = _CASES_PER_DEVICE_GRAPH[is_gpu]
    started, drawn, failures = time.monotonic(), 0, list[_Failure]()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(settings.jobs, context, refimpl.set_threads, (1,)) as workers:
        try:
            while not drawn or (not failures and time.monotonic() - started < settings.duration):
                numbers = range(drawn, drawn := drawn + settings.cases)
                for failure in workers.map(partial(_judge, settings, every), numbers):
                    failures += [failure] if failure else []
                    if len(failures) == _FAILURES_SHOWN:
                        break
        finally:
            workers.shutdown(cancel_futures=True)
    for failure in failures:
        _print_failure(console, failure, settings.device)
    counts = f"{drawn} graphs on the reference and {-(-drawn // every)} on the device, each over 4 shapes,"
    console.print(f"{counts} in {time.monotonic() - started:.0f} s: {'FAILED' if failures else 'no mismatch'}")
    return not failures


def replay_graph(console: Console, string: str, device: str | None) -> bool:
    words = "".join(string.split()).strip("'\"`").removeprefix(REPLAY_PREFIX).split(".")
    if not all(word.isdecimal() for word in words) or int(words[0]) != len(words) - 1:
        raise ArgumentError("the replay string is cut short or damaged; copy all of it again")
    dice = Dice(script=list(map(int, words[1:])))
    if failure := _first_failure(dice, device, on_device=True):
        _print_failure(console, failure, device)
    else:
        console.print(f"{draw_recipe(Dice(script=dice.record))}\nok", markup=False, soft_wrap=True)
    return failure is None


def _judge(settings: Settings, every: int, number: int) -> _Failure | None:
    found = [_first_failure(Dice(settings.seed, GRAPHS, number), settings.device, number % every == 0)]
    if found[0] is not None:
        on_device = found[0].place == "the device"

        def still_fails(script: list[int]) -> bool:
            failure = _first_failure(Dice(script=script), settings.device, on_device)
            found.extend([failure] if failure else [])
            return failure is not None

        shrink(found[0].script, still_fails, _SHRINK_SECONDS)  # type: ignore[arg-type]
    return found[-1]


def _first_failure(dice: Dice, device: str | None, on_device: bool) -> _Failure | None:
    recipe = draw_recipe(dice)
    if fault := fault_of(recipe, refimpl.backend):
        return _Failure("the reference", dice.record, fault)
    if on_device and (fault := fault_of(recipe, gpu.on(device))):
        return _Failure("the device", dice.record, fault)
    return None


def _print_failure(console: Console, failure: _Failure, device: str | None) -> None:
    option = f" --device {shlex.quote(device)}" if device else ""
    string = REPLAY_PREFIX + ".".join(map(str, (len(failure.script), *failure.script)))
    text = f"{draw_recipe(Dice(script=failure.script))}\n{failure.fault}\nsamebits-validate{option} --replay {string}"
    console.print(f"\nFAILED graph on {failure.place}", style="bold red")
    console.print("\n".join(f"  {line}" for line in text.splitlines()), markup=False, soft_wrap=True)
