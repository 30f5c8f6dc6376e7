"""All that passes and the executor need to know about a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpu import DeviceTensor, GpuBackend
from gpu.arch import Feature
from gpu.ops.conv.conv_im2col import TENSOR_IM2COL
from gpu.ops.conv.conv_mma import TENSOR_CORES
from gpu.ops.conv.conv_strips import TENSOR_STRIPS
from gpu.runtime.choice import variants_of
from gpu.runtime.recording import Later, Recording
from gpu.runtime.specialize import builder
from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.tensor import BaseTensor
from opspec import Ops
from opspec.backend import Plan
from opspec.op import Problem
from refimpl.runtime.scratch import aligned
from samebits.runtime.cpu_replay import CpuReplay

Deliver = Callable[[Any, bool], Any]  # takes a tensor, and whether it holds truth values

_FEW_FEATURES = 4  # as at the ends of a network, where blocks would hold mostly zeros
_IMPOSSIBLE = 1000
_TENSOR_CORES = (Feature.MMA, Feature.WGMMA)


class Speed(NamedTuple):
    level: int  # 0 is the best
    reason: str = ""  # why nothing faster takes the problem
    is_general: bool = False


class Replay(Protocol):
    """Plans in order. A tensor whose buffer is not yet known holds a key in its place."""

    predecessors: Sequence[Sequence[int]] | None  # if given before the first run, each plan need wait only for these
    is_streamed: bool  # if set before the first run, launches go one by one; long kernels then start sooner

    def add(self, plan: Any, inputs: Sequence[Any], outputs: Sequence[Any], scratch: Callable[[int], Any]) -> int: ...

    def run(self, buffers: Mapping[Any, Any], changed: Iterable[Any], plan: int | None = None) -> None: ...


class Target(ABC):
    is_asynchronous = False  # whether a run returns before its work is done

    def __init__(self, ops: Ops) -> None:
        self.ops = ops
        self.speed = lru_cache(maxsize=4096)(self._speed)

    @property
    def is_gpu(self) -> bool:
        return False

    @property
    def runs_branches(self) -> bool:
        """Whether a replay can run plans side by side."""
        return False

    def blocked_format(self, layout: Layout) -> str | None:
        """The format in which convolutions read and write such a tensor fastest, if it is not the plain one."""
        if layout.rank not in (4, 5) or layout.shape[1] <= _FEW_FEATURES:
            return None
        block = 32 if layout.itemsize == 1 else 16
        block //= 2 if layout.shape[1] <= block // 2 and layout.itemsize <= 2 else 1
        return f"b_fs_{'zyx'[5 - layout.rank :]}_fsv{block}"

    def _speed(self, problem: Problem[Any]) -> Speed:
        if problem.op.writes_plain and not all(y.is_dense for y in problem.outputs):
            return Speed(_IMPOSSIBLE, "it writes only plain tensors", True)
        try:
            problem.op.results(problem.inputs)
            return self._rate(problem)
        except (ArgumentError, ArgumentTypeError) as error:
            return Speed(_IMPOSSIBLE, str(error), True)

    def _rate(self, problem: Problem[Any]) -> Speed:
        return Speed(0)

    @abstractmethod
    def reserve(self, nbytes: int) -> Any:
        """A buffer with unknown contents, whose memory is released with its last reference."""

    @abstractmethod
    def fill(self, buffer: Any, byte: int) -> None: ...

    @abstractmethod
    def write(self, tensor: BaseTensor, values: Array) -> None:
        """Copies a contiguous array into a dense tensor of its size and dtype, after the work so far."""

    @abstractmethod
    def tensor(self, layout: Layout, buffer: Any) -> BaseTensor:
        """A buffer of at least the layout's size, read through the layout."""

    @abstractmethod
    def stand_in(self, layout: Layout, key: Hashable) -> Any:
        """What a replay takes for a tensor whose buffer comes later."""

    @abstractmethod
    def replay(self) -> Replay: ...

    def synchronize(self) -> None:
        """Waits for the work that was started."""
        return

    def watch(self, tensor: BaseTensor, judge: Callable[[Array], None]) -> None:
        """Calls `judge` with what a small dense tensor holds after the work so far, without waiting for a device.

        There it is called by the next read on the host, `synchronize` or `poll`, which raises whatever it raises.
        """
        judge(np.asarray(tensor))

    def fetch(self, tensor: BaseTensor) -> Callable[[], Array]:
        """Starts to copy a small dense tensor to the host. The function waits for it, and for no later work."""
        return np.array(tensor).copy

    def poll(self) -> None:
        """Judges the watched tensors that have reached the host."""
        return

    def ops_for(self, inputs: Collection[Any]) -> Ops:
        """The backend that these inputs of a run ask for: its own, unless they lie on another device."""
        return self.ops

    def serving(self, inputs: Collection[Any]) -> AbstractContextManager[Deliver]:
        """The span of a run on these inputs. It gives what turns a result on the device into the caller's kind."""
        return nullcontext(lambda tensor, is_bool: tensor)

    def specialize(self, plan: Plan, deliver: Callable[[Plan], None], fail: Callable[[str], None]) -> None:
        """Later, on any thread, `deliver` gets a plan with its sizes compiled in, or `fail` the reason for none."""
        fail("the backend has no such kernels")

    def tune(self, plans: Collection[Plan], seconds: float | None) -> bool:
        """Times other ways to solve their problems. Returns whether a new plan for any of them would be faster."""
        return False

    def wait_for_specializing(self) -> None:
        return

    def suits_tensor_cores(self, problem: Problem[Any], dtype: str) -> bool:
        """Whether a product would run on them with factors of this dtype, and for floats `accumulate="hopper"`."""
        return False

    def notes_on(self, plan: Plan) -> list[str]:
        """What a report says of how the plan was chosen."""
        return []

    def runs_before_specializing(self) -> int | None:
        """How often a shape must have run to be worth kernels of its own. None where there are no such kernels."""
        return None


