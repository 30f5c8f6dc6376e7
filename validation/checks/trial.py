"""Runs one case on the reference and on a device, and judges the raw buffers."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Protocol

import numpy as np

import refimpl
from gpu import DeviceTensor, GpuBackend
from gpu.runtime.device import Device
from gpu.runtime.launch import Packed
from gpu.runtime.plan import GpuPlan
from layouts import Layout, Tensor
from layouts.dtypes import NUMPY, Array
from layouts.placement import read_logical, write_logical
from validation.cases.case import Case
from validation.checks.compare import difference, shown
from validation.checks.definition import departure
from validation.checks.guards import NAN_POISON, OTHER_POISON, OUTPUT_POISON, Guarded
from validation.checks.invariance import variance
from validation.checks.oracle import Estimate, clamped_integers, final_bounds
from validation.ops import cases_module


class Runnable(Protocol):
    """One of our plans, or the launches of a user's kernel."""

    device: Device

    def run(
        self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], allocate: Callable[[int], Any]
    ) -> None: ...


class Trial:
    """Each check returns None, or what went wrong. The two backends see different poison around the same values."""

    def __init__(self, case: Case) -> None:
        self.problem = case.problem
        self.values = case.inputs()
        inputs, outputs = self._inputs(OTHER_POISON), self._outputs()
        before = [each.whole.copy() for each in inputs]
        refimpl.backend.plan(self.problem).run(
            _tensors(inputs, self.problem.inputs), _tensors(outputs, self.problem.outputs)
        )
        self.results = [
            read_logical(y, each.elements(y)) for y, each in zip(self.problem.outputs, outputs, strict=True)
        ]
        self._expected_in_place = self._expected(OUTPUT_POISON)
        self._reference_fault = next(self._faults(inputs, before, outputs), None)

    def check_reference(self, with_oracle: bool = True) -> str | None:
        if self._reference_fault or not with_oracle or not any(y.count for y in self.problem.outputs):
            return self._reference_fault
        oracle = cases_module(self.problem.op.name).oracle
        with np.errstate(all="ignore"):
            claims, exact = oracle(self.problem, self.values), clamped_integers(oracle, self.problem, self.values)
        for claim, result in zip(claims, self.results, strict=True):
            if exact is not None:  # an estimate still says where the post-ops apply
                is_claimed = final_bounds(claim, self.problem).known if isinstance(claim, Estimate) else True
                claim = np.where(is_claimed, exact, result)
            if not isinstance(claim, Estimate):
                dense = Layout(result.shape, result.dtype)
                if fault := difference(dense, np.ascontiguousarray(claim).reshape(-1), result.reshape(-1)):
                    return f"against the oracle, {fault}"
                continue
            bounds = final_bounds(claim, self.problem)
            for index in map(tuple, np.argwhere(bounds.violated_by(result)).tolist()):
                allowed = f"{bounds.low[index]:.9g} to {bounds.high[index]:.9g}"
                return f"at logical index {list(index)} the oracle allows {allowed}, got {shown(result, index)}"
        return departure(self.problem, self.values, self.results) or variance(self.problem, self.values, self.results)

    def check_plan(self, plan: Runnable) -> str | None:
        """As with `out=`: padding must keep its poison."""
        device, scratch = plan.device, list[Guarded]()

        def allocate(nbytes: int) -> Any:
            scratch.append(Guarded("scratch", nbytes, NAN_POISON))
            return scratch[-1].upload(device)

        inputs, outputs = list(map(copy, self._device_inputs)), self._outputs()
        before = [each.whole for each in inputs]
        sources, targets = (
            [DeviceTensor(layout, each.upload(device), device) for each, layout in zip(*side, strict=True)]
            for side in ((inputs, self.problem.inputs), (outputs, self.problem.outputs))
        )
        plan.run(sources, targets, allocate)
        for each in (*inputs, *outputs, *scratch):
            each.whole = each.download(device)
        return next(self._faults(inputs, before, outputs, scratch), None) or self._unpacking_fault(plan)

    def check_fresh(self, backend: GpuBackend, plan: GpuPlan) -> str | None:
        """Into recycled buffers, which must come back with zeros in their padding. A GPU has time for it twice."""
        layouts = self.problem.inputs
        sources = [backend.resident(tensor) for tensor in _tensors(self._device_inputs, layouts)]
        wanted = self._expected(0)
        for _ in range(2 if backend.device.traits.is_gpu else 1):
            dirty = [
                backend.device.driver.upload(np.full(y.nbytes, NAN_POISON, np.uint8)) for y in self.problem.outputs
            ]
            dirty.clear()
            targets = [backend.allocate(y) for y in self.problem.outputs]
            plan.run(sources, targets)
            for target, expected in zip(targets, wanted, strict=True):
                if fault := difference(target.layout, expected, target.raw()):
                    return f"in a fresh output, {fault}"
        return None

    def _unpacking_fault(self, plan: Runnable) -> str | None:
        """A prepared input that gives up its buffer for a packed form must still hold what it did."""
        launches = plan.launches if isinstance(plan, GpuPlan) else ()
        arguments = (argument for launch in launches for argument in launch.arguments)
        if not any(isinstance(each, Packed) and each.unpacking for each in arguments):
            return None
        backend, given = GpuBackend(plan.device), _tensors(self._device_inputs, self.problem.inputs)
        prepared = [backend.prepare(tensor) for tensor in given]
        plan.run(prepared, [backend.allocate(y) for y in self.problem.outputs], plan.device.driver.allocate)
        faults = (difference(a.layout, a.raw(), b.raw()) for a, b in zip(given, prepared, strict=True))
        return next((f"in a prepared input, {fault}" for fault in faults if fault), None)

    @cached_property
    def _device_inputs(self) -> list[Guarded]:
        return self._inputs(NAN_POISON)

    def _expected(self, elsewhere: int) -> list[Array]:
        return [_buffer_of(*each, elsewhere) for each in zip(self.problem.outputs, self.results, strict=True)]

    def _inputs(self, poison: int) -> list[Guarded]:
        given = enumerate(zip(self.problem.inputs, self.values, strict=True))
        return [Guarded.holding(f"input {number}", layout, values, poison) for number, (layout, values) in given]

    def _outputs(self) -> list[Guarded]:
        return [Guarded(f"output {n}", layout.nbytes, OUTPUT_POISON) for n, layout in enumerate(self.problem.outputs)]

    def _faults(
        self, inputs: list[Guarded], before: list[Array], outputs: list[Guarded], scratch: Sequence[Guarded] = ()
    ) -> Iterator[str]:
        for each, original in zip(inputs, before, strict=True):
            if not np.array_equal(each.whole, original):
                yield f"{each.label} or its guards were changed"
        for each in (*outputs, *scratch):
            if fault := each.breach():
                yield fault
        for each, layout, expected in zip(outputs, self.problem.outputs, self._expected_in_place, strict=True):
            if fault := difference(layout, expected, each.elements(layout)):
                yield f"in {each.label}, {fault}"


def _tensors(buffers: Sequence[Guarded], layouts: Sequence[Layout]) -> list[Tensor]:
    return [Tensor(layout, each.elements(layout)) for each, layout in zip(buffers, layouts, strict=True)]


def _buffer_of(layout: Layout, values: Array, elsewhere: int) -> Array:
    """The whole buffer: the values, zeros in the tail lanes that the op owns, and the byte `elsewhere`."""
    buffer = np.full(layout.nbytes, elsewhere, np.uint8).view(NUMPY[layout.dtype])
    if layout.written != layout.shape:
        with_tails = layout.replace(shape=layout.written)
        write_logical(with_tails, buffer, np.zeros(layout.written, buffer.dtype))
    write_logical(layout, buffer, values)
    return buffer
