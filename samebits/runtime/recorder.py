"""Calls on tensors that live on a backend, recorded once and replayed: how a run can keep state for the next one."""

from typing import Any

from layouts import Layout
from layouts.tensor import BaseTensor
from samebits.ir.steps import Reshape, Value
from samebits.lowering.tracer import Tracer
from samebits.runtime.executable import Constants, Executable
from samebits.runtime.pool import Pool
from samebits.runtime.targets import Target


class Recorder(Tracer):
    """A tensor of the backend is read where it lies, at each run. Steps keep their order, since no pass runs."""

    def __init__(self, target: Target) -> None:
        super().__init__({})
        self._runs_on = target
        self._state: dict[Value, BaseTensor] = {}

    def value(self, operand: Any, argument: str = "x") -> Value:
        if not isinstance(operand, self._runs_on.ops.tensor_type):
            return super().value(operand, argument)
        value = Value(operand.layout)
        self._state[value] = operand
        return value

    def store(self, result: Value, tensor: BaseTensor) -> None:
        """Makes the step that gives `result` write it into `tensor`.

        That step may read the tensor too only if its op says that it works in place.
        """
        assert result.layout == tensor.layout and not self.producers[result].is_view
        self._state[result] = tensor

    def as_stored(self, x: Value, shape: tuple[int, ...]) -> Value:
        """The memory of a value without blocks or padding, as a plain tensor."""
        assert x.layout.size == x.layout.count
        return self._view(Reshape(x.layout), x, Layout(shape, x.dtype))

    def executable(self, pool: Pool, is_streamed: bool = False) -> Executable:
        """Its runs take no inputs and give no outputs, so they allocate nothing."""
        self.trace.link_views()
        executable = Executable(self.trace, self._runs_on, pool, Constants(self._runs_on), self._state, is_streamed)
        executable.allocate()
        return executable