class CpuTarget(Target):
    def reserve(self, nbytes: int) -> Any:
        try:
            return aligned((nbytes,), np.uint8)
        except MemoryError:
            raise ArgumentError(f"this machine cannot allocate {nbytes:,} bytes; work on the input in parts") from None

    def fill(self, buffer: Any, byte: int) -> None:
        buffer.fill(byte)

    def write(self, tensor: BaseTensor, values: Array) -> None:
        tensor.buffer[:] = values.reshape(-1)

    def tensor(self, layout: Layout, buffer: Any) -> Tensor:
        return Tensor.over(layout, buffer)

    def stand_in(self, layout: Layout, key: Hashable) -> Any:
        return layout, key

    def replay(self) -> Replay:
        return CpuReplay()


class GpuTarget(Target):
    ops: GpuBackend
    is_asynchronous = True

    @property
    def is_gpu(self) -> bool:
        return self.ops.device.traits.is_gpu

    @property
    def runs_branches(self) -> bool:
        return self.ops.device.driver.runs_branches

    def _rate(self, problem: Problem[Any]) -> Speed:
        choice, names = self.ops.choose(problem), [variant.name for variant in variants_of(problem.op.name)]
        reasons = [f"{name}: {reason}" for name, reason in choice.declined.items()]
        general = [launch.kernel for launch in choice.launches if launch.kernel.endswith("_general")]
        is_last = choice.variant == names[-1]
        if general and not is_last:
            reasons.append(f"{choice.variant}: no fast kernel fits one of its stages, which runs on {general[0]}")
        is_general = bool(choice.launches) and len(names) > 1 and (is_last or bool(general))
        is_graded = problem.op.cost_class == "compute" and choice.launches
        # Estimates choose between these two, so a change from one to the other is no loss.
        ranked = TENSOR_CORES.name if choice.variant == TENSOR_IM2COL.name else choice.variant
        return Speed(names.index(ranked) if is_graded else int(is_general), "; ".join(reasons), is_general)

    def reserve(self, nbytes: int) -> Any:
        return self.ops.device.driver.allocate_unpooled(nbytes)

    def fill(self, buffer: Any, byte: int) -> None:
        self.ops.device.driver.fill(buffer, buffer.size, byte)

    def write(self, tensor: BaseTensor, values: Array) -> None:
        self.ops.device.driver.require_same_process()
        self.ops.device.driver.write(tensor.buffer, values.reshape(-1).view(np.uint8))

    def tensor(self, layout: Layout, buffer: Any) -> BaseTensor:
        return DeviceTensor(layout, buffer, self.ops.device)

    def stand_in(self, layout: Layout, key: Hashable) -> Any:
        return self.tensor(layout, Later(key))

    def replay(self) -> Replay:
        return Recording(self.ops.device)

    def synchronize(self) -> None:
        self.ops.synchronize()

    def watch(self, tensor: BaseTensor, judge: Callable[[Array], None]) -> None:
        dtype, shape = NUMPY[tensor.dtype], tensor.shape
        self.ops.device.watches.add(
            tensor.buffer, tensor.layout.nbytes, lambda data: judge(data.view(dtype).reshape(shape))
        )

    def fetch(self, tensor: BaseTensor) -> Callable[[], Array]:
        arrived: list[Array] = []
        wait = self.ops.device.watches.add(tensor.buffer, tensor.layout.nbytes, arrived.append)

        def result() -> Array:
            wait()
            return arrived[0].view(NUMPY[tensor.dtype]).reshape(tensor.shape)

        return result

    def poll(self) -> None:
        self.ops.device.watches.settle(wait=False)

    def ops_for(self, inputs: Collection[Any]) -> Ops:
        ops = self.ops.following(*inputs)
        return self.ops if ops.device is self.ops.device else ops

    def serving(self, inputs: Collection[Any]) -> AbstractContextManager[Deliver]:
        return self.ops.serving(inputs)

    def specialize(self, plan: Any, deliver: Callable[[Plan], None], fail: Callable[[str], None]) -> None:
        builder.submit(plan, deliver, fail)

    def tune(self, plans: Collection[Plan], seconds: float | None) -> bool:
        return self.ops.tune(plans, seconds)

    def wait_for_specializing(self) -> None:
        builder.wait()

    def suits_tensor_cores(self, problem: Problem[Any], dtype: str) -> bool:
        factors = 3 if problem.op.name == "attention" else 2
        inputs = [x.replace(dtype=dtype) if x.dtype in FLOATS else x for x in problem.inputs[:factors]]
        inputs += problem.inputs[factors:]
        try:
            op = replace(problem.op, accumulate="hopper" if dtype in FLOATS else "fma")
            op.results(inputs)
            chosen = self.ops.choose(replace(problem, op=op, inputs=tuple(inputs))).variant
        except (ArgumentError, ArgumentTypeError):
            return False
        if chosen == TENSOR_STRIPS.name:  # a depthwise layer is bound by memory, on any units
            return False
        return any(each.name == chosen and each.needs in _TENSOR_CORES for each in variants_of(op.name))

    def notes_on(self, plan: Any) -> list[str]:
        return ["chosen by measurement" + f", with the tile {plan.tile}" * bool(plan.tile)] * plan.is_tuned

    def runs_before_specializing(self) -> int:
        # A CPU driver builds for seconds, on the very cores that run the kernels.
        return 2 if self.is_gpu else 20


def target_of(ops: Ops) -> Target:
    return GpuTarget(ops) if isinstance(ops, GpuBackend) else CpuTarget(ops)
