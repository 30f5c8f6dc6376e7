"""What a dump may hold besides the output of the node that it is named after: less of that node, or later ones too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import NUMPY
from samebits.frontends.openvino.merging import BIASED
from samebits.ir.graph import Graph, Node
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer
from validation.diff.claims import NORMS

_LONGEST_FUSION = 8  # nodes after the one that a dump is named for
_FARTHEST_OPERAND = 8  # nodes that lead to a fused operand, and that come later in the model
_ARITHMETIC = ("Add", "BatchNormalization", "Cast", "DequantizeLinear", "Div", "Mul", "QuantizeLinear", "Sub")
_SMOOTH = ("Elu", "Erf", "Gelu", "Mish", "Sigmoid", "Softplus", "Swish", "Tanh")
_OF_IR = (
    "Clamp",
    "Convert",
    "Divide",
    "FakeQuantize",
    "HSigmoid",
    "HSwish",
    "Multiply",
    "PReLU",
    "ReLU",
    "SoftPlus",
    "Subtract",
)
_FUSABLE = (*_ARITHMETIC, *_SMOOTH, *_OF_IR, "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu")


def unfinished(ops: Tracer, node: Node, operands: Sequence[Value | None]) -> Iterator[tuple[str, Value]]:
    """The node's output without its bias, and a norm's without its scale too."""
    given = list(operands)
    steps = [(BIASED.get(node.kind, 2), 0, "without its bias"), (1, 1, "without its scale and bias")]
    for number, neutral, lack in steps[
        : 2 if node.kind in NORMS else node.kind in ("Conv", "ConvTranspose", "Gemm", *BIASED)
    ]:
        if number < len(given) and (operand := given[number]) is not None:
            given[number] = ops.value(np.full(operand.shape, neutral, NUMPY[operand.dtype]))
            yield lack, _outputs(ops, node, given)[0]


class Followers:
    """`values` are the tensors that the walk through the model has passed."""

    def __init__(self, graph: Graph, values: Mapping[str, Value], has_dump: Callable[[str], bool]) -> None:
        self._values, self._has_dump = values, has_dump
        self._producers = {name: node for node in graph.nodes for name in node.outputs}
        self.readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in graph.nodes:
            for number, name in enumerate(node.inputs):
                self.readers[name].append((node, number))

    def of(self, ops: Tracer, tensor: str, value: Value) -> Iterator[tuple[str, Value]]:
        """The outputs of the elementwise nodes in line behind a tensor, up to one that has a dump of its own."""
        ahead = {tensor: value}
        for _ in range(_LONGEST_FUSION):
            outputs = (node.outputs[0] for node, _ in self.readers[tensor] if node.kind in _FUSABLE)
            free = (name for name in outputs if not self._has_dump(name))
            tensor = next((name for name in free if self._value(ops, name, ahead, _FARTHEST_OPERAND) is not None), "")
            if not tensor:
                return
            yield tensor, ahead[tensor]

    def _value(self, ops: Tracer, name: str, ahead: dict[str, Value], depth: int) -> Value | None:
        if name in ahead or name in self._values:
            return ahead[name] if name in ahead else self._values[name]
        if not depth or (node := self._producers.get(name)) is None:
            return None
        operands: list[Value | None] = []
        for each in node.inputs:
            operands.append(self._value(ops, each, ahead, depth - 1) if each else None)
            if each and operands[-1] is None:
                return None
        try:
            ahead.update(zip(node.outputs, _outputs(ops, node, operands), strict=False))
        except ArgumentError:  # the walk reports it when it gets there
            return None
        return ahead.get(name)


def _outputs(ops: Tracer, node: Node, operands: Sequence[Value | None]) -> list[Value]:
    results = node.lower(ops, *operands)
    return [ops.value(each) for each in (results if isinstance(results, (tuple, list)) else [results])]
