"""A user's kernel as the subject of a campaign, and the decorators that declare one."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gpu
from gpu.runtime.launch import Traits
from layouts import ArgumentError, ArgumentTypeError
from validation.cases.case import Case
from validation.cases.dice import Dice
from validation.checks.tolerance import Tolerance
from validation.own.accepts import Accepts
from validation.own.opencl import OpenclPlan, OpenclSource
from validation.own.trial import OwnTrial
from validation.runner.subject import REFERENCE, STREAMS, Check, Subject, Verdict, Watch, fault_of

Function = Callable[..., Any]


class OwnKernel(Subject):
    """Calling it calls the function that it was made from."""

    def __init__(self, function: Function, source: Path | None, accepts: Accepts, tolerance: Tolerance) -> None:
        self.name, self.op, self.needs_device = function.__name__, accepts.op, source is not None
        self._function, self._accepts, self._tolerance = function, accepts, tolerance
        self._source = None if source is None else OpenclSource(source)
        self.files = self._source.files if self._source else []  # the source, and the headers that it includes

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return self._function(*arguments, **keywords)
        except SystemExit as exit:  # with --jobs 0 it would end the command, perhaps with status 0
            raise RuntimeError(f"it called sys.exit({exit.code!r})") from exit

    def renamed(self, name: str) -> "OwnKernel":
        twin = copy.copy(self)
        twin.name = name
        return twin

    def families(self, seed: int) -> Sequence[Callable[[Dice], Case | None]]:
        return [self._accepts.draw] * STREAMS

    def checks(self, cases: int, traits: Traits | None) -> list[Check]:
        return [Check(self.name, cases, str(self._tolerance))]

    def from_string(self, string: str) -> Case:
        case: Case = super().from_string(string)
        if case.problem.op.name != self.op:
            raise ArgumentError(f"that is a case of {case.problem.op.name}, but {self.name} is a kernel for {self.op}")
        return case

    def judge(self, case: Case, device: str | None, only: str | None, is_huge: bool, watch: Watch) -> Iterator[Verdict]:
        watch(REFERENCE)
        trial = OwnTrial(case, self._tolerance)
        watch(self.name)
        if self._source is None:
            yield Verdict(self.name, fault_of(lambda: trial.check_function(self)))
            return
        backend, runs = gpu.on("opencl:" + (device or "").removeprefix("opencl:")), list[Any]()
        if fault := fault_of(lambda: runs.append(self(case.problem))):
            yield Verdict(self.name, fault)
            return
        plan = OpenclPlan(backend.device, self._source, self._function.__name__, runs[0], case.problem)
        yield Verdict(self.name, fault_of(lambda: trial.check_plan(plan), backend), plan.programs)


def opencl_kernel(
    op: str, file: str | Path, *, ulps: int = 0, atol: float = 0.0, rtol: float = 0.0, **accepts: Any
) -> Callable[[Function], OwnKernel]:
    """Declares the kernel in `file` that has the function's name. `function(problem)` returns a `Run`, or a list."""

    def declare(function: Function) -> OwnKernel:
        source = Path(inspect.getfile(function)).parent / file
        return OwnKernel(function, source, _accepts(op, accepts), Tolerance(ulps, atol, rtol))

    return declare


def python_kernel(
    op: str, *, ulps: int = 0, atol: float = 0.0, rtol: float = 0.0, **accepts: Any
) -> Callable[[Function], OwnKernel]:
    """Declares `function(problem, inputs, outputs)`. It returns the logical results, or fills the outputs' buffers."""
    return lambda function: OwnKernel(function, None, _accepts(op, accepts), Tolerance(ulps, atol, rtol))


def _accepts(op: str, keywords: dict[str, Any]) -> Accepts:
    known = [*(each.name for each in dataclasses.fields(Accepts)[1:]), "ulps", "atol", "rtol"]
    if unknown := [name for name in keywords if name not in known]:
        raise ArgumentTypeError(f"a declaration takes no {unknown[0]!r}; use some of {', '.join(known)}")
    return Accepts(op, **keywords)
