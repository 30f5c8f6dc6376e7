"""Many plans as one list of launches, which is enqueued with next to no Python."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpu.drivers.opencl.enqueue import Enqueue
from gpu.runtime.device import Device
from gpu.runtime.plan import Allocate, GpuPlan
from gpu.runtime.tensor import DeviceTensor


class Later(NamedTuple):
    """Stands for a buffer that is given when the recording runs."""

    key: Hashable


class Recording:
    """A kernel keeps its arguments between launches, so a plan that is added here must not run anywhere else."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._launches: list[Enqueue] = []
        self._starts = [0]  # of each plan's launches
        self._uses: dict[Hashable, list[tuple[Any, int]]] = defaultdict(list)
        self._held: list[Any] = []  # a kernel argument does not keep its buffer alive

    def add(
        self, plan: GpuPlan, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], scratch: Allocate
    ) -> int:
        """`scratch` gives the key for a buffer of some size. Returns the number of launches."""
        self._held.append(plan)
        for kernel, buffers, enqueue in plan.commands(inputs, outputs, lambda n: Later(scratch(n))):
            for position, buffer in buffers:
                if isinstance(buffer, Later):
                    self._uses[buffer.key].append((kernel, position))
                else:
                    kernel.set_arg(position, buffer)
                    self._held.append(buffer)
            self._launches.append(enqueue)
        self._starts.append(len(self._launches))
        return self._starts[-1] - self._starts[-2]

    def run(self, buffers: Mapping[Any, Any], changed: Iterable[Any], plan: int | None = None) -> None:
        """Runs all plans, or one. `changed` has the keys whose buffers are not those of the last run."""
        self._device.require_same_process()
        for key in changed:
            for kernel, position in self._uses[key]:
                kernel.set_arg(position, buffers[key])
        launches = self._launches if plan is None else self._launches[self._starts[plan] : self._starts[plan + 1]]
        for enqueue in launches:
            enqueue()
