"""Launches that are bound to a device, so that a run only sets buffers and enqueues."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from gpu.drivers.interface import Kernel
from gpu.errors import LaunchError
from gpu.runtime.choice import Choice
from gpu.runtime.device import Device
from gpu.runtime.launch import Constant, Input, Launch, Output, Packed, Scratch
from gpu.runtime.programs import verbosity
from gpu.runtime.tensor import DeviceTensor, new_output
from opspec.backend import Plan
from opspec.op import Problem

Allocate = Callable[[int], Any]


class Command(NamedTuple):
    """A kernel that lacks only its buffers, each given with its position among the arguments."""

    kernel: Kernel
    buffers: list[tuple[int, Any]]
    label: str | None  # what SAMEBITS_VERBOSE prints at each launch


def announce(labels: Sequence[str]) -> None:
    for label in labels:
        print(f"samebits: {label}", file=sys.stderr)


class GpuPlan(Plan):
    def __init__(self, device: Device, problem: Problem[Any], choice: Choice) -> None:
        self.device, self.problem = device, problem
        self.variant, self.launches, self.declined, self.tile, self.is_tuned = choice
        label = f"{problem.op.name}/{self.variant} {problem}" if verbosity() else None
        self._bound = _BoundLaunches(device, self.launches, len(problem.inputs), len(problem.outputs), label)
        self.successor: Callable[[LaunchError], GpuPlan] | None = None  # makes the next variant's plan

    def give_way(self, error: LaunchError) -> None:
        """Becomes the next variant's plan, or raises the error if there is none."""
        if self.successor is None:
            raise error
        vars(self).update(vars(self.successor(error)))

    @property
    def scratch_bytes(self) -> int:
        return sum(need.nbytes for need in self._bound.needs if isinstance(need, Scratch))

    def run(
        self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], allocate: Allocate | None = None
    ) -> None:
        """Scratch comes from `allocate`, by default the device's pool."""
        try:
            self._bound.run(inputs, [tensor.buffer for tensor in outputs], allocate or self.device.driver.allocate)
        except LaunchError as error:
            self.give_way(error)
            self.run(inputs, outputs)

    def results(self, inputs: Sequence[DeviceTensor]) -> DeviceTensor | tuple[DeviceTensor, ...]:
        """Runs into fresh tensors. Returns the one output, or a tuple of them."""
        device, layouts = self.device, self.problem.outputs
        if len(layouts) == 1:
            output = new_output(layouts[0], device)
            try:
                self._bound.run(inputs, [output.buffer], device.driver.allocate)
            except LaunchError as error:
                self.give_way(error)
                self.run(inputs, [output])
            return output
        outputs = tuple([new_output(layout, device) for layout in layouts])
        self.run(inputs, outputs)
        return outputs

    def commands(
        self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor], allocate: Allocate
    ) -> list[Command]:
        """What `run` would enqueue. Only the packing of prepared inputs happens now."""
        try:
            return list(self._bound.commands(inputs, [tensor.buffer for tensor in outputs], allocate))
        except LaunchError as error:
            self.give_way(error)
            return self.commands(inputs, outputs, allocate)


