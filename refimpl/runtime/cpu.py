"""The CPU backend."""

import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from layouts import Layout, Tensor
from layouts.forks import hold_across_forks
from layouts.ieee import ieee_arithmetic
from layouts.layout import too_large
from layouts.placement import zero_tails
from layouts.tensor import BaseTensor
from opspec import Ops
from opspec.backend import Plan
from opspec.integer_clamps import stages_of
from opspec.op import Problem
from opspec.overflows import CheckedBackend
from refimpl.runtime.stages import StagedPlan

# Computes again on whatever the same buffers then hold. It knows them by address, and keeps none of them alive.
Repeat = Callable[[], None]
# Writes the logical elements of the outputs. It is never called when they are all empty.
Compute = Callable[[Sequence[Tensor], Sequence[Tensor]], Repeat | None]

_IMPORTING = threading.RLock()
for _lock in (ffi.lib._lock, global_compiler_lock, _IMPORTING):
    hold_across_forks(_lock)


def in_turn(parts: Sequence[Repeat]) -> Repeat:
    def repeat() -> None:
        for part in parts:
            part()

    return parts[0] if len(parts) == 1 else repeat


class CpuPlan(Plan):
    def __init__(self, problem: Problem[Any]) -> None:
        self.problem, self.variant, self.declined = problem, "reference", {}
        self._compute: Compute | None = None
        self._with_tails = [number for number, y in enumerate(problem.outputs) if y.written != y.shape]
        if any(layout.count for layout in problem.outputs):
            with _IMPORTING:
                module = importlib.import_module(f"refimpl.ops.{problem.op.implementation}")
            self._compute = module.build(problem)

    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.run_to_repeat(inputs, outputs)

    def run_to_repeat(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Repeat | None:
        """A repeat skips most of the Python, which a layer has pushed out of cache. Call it in `ieee_arithmetic`."""
        if self._compute is None:
            return None
        with ieee_arithmetic():
            repeat = self._compute(inputs, outputs)
        for number in self._with_tails:
            zero_tails(outputs[number].layout, outputs[number].buffer)
        return None if self._with_tails else repeat


class CpuBackend(Ops, CheckedBackend):
    name = "cpu"
    tensor_type = Tensor

    def plan(self, problem: Problem[Any]) -> Plan:
        _require_memory(problem)
        if stages := stages_of(problem):
            return StagedPlan(problem, stages, self.plan)
        with ieee_arithmetic():
            return CpuPlan(problem)

    def allocate(self, layout: Layout) -> Tensor:
        return allocate(layout)

    def resident(self, tensor: BaseTensor) -> Tensor:
        return tensor if isinstance(tensor, Tensor) else Tensor(tensor.layout, tensor.raw())


def allocate(layout: Layout) -> Tensor:
    try:
        return Tensor.allocate(layout)
    except MemoryError:
        raise too_large(layout) from None


def _require_memory(problem: Problem[Any]) -> None:
    """Planning builds tables in proportion to the output, so an impossible output must be refused before that."""
    for layout in problem.outputs:
        try:
            np.empty(layout.count * layout.itemsize, np.uint8)  # untouched pages cost nothing
        except MemoryError:
            raise too_large(layout) from None
