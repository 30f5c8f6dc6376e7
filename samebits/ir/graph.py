"""The graph type, and the builder that makes one in Python."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.arguments import integer, is_sequence
from layouts.dtypes import dtype_name
from layouts.host_arrays import host_array
from layouts.tensor import BaseTensor
from opspec.backend import Padding
from opspec.compressed import CompressedWeights
from opspec.op import INTERFACES, Interface
from samebits.ir.steps import Constant, Value
from samebits.lowering.tracer import Tracer

Dim = int | str | None  # a size, the name of a dynamic axis, or any size

_VIEWS = dict.fromkeys(("reshape", "view"), Interface(("x",)))


class Input(NamedTuple):
    dtype: str  # a short name, or "bool"
    shape: tuple[Dim, ...] | None  # None: any rank
    format: str = "plain"
    padding: Padding = None

    @property
    def held_dtype(self) -> str:
        return "u8" if self.dtype == "bool" else self.dtype


class Output(NamedTuple):
    source: str
    dtype: str | None = None  # as declared, if it was; "bool" is held as u8
    is_handed_on: bool = False  # to a later section of the model, which reads it as the host reads a parameter


class Node(NamedTuple):
    """`lower(tracer, *inputs)` calls ops, once for each set of input shapes, and returns the outputs."""

    name: str
    kind: str
    inputs: tuple[str, ...]  # "" for an optional one that is absent
    outputs: tuple[str, ...]
    lower: Callable[..., Any]
    is_sized_by_data: bool = False  # its outputs' shapes depend on what its inputs hold, so the host runs it


@dataclass(frozen=True)
class Symbol:
    """A tensor of a graph that is being built."""

    graph: "Graph" = field(repr=False)
    name: str


class Graph:
    """Nodes in the order in which they run. Each op of a backend is a method that adds one, with `name=` if wanted."""

    def __init__(self) -> None:
        self.inputs: dict[str, Input] = {}
        self.optional_inputs: dict[str, Input] = {}  # where one is not fed, the constant of its name stands for it
        self.constants: dict[str, Constant] = {}
        self.nodes: list[Node] = []
        self._node_names: set[str] = set()
        self.outputs: dict[str, Output] = {}

    def copy(self) -> "Graph":
        """A graph that later additions to this one do not reach."""
        other = Graph()
        vars(other).update({name: part.copy() for name, part in vars(self).items()})
        return other

    def input(
        self, name: str, shape: Sequence[Dim], dtype: Any = "f32", format: str = "plain", padding: Padding = None
    ) -> Symbol:
        """An axis of `shape` is a size, or is dynamic: a name, by which it can be given a bound, or None."""
        if not isinstance(name, str) or not name or "#" in name or name in self.inputs:
            raise ArgumentError(f"an input needs a name of its own, without '#'; {name!r} is not one")
        if not is_sequence(shape):
            raise ArgumentTypeError(f"shape must be a tuple such as ('batch', 3, None, None), not {shape!r}")
        dims = tuple(dim if dim is None or isinstance(dim, str) else integer(dim, "shape", 0) for dim in shape)
        Layout([dim if isinstance(dim, int) else 1 for dim in dims], dtype, format, padding)
        self.inputs[name] = Input(dtype_name(dtype), dims, format, padding)
        return Symbol(self, name)

    def constant(self, values: Any) -> Symbol:
        """A copy of an array or a tensor. Arrays that are passed to an op become constants by themselves."""
        name = f"#{len(self.constants)}"
        self.constants[name] = Constant(_host_copy(values))
        return Symbol(self, name)

    def output(self, name: str, symbol: Symbol) -> None:
        if not isinstance(name, str) or name in self.outputs:
            raise ArgumentError(f"an output needs a name of its own; {name!r} is not one")
        self.outputs[name] = Output(self._own(symbol))

    def shape(self, x: Symbol, start: int = 0, stop: int | None = None, *, name: str | None = None) -> Symbol:
        """The sizes of x's axes from `start` to `stop`, as i64."""
        return self.node(lambda _, x: np.array(x.shape[start:stop], np.int64), x, name=name, kind="shape")

    def node(
        self, lower: Callable[..., Any], *inputs: Symbol, outputs: int = 1, name: str | None = None, kind: str = "node"
    ) -> Any:
        """A node of several ops: `lower(ops, *tensors)` calls them as on any backend, and sees concrete shapes."""
        taken = self._node_names
        taken.update(node.name for node in self.nodes[len(taken) :])
        if name is None:
            name = next(free for number in itertools.count(len(taken)) if (free := f"{kind}_{number}") not in taken)
        if not isinstance(name, str) or not name or name in taken:
            raise ArgumentError(f"a node needs a name of its own; {name!r} is not one")
        results = tuple(f"{name}#{number}" for number in range(integer(outputs, "outputs", 1)))
        self.nodes.append(Node(name, kind, tuple(map(self._own, inputs)), results, lower))
        symbols = tuple(Symbol(self, result) for result in results)
        return symbols[0] if outputs == 1 else symbols

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind not in INTERFACES and kind not in _VIEWS:
            raise AttributeError(f"a graph has no op or attribute {kind!r}")
        return partial(self._add_op, kind)

    def _add_op(self, kind: str, /, *arguments: Any, name: str | None = None, **keywords: Any) -> Any:
        function, interface = getattr(Tracer, kind), _VIEWS.get(kind) or INTERFACES[kind]
        signature = inspect.signature(function)
        try:
            bound = signature.bind(None, *arguments, **keywords)
        except TypeError as error:
            raise ArgumentTypeError(f"{kind}: {error}") from None
        symbols: list[Symbol] = []
        first, *names = bound.arguments
        constants = set(interface.operands) - set(interface.host_inputs)
        held = {key: self._hold(bound.arguments[key], symbols, key in constants) for key in names}

        def lower(ops: Tracer, *inputs: Value) -> Any:
            values = dict(zip(symbols, inputs, strict=True))
            # Where a tensor of the graph stands for numbers, it is worked out on the host.
            filled = {
                key: _filled(held[key], values, None if key in interface.operands else ops.known) for key in names
            }
            if "accumulate" in signature.parameters and inputs:
                filled.setdefault("accumulate", ops.accumulate_for(*inputs[:2]))
            call = inspect.BoundArguments(signature, {first: ops} | filled)  # type: ignore[arg-type]
            return function(*call.args, **call.kwargs)

        return self.node(lower, *symbols, outputs=interface.outputs, name=name, kind=kind)

    def _hold(self, argument: Any, symbols: list[Symbol], is_operand: bool) -> Any:
        """Collects the symbols in an argument. Arrays are copied, so that later changes to them do not count."""
        if type(argument) in (list, tuple):
            return type(argument)(self._hold(item, symbols, is_operand) for item in argument)
        if isinstance(argument, CompressedWeights):
            return argument.with_parts(_host_copy)
        if isinstance(argument, BaseTensor) or hasattr(argument, "__dlpack__"):
            argument = self.constant(argument) if is_operand else host_array(argument, "an argument").copy()
        if isinstance(argument, Symbol):
            symbols.append(argument)
        return argument

    def _own(self, symbol: Any) -> str:
        if not isinstance(symbol, Symbol) or symbol.graph is not self:
            given = "one of another graph" if isinstance(symbol, Symbol) else type(symbol).__name__
            raise ArgumentTypeError(f"expected a tensor of this graph, not {given}")
        return symbol.name


def _host_copy(values: Any) -> Tensor:
    if isinstance(values, np.ndarray) and values.dtype == np.bool_:
        values = values.astype(np.uint8)
    copy = Tensor(values.layout, values.raw().copy()) if isinstance(values, BaseTensor) else Tensor.from_array(values)
    copy.packed = {}  # it never changes
    return copy


def _filled(argument: Any, values: Mapping[Symbol, Value], read: Callable[[Value], Any] | None = None) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(_filled(item, values, read) for item in argument)
    if not isinstance(argument, Symbol):
        return argument
    return values[argument] if read is None else read(values[argument]).tolist()