class _BoundLaunches:
    """A run's buffers form one list: inputs, outputs, then one for each of `needs`."""

    def __init__(
        self, device: Device, launches: Sequence[Launch], inputs: int, outputs: int, label: str | None
    ) -> None:
        self._device, self._driver = device, device.driver
        self._constants: dict[Constant, Any] = {}
        arguments = [argument for launch in launches for argument in launch.arguments]
        self.needs = list(dict.fromkeys(a for a in arguments if isinstance(a, (Scratch, Packed))))
        self._read_inputs = sorted({argument.number for argument in arguments if isinstance(argument, Input)})
        early = [launch.arguments[position] for launch in launches for position in launch.reads_early]
        self._early_inputs = [argument.number for argument in early if isinstance(argument, Input)]
        self._packers = {
            need: _BoundLaunches(device, need.launches, inputs, 1, label)
            for need in self.needs
            if isinstance(need, Packed)
        }
        self._steps = [self._bind(launch, inputs, outputs, label) for launch in launches]
        self._kernels = [step.kernel for step in self._steps]
        self._labels = [step.label for step in self._steps if step.label]

    def _bind(self, launch: Launch, inputs: int, outputs: int, label: str | None) -> Command:
        """Its buffers are given by their places in a run's list."""
        kernel = self._device.programs.kernel(launch)
        varying = []
        for position, argument in enumerate(launch.arguments):
            if isinstance(argument, (Input, Output)):
                varying.append((position, argument.number + (inputs if isinstance(argument, Output) else 0)))
            elif isinstance(argument, (Scratch, Packed)):
                varying.append((position, inputs + outputs + self.needs.index(argument)))
            elif isinstance(argument, Constant):
                if argument not in self._constants:
                    self._constants[argument] = self._driver.upload_table(argument.values)
                    self._driver.freeze(self._constants[argument])
                kernel.set_arg(position, self._constants[argument])
            else:
                kernel.set_arg(position, argument)
        return Command(kernel, varying, label and f"{launch.kernel} {launch.groups} x {launch.group_size} {label}")

    def run(self, inputs: Sequence[DeviceTensor], outputs: list[Any], allocate: Allocate) -> None:
        buffers = self._buffers(inputs, outputs)
        with self._driver.lock:
            if self._early_inputs:
                self._freeze_prepared(inputs)
            for need in self.needs:
                if isinstance(need, Scratch):
                    buffers.append(allocate(need.nbytes))
                else:
                    buffers.append(self._pack(need, need.key, inputs, allocate))
            for kernel, varying, _ in self._steps:
                for position, slot in varying:
                    kernel.set_arg(position, buffers[slot])
            if self._labels:
                announce(self._labels)
            self._driver.submit(self._kernels)

    def commands(self, inputs: Sequence[DeviceTensor], outputs: list[Any], allocate: Allocate) -> Iterator[Command]:
        buffers = self._buffers(inputs, outputs)
        for number in self._read_inputs:
            inputs[number].keep_buffer()
        self._freeze_prepared(inputs)
        for need in self.needs:
            if isinstance(need, Scratch):
                buffers.append(allocate(need.nbytes))
                continue
            # A graph may pair the same codes with other scales, or with scales that change from run to run.
            read = [inputs[a.number] for launch in need.launches for a in launch.arguments if isinstance(a, Input)]
            if all(tensor.packed is not None for tensor in read):
                key = (need.key, *(tensor for tensor in read if tensor is not inputs[need.source]))
                buffers.append(self._pack(need, key, inputs, self._driver.allocate))
            else:
                buffers.append(allocate(need.nbytes))
                yield from self._packers[need].commands(inputs, buffers[-1:], allocate)
        for kernel, varying, label in self._steps:
            yield Command(kernel, [(position, buffers[slot]) for position, slot in varying], label)

    def _buffers(self, inputs: Sequence[DeviceTensor], outputs: list[Any]) -> list[Any]:
        """An input that is read only in its packed form may have released its buffer."""
        buffers = [None] * len(inputs) + outputs
        for number in self._read_inputs:
            buffers[number] = inputs[number].buffer
        return buffers

    def _freeze_prepared(self, inputs: Sequence[DeviceTensor]) -> None:
        for number in self._early_inputs:
            if inputs[number].packed is not None:
                self._driver.freeze(inputs[number].buffer)

    def _pack(self, need: Any, key: Any, inputs: Sequence[DeviceTensor], allocate: Allocate) -> Any:
        kept = inputs[need.source].packed
        if kept and (buffer := kept.get(key)) is not None:
            return buffer
        buffer = allocate(need.nbytes) if kept is None else self._driver.allocate(need.nbytes)
        with nullcontext() if kept is None else self._driver.uncaptured():  # later calls will read it too
            self._packers[need].run(inputs, [buffer], allocate)
        if kept is not None:
            kept[key] = buffer
            self._driver.freeze(buffer)
            if need.unpacking:
                source, unpacker = inputs[need.source], _BoundLaunches(self._device, need.unpacking, 1, 1, None)
                source.release(partial(unpacker._unpacked, DeviceTensor(source.layout, buffer, self._device)))
        return buffer

    def _unpacked(self, packed: DeviceTensor) -> Any:
        """`packed` has the layout of the result."""
        self._driver.require_same_process()
        buffer = self._driver.allocate(packed.layout.nbytes)
        with self._driver.uncaptured():
            self.run([packed], [buffer], self._driver.allocate)
        return buffer
