"""Chooses a variant and a tile by timing them. All give the same bits, so only the speed is at stake.

Candidates run on buffers and kernels of their own, with random data and prepared weights.
"""

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from numbers import Real
from time import monotonic, perf_counter
from typing import Any

import numpy as np

from gpu.errors import DeviceError
from gpu.runtime.choice import Choice, choose, launches_of, tiles_of, variants_of
from gpu.runtime.device import Device
from gpu.runtime.launch import Declined, Traits, Variant
from gpu.runtime.plan import GpuPlan
from gpu.runtime.specialize import builder
from gpu.runtime.tensor import DeviceTensor
from gpu.runtime.tuning_records import Winner
from layouts import ArgumentError, Layout
from layouts.dtypes import NUMPY, Array
from opspec.op import Problem

# The time of the other products depends on what their operands hold: offsets, lengths and masks.
TUNED_OPS = ("conv", "deconv", "matmul")
MOST_CANDIDATES = 8  # of a problem; each may cost a build

_LEAST_GAIN = 1.03  # less is noise
_HOPELESS = 2.0  # times the best, at first sight
_ROUNDS = 7
_SAMPLE_SECONDS = 1e-3
_MOST_CALLS = 64  # of a sample
_TINY_SECONDS = 1e-4  # past this, no portable kernel beats the vendor's instructions
_PERIOD = 65521  # of the random data


def recorded_choice(device: Device, problem: Problem[Any], traits: Traits) -> Choice | None:
    """The winner of an earlier measurement, if there is one and it could be picked today."""
    if not _is_tunable(problem) or not (winner := device.tuning_records.get(problem, traits != device.traits)):
        return None
    with suppress(Declined):
        if not winner.tile and (usual := choose(problem, traits)).variant == winner.variant:
            return usual._replace(is_tuned=True)
        for variant in _runnable(problem, traits):
            if variant.name == winner.variant and winner.tile in ("", *tiles_of(variant, problem, traits)):
                return _choice(variant, winner.tile, problem, traits)._replace(is_tuned=True)
    return None


def checked_seconds(seconds: Any, argument: str) -> float | None:
    if seconds is not None and (isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0):
        raise ArgumentError(f"{argument} must be a number of 0 or more, not {seconds!r}")
    return None if seconds is None else float(seconds)


def tune(device: Device, problems: Iterable[Problem[Any]], traits: Traits, seconds: float | None) -> None:
    """Records a winner for each problem that has none, the largest first. It starts on no problem after `seconds`."""
    seconds = math.inf if seconds is None else seconds
    counts, by_text = Counter[str](), dict[str, Problem[Any]]()
    for problem in filter(_is_tunable, problems):
        counts[str(problem)] += 1
        by_text[str(problem)] = problem
    waiting = [each for each in by_text.values() if recorded_choice(device, each, traits) is None]
    if not waiting or not seconds or device.driver.is_capturing():
        return
    waiting.sort(key=lambda each: -counts[str(each)] * sum(x.nbytes for x in (*each.inputs, *each.outputs)))
    builder.wait()  # its builds would show in the times
    deadline = monotonic() + seconds
    for problem in itertools.takewhile(lambda _: monotonic() < deadline, waiting):
        with suppress(Declined, DeviceError):  # as when there is no memory for its operands
            device.tuning_records.put(problem, traits != device.traits, _Contest(device, problem, traits).winner())
        device.trim()


class _Candidate:
    def __init__(self, plan: GpuPlan, inputs: list[DeviceTensor], output: DeviceTensor) -> None:
        self.plan, self._output, self._driver = plan, output, plan.device.driver
        commands = list(plan.commands(inputs, [output], self._driver.allocate))
        for kernel, buffers, _ in commands:
            for position, buffer in buffers:
                kernel.set_arg(position, buffer)
        self._commands = commands  # they keep the buffers alive
        self.repeat(1)
        self.seconds = min(self.sample() for _ in range(3))

    def repeat(self, calls: int) -> None:
        """Under CUDA a sample is then one graph, so that the host's time for launches does not hide short kernels."""
        self._calls = calls
        self._replay = self._driver.replay([command.kernel for command in self._commands] * calls)
        for _ in range(2):
            self._replay(())

    def sample(self) -> float:
        """Seconds for each call."""
        with self._driver.lock:
            self._wait()
            started = perf_counter()
            self._replay(())
            self._wait()
            return (perf_counter() - started) / self._calls

    def result(self) -> Array:
        nbytes = self._output.layout.nbytes
        self._driver.fill(self._output.buffer, nbytes, 0)
        self._replay(())
        return self._driver.download(self._output.buffer, nbytes)

    def _wait(self) -> None:
        """For our own stream only: to wait for the whole device would spoil another thread's capture."""
        self._driver.download(self._output.buffer, 1)


