"""A graph resolved for one set of input shapes: concrete steps between values. Passes rewrite these in place."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from layouts import ArgumentTypeError, Layout, Tensor
from layouts.dtypes import NUMPY, Array
from layouts.tensor import BaseTensor
from opspec import PostOp
from opspec.integer_clamps import exact_bounds
from opspec.op import Op, Problem
from opspec.ops.reorder import Reorder, conversion


class Constant:
    """Data that never changes. Constants with equal digests share one copy on the backend."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._rounded: dict[str, Constant] = {}

    @cached_property
    def digest(self) -> tuple[Layout, bytes]:
        return self.tensor.layout, hashlib.sha256(self.tensor.buffer.view(np.uint8).data).digest()

    def rounded_to(self, dtype: str) -> "Constant":
        if dtype not in self._rounded:
            with np.errstate(over="ignore", invalid="ignore"):
                buffer = self.tensor.buffer.astype(NUMPY[dtype])
            self._rounded[dtype] = Constant(Tensor(self.tensor.layout.replace(dtype=dtype), buffer))
        return self._rounded[dtype]


class Quantized(NamedTuple):
    """What a dequantized value stands for: (codes - zero_point) * scale, with vectors along `axis` or of length 1."""

    codes: "Value"
    scale: Array
    zero_point: Array
    axis: int


class Blocks(NamedTuple):
    """Codes with parameters that are scalars, or have their rank: then each serves `size` neighbours along `axis`."""

    codes: "Value"
    scales: "Value"
    zero_points: "Value | None"
    axis: int
    size: int
    code_type: str | None = None  # the range of the codes and zero points, if it is known without reading them
    pairs: "Value | None" = None  # 4-bit codes as a file holds them, two in a byte along the last axis


class Value(BaseTensor):
    """A tensor whose layout is known and whose contents, unless it is a constant, are not."""

    __slots__ = ("base", "constant", "is_pinned", "is_static", "quantized")

    def __init__(self, layout: Layout, constant: Constant | None = None) -> None:
        self.layout, self.buffer, self.packed, self.constant = layout, None, None, constant
        self.is_static = constant is not None  # it follows from constants and shapes alone
        self.is_pinned = False  # the user asked for this format and padding
        self.base: Value | None = None  # the value whose buffer it lies in
        self.quantized: Quantized | None = None

    @property
    def rank(self) -> int:
        return self.layout.rank

    @property
    def root(self) -> "Value":
        """The value that owns the buffer."""
        value = self
        while value.base is not None:
            value = value.base
        return value

    def raw(self) -> Array:
        if self.constant is None:
            raise ArgumentTypeError("a tensor of the graph stands where numbers are needed; pass numbers")
        return self.constant.tensor.raw()

    def with_layout(self, layout: Layout) -> Self:
        raise ArgumentTypeError("inside a graph, take parts and reshapes with its `view` and `reshape`")


@dataclass(frozen=True)
class Part:
    """A range along one axis of the input's own buffer, in any format. It costs no launch."""

    name = "view"
    axis: int
    start: int
    stop: int


@dataclass(frozen=True)
class Reshape:
    """A dense input's own buffer under another shape. It costs no launch."""

    name = "reshape"
    source: Layout | None = None  # where the input is not dense, the layout that it must have instead


@dataclass(frozen=True)
class Joined:
    """A concat whose inputs have been written into its output's buffer. It costs no launch."""

    name = "concat"


@dataclass(frozen=True)
class Tap:
    """Hands its input to the host, as a port of the layer that the step is named after."""

    name = "dump"
    port: str


