"""Many plans as one list of launches, which is submitted with next to no Python: under CUDA, as one graph."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gpu.drivers.interface import Kernel, Replay
from gpu.errors import LaunchError
from gpu.runtime.device import Device
from gpu.runtime.plan import Allocate, GpuPlan, announce
from gpu.runtime.tensor import DeviceTensor


class Later(NamedTuple):
    """Stands for a buffer that is given when the recording runs."""

    key: Hashable


class _Entry(NamedTuple):
    plan: GpuPlan
    inputs: Sequence[DeviceTensor]
    outputs: Sequence[DeviceTensor]
    kernels: list[Kernel]
    labels: list[str]  # one for each kernel, with SAMEBITS_VERBOSE


class Recording:
    """A kernel keeps its arguments between launches, so a plan that is added here must not run anywhere else."""

    def __init__(self, device: Device) -> None:
        self._driver = device.driver
        self._entries: list[_Entry] = []
        self._uses: dict[Hashable, list[tuple[Kernel, int]]] = defaultdict(list)
        self._held: list[Any] = []  # a kernel argument does not keep its buffer alive
        self._changed: set[Kernel] = set()  # since the last replay
        self.predecessors: Sequence[Sequence[int]] | None = None  # of each plan; by default, the one before it
        self.is_streamed = False  # as one graph, a long recording starts only once the host has handed over all of it

    def add(
        self, plan: GpuPlan, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], scratch: Allocate
    ) -> int:
        """`scratch` gives the key for a buffer of some size. Returns the number of launches."""
        self._entries.append(self._entry(plan, inputs, outputs, lambda nbytes: Later(scratch(nbytes))))
        return len(self._entries[-1].kernels)

    def run(self, buffers: Mapping[Any, Any], changed: Iterable[Any], plan: int | None = None) -> None:
        """Runs all plans, or one. `changed` has the keys whose buffers are not those of the last run."""
        self._driver.require_same_process()
        for key in changed:
            for kernel, position in self._uses[key]:
                self._changed.add(kernel)
                kernel.set_arg(position, buffers[key])
        try:
            if plan is None:
                announce(self._labels)
                self._replay(self._changed)
                self._changed.clear()
            else:
                announce(self._entries[plan].labels)
                self._driver.submit(self._entries[plan].kernels)
        except LaunchError as error:
            first = self._replace_refused(error)
            keys = [key for key, uses in self._uses.items() if uses]
            for number in range(first, len(self._entries)) if plan is None else [plan]:
                self.run(buffers, keys, number)
                keys = []

    def _entry(
        self, plan: GpuPlan, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], allocate: Allocate
    ) -> _Entry:
        commands = plan.commands(inputs, outputs, allocate)
        for kernel, buffers, _ in commands:
            for position, buffer in buffers:
                if isinstance(buffer, Later):
                    self._uses[buffer.key].append((kernel, position))
                else:
                    kernel.set_arg(position, buffer)
                    self._held.append(buffer)
        labels = [command.label for command in commands if command.label]
        return _Entry(plan, inputs, outputs, [command.kernel for command in commands], labels)

    def _replace_refused(self, error: LaunchError) -> int:
        """Gives the refused kernel's plan its next variant, with scratch of its own. Returns that plan's number."""
        number = next((n for n, entry in enumerate(self._entries) if error.kernel in entry.kernels), None)
        if number is None:
            raise error
        old = self._entries[number]
        old.plan.give_way(error)
        self._entries[number] = self._entry(old.plan, old.inputs, old.outputs, self._driver.allocate)
        for name in ("_replay", "_labels"):
            vars(self).pop(name, None)
        for uses in self._uses.values():
            uses[:] = [use for use in uses if use[0] not in old.kernels]
        self._changed.clear()
        return number

    @cached_property
    def _labels(self) -> list[str]:
        return [label for entry in self._entries for label in entry.labels]

    @cached_property
    def _replay(self) -> Replay:
        kernels = [kernel for entry in self._entries for kernel in entry.kernels]
        if self.is_streamed:
            return lambda _changed: self._driver.submit(kernels)
        return self._driver.replay(kernels, self.predecessors and self._among_kernels(self.predecessors))

    def _among_kernels(self, predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
        result: list[list[int]] = []
        ends: list[list[int]] = []  # a plan's last kernel, or if it has none, those that it would wait for
        for entry, plans in zip(self._entries, predecessors, strict=True):
            before = sorted({kernel for plan in plans for kernel in ends[plan]})
            for _ in entry.kernels:
                result.append(before)
                before = [len(result) - 1]
            ends.append(before)
        return result
