"""The executor: a trace whose steps have plans and whose values have buffers, on either backend."""

import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from layouts import ArgumentError, ArgumentTypeError
from layouts.tensor import BaseTensor
from opspec.backend import Plan
from samebits.ir.steps import Constant, Step, Tap, Trace, Value
from samebits.runtime.branches import MOST_STEPS, Branches
from samebits.runtime.pool import Need, Pool, Slot
from samebits.runtime.progress import watched
from samebits.runtime.targets import Target

OnTap = Callable[[str, str, BaseTensor], None]

_TIMED_SECONDS = 0.02  # for each step
_MOST_TIMED_RUNS = 30


class _Prepared:
    def __init__(self, source: Constant, tensor: BaseTensor) -> None:
        self.source, self.tensor = source, tensor


class Constants:
    """Each constant once on the host and once prepared, kept for as long as some shape's plan uses it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._copies: weakref.WeakValueDictionary[Any, _Prepared] = weakref.WeakValueDictionary()

    def prepared(self, constant: Constant) -> _Prepared:
        copy = self._copies.get(constant.digest)
        if copy is None:
            copy = self._copies[constant.digest] = _Prepared(constant, self._target.ops.prepare(constant.tensor))
        return copy


class Executable:
    """Inputs and outputs belong to the caller, and so does `state`: the values that stay in given tensors from run to
    run. Every other buffer is the pool's.

    Ctrl-C may cut any line short, and so does a fork for the child. So the recording and its buffers are marked as out
    of date before they change, and as current only afterwards.
    """

    def __init__(
        self,
        trace: Trace,
        target: Target,
        pool: Pool,
        constants: Constants,
        state: Mapping[Value, BaseTensor] | None = None,
        is_streamed: bool = False,
    ) -> None:
        self.trace, self._target, self._pool, self._is_streamed = trace, target, pool, is_streamed
        self.work = [step for step in trace.steps if step.launches or isinstance(step.op, Tap)]
        launching = [step for step in self.work if step.launches]
        self.plans = {step: self._plan(step) for step in watched(launching)}
        self.specialized: set[Step] = set()
        self.unspecialized: dict[Step, str] = {}  # why a step's specialization failed
        self.runs = 0
        used = {value.root: value.root.constant for step in self.work for value in step.inputs}
        self._constants = {value: constants.prepared(constant) for value, constant in used.items() if constant}
        self._fixed = {value: prepared.tensor for value, prepared in self._constants.items()} | dict(state or {})
        self._keep_shared_constants_only()
        self._inputs = list(trace.inputs.items())
        self._outputs = [(name, value, value.root) for name, value in trace.outputs.items()]
        self._external = dict.fromkeys([*trace.inputs.values(), *(root for _, _, root in self._outputs)])
        self._arrived: list[tuple[Step, Plan]] = []
        self._is_specializing = False
        self._is_recorded = False
        self._predecessors: list[list[int]] | None = None
        self._record()
        self.needs = self._tensor_needs() + self._scratch_needs
        # Several values of the state may lie in one tensor, which `Branches` would not see.
        may_branch = target.runs_branches and not state and len(launching) == len(self.work) <= MOST_STEPS
        branches = Branches(launching) if may_branch else None
        if branches:
            self.needs = branches.prolonged(self.needs)
        self.slots: dict[Hashable, Slot] = pool.assign(self.needs)
        if branches:
            self._predecessors = self._replay.predecessors = branches.predecessors(self.needs, self.slots)

    def allocate(self) -> None:
        self._pool.provide(self.needs, self.slots)

    def run(self, inputs: Mapping[str, BaseTensor], on_tap: OnTap | None = None) -> dict[str, BaseTensor]:
        """The inputs are on the backend already, in the trace's layouts. It does not wait for a device."""
        outputs, buffers, changed = self._bind(inputs)
        if on_tap is None:
            self._replay.run(buffers, changed)
        else:
            numbers = {step: number for number, step in enumerate(self.plans)}
            for step in self.work:
                if isinstance(step.op, Tap):
                    on_tap(step.name, step.op.port, self._tensor(step.inputs[0], buffers))
                else:
                    self._replay.run(buffers, changed, numbers[step])
                    changed = []
        self._bound_at = self._pool.allocations
        self.runs += 1
        if evidence := self.trace.evidence:
            self._target.watch(outputs.pop(evidence.output), evidence.judge)
        return outputs

    def measure(self, inputs: Mapping[str, BaseTensor]) -> dict[Step, float]:
        """Seconds for each step, run many times over on the data that it really gets."""
        _outputs, buffers, changed = self._bind(inputs)
        self._replay.run(buffers, changed)

        def seconds_each(number: int, count: int) -> float:
            self._target.synchronize()
            started = time.perf_counter()
            for _ in range(count):
                self._replay.run(buffers, (), number)
            self._target.synchronize()
            return (time.perf_counter() - started) / count

        return {
            step: seconds_each(number, min(_MOST_TIMED_RUNS, 1 + int(_TIMED_SECONDS / seconds_each(number, 1))))
            for number, step in enumerate(self.plans)
        }

    def plans_with_constant_weights(self) -> list[Plan]:
        """Tuning assumes that weights are packed only once."""
        steps = (step for step in self.plans if step.is_compute_bound and step.inputs[1].root in self._constants)
        return [self.plans[step] for step in steps]

    def specialize(self) -> None:
        """Starts to build kernels for this very shape. Each run swaps in those that have arrived."""
        if not self._is_specializing:
            for step, plan in self.plans.items():
                if step.is_compute_bound and self.launch_counts[step]:
                    fail = partial(self.unspecialized.__setitem__, step)
                    self._target.specialize(plan, partial(_arrive, self._arrived, step), fail)
            self._is_specializing = True

    def swap_in(self) -> None:
        while self._arrived:
            self._is_recorded = False
            step, self.plans[step] = self._arrived[0]
            self.specialized.add(step)
            del self._arrived[0]
        if not self._is_recorded:
            self._record()

    def _keep_shared_constants_only(self) -> None:
        """Lowering and folding make arrays anew for each shape, and the trace would hold on to all of them."""
        self.trace.ports = []
        for step in self.trace.steps:
            for value in (*step.inputs, *step.outputs):
                value.quantized = None
        for value, prepared in self._constants.items():
            value.constant = prepared.source

    def _plan(self, step: Step) -> Plan:
        try:
            return self._target.ops.plan(step.problem())
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"node {step.name!r}: {error}") from None

    def _record(self) -> None:
        self._replay, self._bound_at = self._target.replay(), -1
        self._replay.predecessors, self._replay.is_streamed = self._predecessors, self._is_streamed
        self._scratch_needs: list[Need] = []
        self.launch_counts: dict[Step, int] = {}
        self.scratch_bytes: dict[Step, int] = {}
        for time_step, step in enumerate(self.work):
            if step.launches:
                inputs, outputs = ([self._stand_in(value) for value in side] for side in (step.inputs, step.outputs))
                scratch = partial(self._scratch, time_step, len(self._scratch_needs))
                self.launch_counts[step] = self._replay.add(self.plans[step], inputs, outputs, scratch)
        self._is_recorded = True

    def _scratch(self, time_step: int, earlier: int, nbytes: int) -> Hashable:
        step, number = self.work[time_step], len(self._scratch_needs) - earlier
        self.scratch_bytes[step] = self.scratch_bytes.get(step, 0) + nbytes
        self._scratch_needs.append(
            Need((step, number), f"{step.name} (scratch {number})", nbytes, time_step, time_step)
        )
        return step, number

    def _stand_in(self, value: Value) -> Any:
        if value in self._fixed:
            return self._fixed[value]
        if value.root in self._fixed:
            return self._tensor(value, {})
        return self._target.stand_in(value.layout, value.root)

    def _tensor(self, value: Value, buffers: Mapping[Any, Any]) -> BaseTensor:
        root = value.root
        return self._target.tensor(value.layout, self._fixed[root].buffer if root in self._fixed else buffers[root])

    def _tensor_needs(self) -> list[Need]:
        needs: dict[Value, Need] = {}
        names: dict[str, int] = {}
        for time_step, step in enumerate(self.work):
            for root in (value.root for value in (*step.inputs, *step.outputs)):
                if root in needs:
                    needs[root] = needs[root]._replace(last=time_step)
                elif root not in self._fixed and root not in self._external:
                    names[step.name] = count = names.get(step.name, -1) + 1
                    name = f"{step.name} ({count})" if count else step.name
                    needs[root] = Need(root, name, root.layout.nbytes, time_step, time_step)
        return list(needs.values())

    def _bind(self, inputs: Mapping[str, BaseTensor]) -> tuple[dict[str, BaseTensor], dict[Any, Any], list[Any]]:
        """Fresh outputs, every key's buffer, and the keys whose buffers are new since the last run."""
        self.swap_in()
        is_stale = self._bound_at != self._pool.allocations
        if is_stale:
            self.allocate()
        buffers = {key: slot.buffer for key, slot in self.slots.items()}
        for name, value in self._inputs:
            buffers[value] = inputs[name].buffer
        outputs = {}
        for name, value, root in self._outputs:
            buffers[root] = self._target.ops.allocate(root.layout).buffer
            outputs[name] = self._target.tensor(value.layout, buffers[root])
        return outputs, buffers, list(buffers if is_stale else self._external)


def _arrive(arrived: list[tuple[Step, Plan]], step: Step, plan: Plan) -> None:
    arrived.append((step, plan))
