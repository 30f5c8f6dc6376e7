"""Many plans as one list of launches, which is submitted with next to no Python: under CUDA, as one graph."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gpu.drivers.interface import Kernel, Replay
from gpu.runtime.device import Device
from gpu.runtime.plan import Allocate, GpuPlan, announce
from gpu.runtime.tensor import DeviceTensor


class Later(NamedTuple):
    """Stands for a buffer that is given when the recording runs."""

    key: Hashable


class Recording:
    """A kernel keeps its arguments between launches, so a plan that is added here must not run anywhere else."""

    def __init__(self, device: Device) -> None:
        self._driver = device.driver
        self._kernels: list[Kernel] = []
        self._labels: list[str] = []  # one for each kernel, with SAMEBITS_VERBOSE
        self._starts = [0]  # of each plan's kernels
        self._uses: dict[Hashable, list[tuple[Kernel, int]]] = defaultdict(list)
        self._held: list[Any] = []  # a kernel argument does not keep its buffer alive
        self._changed: set[Kernel] = set()  # since the last replay

    def add(
        self, plan: GpuPlan, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], scratch: Allocate
    ) -> int:
        """`scratch` gives the key for a buffer of some size. Returns the number of launches."""
        self._held.append(plan)
        for kernel, buffers, label in plan.commands(inputs, outputs, lambda n: Later(scratch(n))):
            for position, buffer in buffers:
                if isinstance(buffer, Later):
                    self._uses[buffer.key].append((kernel, position))
                else:
                    kernel.set_arg(position, buffer)
                    self._held.append(buffer)
            self._kernels.append(kernel)
            self._labels += [label] if label else []
        self._starts.append(len(self._kernels))
        return self._starts[-1] - self._starts[-2]

    def run(self, buffers: Mapping[Any, Any], changed: Iterable[Any], plan: int | None = None) -> None:
        """Runs all plans, or one. `changed` has the keys whose buffers are not those of the last run."""
        self._driver.require_same_process()
        for key in changed:
            for kernel, position in self._uses[key]:
                self._changed.add(kernel)
                kernel.set_arg(position, buffers[key])
        chosen = slice(None) if plan is None else slice(self._starts[plan], self._starts[plan + 1])
        announce(self._labels[chosen])
        if plan is None:
            self._replay(self._changed)
            self._changed.clear()
        else:
            self._driver.submit(self._kernels[chosen])

    @cached_property
    def _replay(self) -> Replay:
        return self._driver.replay(self._kernels)