class _Contest:
    def __init__(self, device: Device, problem: Problem[Any], traits: Traits) -> None:
        self._device, self._problem, self._traits = device, problem, traits
        self._inputs = [_random_tensor(layout, device) for layout in problem.inputs]
        for tensor in self._inputs[1:]:
            tensor.packed = {}
        self._output = DeviceTensor(problem.output, device.driver.allocate(problem.output.nbytes), device)
        self._usual = self._candidate(choose(problem, traits))
        self._candidates = [self._usual]

    def winner(self) -> Winner:
        usual = self._usual
        for variant, tile in itertools.islice(self._challengers(), MOST_CANDIDATES - 1):
            with suppress(Declined, DeviceError):
                self._candidates.append(self._candidate(_choice(variant, tile, self._problem, self._traits)))
        best = self._fastest(list(dict.fromkeys([usual, *self._hopeful()])))
        if best is not usual and not np.array_equal(best.result(), usual.result()):
            names = (f"{each.plan.variant} {each.plan.tile}".strip() for each in (best, usual))
            message = f"{' and '.join(names)} differ on {self._problem}; run samebits-validate on this device"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            best = usual
        return Winner(best.plan.variant, best.plan.tile)

    def _candidate(self, choice: Choice) -> _Candidate:
        return _Candidate(GpuPlan(self._device, self._problem, choice), self._inputs, self._output)

    def _hopeful(self) -> list[_Candidate]:
        least = min(each.seconds for each in self._candidates)
        return [each for each in self._candidates if each.seconds <= _HOPELESS * least]

    def _challengers(self) -> Iterator[tuple[Variant, str]]:
        """The neighbours of the usual variant, and then by turns the tiles of those that came close."""
        problem, traits, usual = self._problem, self._traits, self._usual.plan
        variants = {each.name: each for each in _runnable(problem, traits)}
        names = [*usual.declined]
        with suppress(ArgumentError):
            names.append(choose(problem, traits, unfit={usual.variant: "it is the usual one"}).variant)
        is_settled = self._usual.seconds > _TINY_SECONDS and usual.variant in variants and variants[usual.variant].needs
        for variant in (variants[name] for name in names if name in variants):
            if (variant.needs or not is_settled) and _accepts(variant, problem, traits):
                yield variant, ""
        close = [variants[each.plan.variant] for each in self._hopeful() if each.plan.variant in variants]
        tiles = [[(variant, tile) for tile in tiles_of(variant, problem, traits)] for variant in close]
        yield from filter(None, itertools.chain(*itertools.zip_longest(*tiles)))

    def _fastest(self, candidates: list[_Candidate]) -> _Candidate:
        """By the least of several samples, taken in turns, since whatever else runs can only add to a time."""
        if len(candidates) == 1:
            return candidates[0]
        calls = min(math.ceil(_SAMPLE_SECONDS / self._usual.seconds), _MOST_CALLS)
        for each in candidates:
            each.repeat(calls)
        least = np.min([[each.sample() for each in candidates] for _ in range(_ROUNDS)], axis=0)
        least[candidates.index(self._usual)] /= _LEAST_GAIN
        return candidates[int(least.argmin())]


def _is_tunable(problem: Problem[Any]) -> bool:
    return problem.op.name in TUNED_OPS and problem.output.count > 0


def _runnable(problem: Problem[Any], traits: Traits) -> list[Variant]:
    """No emulation, and not the general variant, which is last."""
    return [each for each in variants_of(problem.op.name)[:-1] if each.needs in (None, *traits.arch.features)]


def _accepts(variant: Variant, problem: Problem[Any], traits: Traits) -> bool:
    try:
        return bool(launches_of(variant, problem, traits))
    except Declined:
        return False


def _choice(variant: Variant, tile: str, problem: Problem[Any], traits: Traits) -> Choice:
    tiled = tiles_of(variant, problem, traits)[tile] if tile else variant
    return Choice(variant.name, launches_of(tiled, problem, traits), {}, tile)


def _random_tensor(layout: Layout, device: Device) -> DeviceTensor:
    """Some hardware runs faster on zeros."""
    random, dtype = np.random.default_rng(0), NUMPY[layout.dtype]
    values = random.integers(0, 256, _PERIOD) if dtype.kind in "iu" else random.uniform(-1, 1, _PERIOD)
    return DeviceTensor(layout, device.driver.upload(np.resize(values.astype(dtype), layout.size)), device)
