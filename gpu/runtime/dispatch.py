"""The GPU backend: check, describe, choose, launch."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from cachetools import FIFOCache

from gpu.arch import PORTABLE
from gpu.drivers.cuda import arrays as cuda_arrays
from gpu.drivers.cuda.arrays import cuda_ordinal
from gpu.drivers.cuda.streams import chosen_source, torch_stream
from gpu.drivers.opencl import arrays as opencl_arrays
from gpu.drivers.opencl.arrays import is_opencl_array
from gpu.errors import DeviceError
from gpu.runtime.choice import Choice, choose
from gpu.runtime.cuda_tensors import as_torch, from_cuda_array, target_for
from gpu.runtime.device import Device
from gpu.runtime.devices import full_name, open_device, open_for_cuda_array
from gpu.runtime.fallback import first_working_plan, replaceable_plan
from gpu.runtime.launch import Declined, Traits
from gpu.runtime.plan import GpuPlan
from gpu.runtime.tensor import DeviceTensor, new_output
from gpu.runtime.tuning import checked_seconds, recorded_choice, tune
from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.dtypes import dtype_name
from layouts.ieee import ieee_arithmetic
from layouts.layout import too_large
from layouts.tensor import BaseTensor
from opspec import CompressedWeights, Ops
from opspec.backend import PLANS_KEPT, Padding, Plan, Post
from opspec.op import Op, Problem
from opspec.overflows import CheckedBackend

_traced: ContextVar[list[Plan] | None] = ContextVar("traced", default=None)


class GpuBackend(Ops, CheckedBackend):
    """Every op on one device. Make one with `gpu.on`."""

    name = "gpu"
    tensor_type = DeviceTensor

    def __init__(self, device: Any = None, variants: Mapping[str, str] | None = None, portable: bool = False) -> None:
        super().__init__()
        self._choice, self._variants, self._portable = device, dict(variants or {}), portable
        self._followers: dict[Device, GpuBackend] = {}
        for op_name in self._variants:
            if op_name not in vars(Ops):
                raise ArgumentError(f"variants: there is no op {op_name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        name = self._choice if self._choice is None or isinstance(self._choice, str) else full_name(self.device)
        return GpuBackend, (name, self._variants, self._portable)

    @cached_property
    def device(self) -> Device:
        return open_device(self._choice)

    def synchronize(self) -> None:
        """Waits for all work on the device."""
        self.device.synchronize()

    def plan(self, problem: Problem[Any], variant: str | None = None) -> GpuPlan:
        device = self.device
        device.driver.require_same_process()
        for layout in (*problem.inputs, *problem.outputs):
            if layout.nbytes > device.driver.description.largest_buffer:
                raise too_large(layout, device.name)
        device.trim()
        if variant is None and (measured := self._measured_choice(problem)):
            with suppress(Declined, DeviceError):
                return replaceable_plan(device, problem, self._traits, measured, {})
        return first_working_plan(device, problem, self._traits, variant or self._variants.get(problem.op.name), {})

    def choose(self, problem: Problem[Any], variant: str | None = None) -> Choice:
        """The variant and the launches that a plan would have without tuning. It builds nothing."""
        with ieee_arithmetic():
            return choose(problem, self._traits, variant or self._variants.get(problem.op.name))

    def tune(self, plans: Collection[Any], seconds: float | None = None) -> bool:
        """Times the variants and tiles for these plans of `trace`, and remembers the fastest, on disk too.

        It starts on no plan after `seconds`, if that is given. Later calls take the winners.
        Returns whether any of the plans is not the winner.
        """
        if not isinstance(plans, Collection) or not all(isinstance(plan, GpuPlan) for plan in plans):
            raise ArgumentTypeError("tune: plans must be a list of plans, as gpu.trace() collects them")
        seconds, is_outdated = checked_seconds(seconds, "seconds"), False
        for device in dict.fromkeys(plan.device for plan in plans):
            device.driver.require_same_process()
            own = [plan for plan in plans if plan.device is device and plan.problem.op.name not in self._variants]
            backend = GpuBackend(device, self._variants, self._portable)
            with ieee_arithmetic():
                tune(device, [plan.problem for plan in own if not plan.is_tuned], backend._traits, seconds)
            for plan in own:
                if not plan.is_tuned and (winner := backend._measured_choice(plan.problem)):
                    plan.is_tuned = (winner.variant, winner.tile) == (plan.variant, plan.tile)
                    is_outdated |= not plan.is_tuned
        for each in (self, *self._followers.values()) if is_outdated else ():
            each._plans = FIFOCache(PLANS_KEPT)
        return is_outdated

    @property
    def _traits(self) -> Traits:
        return self.device.traits._replace(arch=PORTABLE) if self._portable else self.device.traits

    def _measured_choice(self, problem: Problem[Any]) -> Choice | None:
        with ieee_arithmetic():
            return None if problem.op.name in self._variants else recorded_choice(self.device, problem, self._traits)

    def allocate(self, layout: Layout) -> DeviceTensor:
        return new_output(layout, self.device)

    def resident(self, tensor: BaseTensor) -> DeviceTensor:
        device = self.device
        if not isinstance(tensor, DeviceTensor):
            return DeviceTensor(tensor.layout, device.driver.upload(tensor.raw()), device)
        if tensor.device is not device:
            raise ArgumentError(f"operands are on different devices or queues ({device}); move them with to_device")
        return tensor

    def zeros(self, shape: Sequence[int], dtype: Any = "f32", format: str = "plain", padding: Padding = None) -> Any:
        layout = Layout(shape, dtype, format, padding)
        self.device.trim()
        tensor = DeviceTensor(layout, self.device.driver.allocate(layout.nbytes), self.device)
        self.device.driver.fill(tensor.buffer, layout.nbytes, 0)
        return tensor

    def to_device(self, x: Any) -> Any:
        """Any array, tensor or compressed weights on this device, in the layout that it has."""
        if isinstance(x, CompressedWeights):
            return x.with_parts(self.to_device)
        tensor = self.tensor(x) if cuda_ordinal(x) is None else GpuBackend().tensor(x)
        if isinstance(tensor, DeviceTensor) and tensor.device is not self.device:
            tensor = Tensor(tensor.layout, tensor.raw())
        self.device.trim()
        return self.resident(tensor)

    def prepare(self, weights: Any) -> Any:
        return Ops.prepare(self.following(weights), weights)

    def tensor(self, value: Any, argument: str = "x") -> BaseTensor:
        if is_opencl_array(value):
            layout, device = Layout(value.shape, dtype_name(value.dtype, argument)), self.following(value).device
            return DeviceTensor(layout, opencl_arrays.buffer_of(value, device.driver, argument), device)
        if cuda_ordinal(value) is not None:
            return self._from_cuda_array(value, argument, takes_bool=False)
        return super().tensor(value, argument)

    def flags(self, value: Any, argument: str) -> BaseTensor:
        if cuda_ordinal(value) is not None:
            return self._from_cuda_array(value, argument, takes_bool=True)
        return self.tensor(value, argument) if is_opencl_array(value) else super().flags(value, argument)

    @contextmanager
    def serving(self, operands: Collection[Any]) -> Iterator[Callable[..., Any]]:
        """Inside, work goes onto the stream of the operands' library. The function gives results in its kind."""
        source = cuda_arrays.stream_source(each for each in operands if cuda_ordinal(each) is not None)
        token = chosen_source.set(source or chosen_source.get())
        try:
            yield as_torch if source is torch_stream else lambda result, is_bool=False: result
        finally:
            chosen_source.reset(token)

    def call(
        self,
        op_type: type[Op],
        parameters: tuple[Any, ...],
        operands: Sequence[Any],
        format: str | None = None,
        dtype: Any = None,
        padding: Padding = None,
        post: Post = None,
        out: Any = None,
    ) -> Any:
        backend = self if self._choice is not None else self.following(*operands, out)
        if out is None and operands and type(operands[0]) is DeviceTensor and operands[0].packed is None:
            # Small kernels are over sooner than their call, so a repeat with all on the device takes a short way.
            device, layouts = backend.device, []
            for operand in operands:
                if type(operand) is not DeviceTensor or operand.device is not device:
                    break
                layouts.append(operand.layout)
            else:
                _, plan = backend._kept_plan(op_type, (parameters, format, dtype, padding), post, None, layouts)
                if plan is not None and _traced.get() is None:
                    return plan.results(operands)
        for value in (*operands, out):
            if cuda_ordinal(value) is not None:
                return backend._call_on_cuda_arrays(op_type, parameters, operands, (format, dtype, padding, post), out)
        return Ops.call(backend, op_type, parameters, operands, format, dtype, padding, post, out)

    def _call_on_cuda_arrays(
        self, op_type: type[Op], parameters: tuple[Any, ...], operands: Sequence[Any], options: Any, out: Any
    ) -> Any:
        with self.serving((*operands, out)) as deliver:
            try:
                tensors = [
                    value if cuda_ordinal(value) is None else self._borrowed(value, op_type.input_name(number), False)
                    for number, value in enumerate(operands)
                ]
                has_target = cuda_ordinal(out) is not None
                target, is_direct = target_for(out, self, self._device_of(out, "out")) if has_target else (out, True)
            except (ArgumentError, ArgumentTypeError) as error:
                raise type(error)(f"{op_type.name}: {error}") from None
            result = self.call(op_type, parameters, tensors, *options, target)  # type: ignore[call-arg]
            if out is None:
                return tuple(map(deliver, result)) if type(result) is tuple else deliver(result)
            if not is_direct:
                cuda_arrays.write_back(target, out)
            return out

    def _from_cuda_array(self, array: Any, argument: str, takes_bool: bool) -> DeviceTensor:
        with self.serving([array]):
            return self.following(array)._borrowed(array, argument, takes_bool)

    def _borrowed(self, array: Any, argument: str, takes_bool: bool) -> DeviceTensor:
        return from_cuda_array(array, self, self._device_of(array, argument), argument, takes_bool)

    def _device_of(self, array: Any, argument: str) -> Device:
        ordinal = cuda_ordinal(array)
        if ordinal is None or open_for_cuda_array(ordinal) is not self.device:
            raise ArgumentError(f"{argument} is on cuda:{ordinal}, but the work is on {self.device}; move it there")
        return self.device

    def following(self, *values: Any) -> "GpuBackend":
        """With no device of its own choosing, a backend works where its operands are."""
        for value in values if self._choice is None else ():
            if type(value) is DeviceTensor:
                device = value.device
            elif is_opencl_array(value) and value.queue is not None:
                device = open_device(value.queue)
            elif (ordinal := cuda_ordinal(value)) is not None:
                device = open_for_cuda_array(ordinal)
            else:
                continue
            if device not in self._followers:
                self._followers[device] = GpuBackend(device, self._variants, self._portable)
            return self._followers[device]
        return self

    def _execute(
        self, plan: Plan, operands: Sequence[Any], inputs: Sequence[Any], out: Any, target: Any, wants_tensor: bool
    ) -> Any:
        if (plans := _traced.get()) is not None:
            plans.append(plan)
        return Ops._execute(self, plan, operands, inputs, out, target, wants_tensor)

    def _overlap(self, out: Any, target: BaseTensor, operand: Any, tensor: BaseTensor) -> bool:
        if not (isinstance(target, DeviceTensor) and isinstance(tensor, DeviceTensor)):
            return super()._overlap(out, target, operand, tensor)
        if tensor.is_released:
            return False
        if out is target and operand is tensor:
            if target.buffer.int_ptr == tensor.buffer.int_ptr:
                return target.layout.overlaps(tensor.layout)
            return target.device is tensor.device and target.device.driver.intersect(target.buffer, tensor.buffer)
        (buffer, span), (other_buffer, other) = _byte_span(out), _byte_span(operand)
        return buffer == other_buffer and max(span.start, other.start) < min(span.stop, other.stop)

    def _write_back(self, written: BaseTensor, target: BaseTensor, out: Any) -> None:
        if not isinstance(target, DeviceTensor):
            super()._write_back(written, target, out)
        elif out is not target:
            opencl_arrays.write_back(target.buffer, target.device.driver, out)


def _byte_span(value: Any) -> tuple[int, range]:
    if isinstance(value, DeviceTensor):
        return value.buffer.int_ptr, range(value.layout.nbytes)
    return opencl_arrays.byte_span(value)


def on(device: Any = None, *, variants: Mapping[str, str] | None = None, portable: bool = False) -> GpuBackend:
    """The ops on a chosen device: "gpu", "cpu", "cuda:1", a part of its name, a `pyopencl.Device` or a queue.

    `variants` forces a variant by op, as in {"mvn": "general"}. `portable` leaves out the instructions that only
    NVIDIA has.
    """
    return GpuBackend(device and open_device(device), variants, portable)


def to_device(x: Any, device: Any = None) -> DeviceTensor:
    """Any array or tensor on a device, in the layout that it has. `device` is as for `on`."""
    if device is None and isinstance(x, DeviceTensor):
        return x
    return GpuBackend(device).following(x).to_device(x)


@contextmanager
def trace() -> Iterator[list[Plan]]:
    """Collects the plan of each call in the block, with its `variant` and why faster ones `declined`."""
    plans: list[Plan] = []
    token = _traced.set(plans)
    try:
        yield plans
    finally:
        _traced.reset(token)