@dataclass(eq=False)
class Step:
    name: str  # of the node that it came from
    op: Any  # an Op, a Part, a Reshape, a Joined or a Tap
    inputs: list[Value]
    outputs: list[Value]
    post: tuple[PostOp, ...] = ()
    fused: list[str] = field(default_factory=list)  # other nodes whose work it does
    notes: list[str] = field(default_factory=list)  # what passes did to it, or why they could not

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def launches(self) -> bool:
        return isinstance(self.op, Op)

    @property
    def is_compute_bound(self) -> bool:
        return self.launches and self.op.cost_class == "compute"

    @property
    def is_view(self) -> bool:
        return isinstance(self.op, (Part, Reshape))

    @property
    def conversion(self) -> str | None:
        """For a reorder with no mean, the path of its values: "copy", "float" and so on."""
        return conversion(self.problem()) if isinstance(self.op, Reorder) and len(self.inputs) == 1 else None

    @property
    def clamps_integers(self) -> bool:
        """Whether its post-ops are exact on integers that f32 would round."""
        return bool(self.post) and exact_bounds(self.problem()) is not None

    def problem(self, changes: dict[Value, Layout] | None = None) -> Problem[Any]:
        """The step's problem, as it would be if some values had other layouts."""
        inputs, outputs = (
            tuple((changes or {}).get(v, v.layout) for v in side) for side in (self.inputs, self.outputs)
        )
        return Problem(self.op, inputs, outputs, self.post)

    def absorb(self, other: "Step") -> None:
        """Records that this step now does the other's work."""
        names = dict.fromkeys([other.name, *other.fused])
        self.fused = self.fused + [name for name in names if name != self.name and name not in self.fused]


def steps_behind(value: Value, producers: Mapping[Value, Step], is_done: Callable[[Value], bool]) -> Iterator[Step]:
    """The steps that lead from values that are done to this one, each once and after those that it reads."""
    waiting, seen = [(value, False)], set[Step]()
    while waiting:
        value, is_ready = waiting.pop()
        step = producers.get(value)
        if step is not None and is_ready:
            yield step
        elif step is not None and step not in seen and not is_done(value):
            seen.add(step)
            waiting += [(value, True), *((each, False) for each in step.inputs)]


def copy_step(name: str, source: Value, target: Value, note: str) -> Step:
    return Step(name, Reorder(), [source], [target], notes=[note])


class Port(NamedTuple):
    layer: str
    port: str
    value: Value


class Evidence(NamedTuple):
    """An output that the caller never sees. `judge` raises if its contents show a bad index."""

    output: str
    judge: Callable[[Array], None]


@dataclass
class Trace:
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)  # each node's inputs and outputs
    removed: list[tuple[str, str]] = field(default_factory=list)  # nodes whose steps a pass made needless, and why
    remarks: dict[str, str] = field(default_factory=dict)  # by node, what the plan says about its meaning
    evidence: Evidence | None = None

    def producers(self) -> dict[Value, Step]:
        return {value: step for step in self.steps for value in step.outputs}

    def readers(self) -> dict[Value, list[Step | None]]:
        """One entry for each use of a value. None is the caller, who reads the graph's outputs."""
        found: dict[Value, list[Step | None]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                found[value].append(step)
        for value in self.outputs.values():
            found[value].append(None)
        return found

    def redirect(self, replaced: Mapping[Value, Value]) -> None:
        """Makes every reader of some values read others, of the same shapes and dtypes."""
        for step in self.steps:
            step.inputs = [replaced.get(value, value) for value in step.inputs]
        self.outputs = {name: replaced.get(value, value) for name, value in self.outputs.items()}
        self.ports = [port._replace(value=replaced.get(port.value, port.value)) for port in self.ports]

    def prune(self) -> None:
        """Drops the steps that nothing depends on."""
        needed, kept = set(self.outputs.values()), []
        for step in reversed(self.steps):
            if isinstance(step.op, Tap) or any(value in needed and value.constant is None for value in step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        self.steps = kept[::-1]

    def link_views(self) -> None:
        """Puts each view's output into its input's buffer, in the layout that the input now has."""
        for step in self.steps:
            if step.is_view:
                step.output.base = step.inputs[0].root
            if isinstance(step.op, Part):
                step.output.layout = step.inputs[0].layout.view(step.op.axis, step.op.start, step.op.stop)
