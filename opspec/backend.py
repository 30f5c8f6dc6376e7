"""The path of a call on any backend: take the operands, find the plan, allocate, run."""

import pickle
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from cachetools import FIFOCache

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import PairsLike
from layouts.dtypes import NUMPY, dtype_name
from layouts.forks import hold_across_forks
from layouts.formats import PLAIN
from layouts.host_arrays import host_array
from layouts.ieee import ieee_arithmetic
from layouts.layout import too_large
from layouts.placement import copy_written
from layouts.tensor import BaseTensor, alias
from opspec.compressed import CompressedWeights
from opspec.op import Op, Problem, describe
from opspec.post import PostOp

Post = Sequence[PostOp] | PostOp | None
Padding = PairsLike | None

PLANS_KEPT = 512
_PLANS_LOCK = threading.RLock()
hold_across_forks(_PLANS_LOCK)


class Plan(ABC):
    """How a backend solves one problem. It can be run again and again, from any thread."""

    problem: Problem[Any]
    variant: str
    declined: Mapping[str, str]  # the faster variants that were passed over, each with its reason

    @abstractmethod
    def run(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Writes each output's `Layout.written` box and nothing else. The tensors must have the problem's layouts."""


class Backend(ABC):
    """A place where tensors live and plans run."""

    name: ClassVar[str]
    tensor_type: ClassVar[type[BaseTensor]]

    def __init__(self) -> None:
        self._plans: FIFOCache[Any, Plan] = FIFOCache(PLANS_KEPT)

    @abstractmethod
    def plan(self, problem: Problem[Any]) -> Plan:
        """Chooses and builds the kernels for a problem."""

    @abstractmethod
    def allocate(self, layout: Layout) -> BaseTensor:
        """A tensor whose declared padding holds zeros. The rest is for an op to write."""

    @abstractmethod
    def resident(self, tensor: BaseTensor) -> BaseTensor:
        """The tensor itself if this backend can work on it, otherwise a copy that it can."""

    def tensor(self, value: Any, argument: str = "x") -> BaseTensor:
        """Any array or tensor that a caller may pass, as a tensor. It is copied only if its strides demand that."""
        if isinstance(value, BaseTensor):
            return value
        array = host_array(value, argument)
        layout = _dense_layout(array.shape, dtype_name(array.dtype, argument))
        try:
            return Tensor(layout, np.require(array, NUMPY[layout.dtype], ["C", "A"]))
        except MemoryError:
            raise too_large(layout) from None

    def flags(self, value: Any, argument: str) -> BaseTensor:
        """`tensor` for truth values, which are held as bytes of 0 and 1."""
        if isinstance(value, BaseTensor):
            return value
        array = host_array(value, argument)
        is_bytes = array.dtype in (np.bool_, np.uint8)
        return self.tensor((array.view(np.uint8) != 0).view(np.uint8) if is_bytes else array, argument)

    def zeros(self, shape: Sequence[int], dtype: Any = "f32", format: str = PLAIN, padding: Padding = None) -> Any:
        """A tensor of zeros on this backend, for use as `out=`."""
        return self.resident(Tensor.zeros(shape, dtype, format, padding))

    def prepare(self, weights: Any) -> Any:
        """A read-only copy of weights on this backend. Each op repacks it for its kernel once, not at every call."""
        if isinstance(weights, CompressedWeights):
            return weights.with_parts(self.prepare)
        source = self.tensor(weights, "weights")
        copy = source.raw().copy()
        copy.flags.writeable = False
        prepared = self.resident(Tensor(source.layout, copy))
        prepared.packed = {}
        return prepared

    def view(self, x: Any, axis: int, start: int, stop: int) -> Any:
        """A part of a tensor. Functions made of several ops use this and `reshape`, so that a graph can trace them."""
        tensor = self.tensor(x)
        return alias(tensor, _part_layout(tensor.layout, axis, start, stop))

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        """A plain, unpadded tensor's own memory under another shape."""
        tensor = self.tensor(x)
        layout = _dense_layout(tuple(shape), tensor.dtype)
        if not tensor.layout.is_dense or layout.count != tensor.layout.count:
            raise ArgumentError(f"reshape: {tensor.layout} cannot become {layout}; it must be plain and of that size")
        return alias(tensor, layout)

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
        """Runs `op_type(*parameters)`. Returns its one output, or a tuple of them."""
        try:
            names = op_type.input_names
            inputs = [
                operand if isinstance(operand, BaseTensor) else self.tensor(operand, names[min(i, len(names) - 1)])
                for i, operand in enumerate(operands)
            ]
            target = None if out is None else self._target(out, operands, inputs)
            plan = self._plan_for_call(op_type, parameters, inputs, format, dtype, padding, post, target)
            self.check_values(plan.problem, inputs, has_default_dtype=dtype is None and out is None)
            return self._execute(plan, operands, inputs, out, target, format is not None or padding is not None)
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"{op_type.name}: {error}") from None

    def check_values(self, problem: Problem[Any], inputs: Sequence[BaseTensor], has_default_dtype: bool) -> None:  # noqa: B027
        """Refuses what the operands hold, before anything is written."""

    def _plan_for_call(
        self,
        op_type: type[Op],
        parameters: tuple[Any, ...],
        inputs: Sequence[BaseTensor],
        format: str | None,
        dtype: Any,
        padding: Padding,
        post: Post,
        target: BaseTensor | None,
    ) -> Plan:
        layouts = [tensor.layout for tensor in inputs]
        out = None if target is None else target.layout
        key, plan = self._kept_plan(op_type, (parameters, format, dtype, padding), post, out, layouts)
        if plan is None:
            with ieee_arithmetic():
                op = op_type(*parameters)
                plan = self.plan(describe(op, layouts, format=format, dtype=dtype, padding=padding, post=post, out=out))
            if key is not None:
                with _PLANS_LOCK:
                    self._plans[key] = plan
        return plan

    def _kept_plan(
        self, op_type: type[Op], arguments: tuple[Any, ...], post: Post, out: Layout | None, inputs: list[Layout]
    ) -> tuple[Any, Any]:
        """A call's key, if it can have one, and the plan that is kept under it, if any."""
        try:
            # A pickle takes lists, and tells 1 from 1.0 and True, which == does not.
            key = (op_type, pickle.dumps(arguments), tuple(post) if type(post) is list else post, out, *inputs)
            return key, self._plans[key]
        except KeyError:
            return key, None
        except (TypeError, AttributeError, pickle.PicklingError):
            return None, None

    def _execute(
        self,
        plan: Plan,
        operands: Sequence[Any],
        inputs: Sequence[BaseTensor],
        out: Any,
        target: BaseTensor | None,
        wants_tensor: bool,
    ) -> Any:
        sources = [self.resident(tensor) for tensor in inputs]
        if target is not None:
            written = self.resident(target)
            plan.run(sources, [written])
            self._write_back(written, target, out)
            return out
        outputs: list[Any] = [self.allocate(layout) for layout in plan.problem.outputs]
        plan.run(sources, outputs)
        for operand, tensor in zip(operands, inputs, strict=True):
            if tensor.packed is None:  # prepared weights have no say in the kind of the result
                if type(tensor) is self.tensor_type is not Tensor:
                    break
                wants_tensor = wants_tensor or operand is tensor
        else:
            if not wants_tensor:
                outputs = [each.raw().reshape(each.shape) for each in outputs]
            elif self.tensor_type is not Tensor:
                outputs = [Tensor(each.layout, each.raw()) for each in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _target(self, out: Any, operands: Sequence[Any], inputs: Sequence[BaseTensor]) -> BaseTensor:
        """`out` as a tensor, once it is known to be writable and apart from every input."""
        if not hasattr(out, "shape") or isinstance(out, np.generic):
            raise ArgumentTypeError(f"out must be a tensor or an array, not {type(out).__name__}")
        target = self.tensor(out, "out")
        if not isinstance(target, (Tensor, self.tensor_type)):
            raise ArgumentTypeError(f"out is on a device, which {self.name} cannot write; pass a host tensor")
        if target.packed is not None or (isinstance(target, Tensor) and not _host_memory(out).flags.writeable):
            raise ArgumentError("out is read-only; pass a writable tensor")
        for operand, tensor in zip(operands, inputs, strict=True):
            if self._overlap(out, target, operand, tensor):
                raise ArgumentError("out overlaps an input; write to other memory")
        return target

    def _overlap(self, out: Any, target: BaseTensor, operand: Any, tensor: BaseTensor) -> bool:
        if not (isinstance(target, Tensor) and isinstance(tensor, Tensor)):
            return False
        if target.buffer.ctypes.data == tensor.buffer.ctypes.data:
            return target.layout.overlaps(tensor.layout)
        return bool(np.shares_memory(_host_memory(out), _host_memory(operand)))

    def _write_back(self, written: BaseTensor, target: BaseTensor, out: Any) -> None:
        """Brings the result to `out` where the op had to work on a copy of it."""
        if not isinstance(target, Tensor):
            return
        if written is not target:
            copy_written(target.layout, written.raw(), target.buffer)  # another thread may be writing a neighbour
        if out is not target and not np.may_share_memory(target.buffer, _host_memory(out)):
            _host_memory(out)[...] = target.buffer.reshape(target.shape)


def _host_memory(value: Any) -> Any:
    return value.buffer if isinstance(value, Tensor) else host_array(value, "out")


_part_layout = lru_cache(maxsize=256, typed=True)(Layout.view)


@lru_cache(maxsize=1024)
def _dense_layout(shape: tuple[int, ...], dtype: str) -> Layout:
    return Layout(shape, dtype)
