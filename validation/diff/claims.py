"""Sorts another engine's dumps by what their names claim to be in a model."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from layouts import ArgumentError
from samebits.frontends.openvino.merging import BIASED, SHUFFLE
from samebits.ir.graph import Graph, Node
from samebits.ir.signature import accepted
from validation.diff.names import Match, Names, is_copy, made_up
from validation.diff.sources import Entry

NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "MeanVarianceNormalization")

# The kinds of node that OpenVINO makes a layer of this type from, where the two are not called the same.
_MADE_FROM = {
    "avgpool": ("AveragePool",),
    "convolution": ("Conv",),
    "convolutionbackpropdata": ("ConvTranspose",),
    "groupconvolution": ("Conv",),
    "groupconvolutionbackpropdata": ("ConvTranspose",),
    "interpolate": ("Resize",),
    "matmul": ("Gemm",),
    "multiply": (*NORMS, "Gemm", "Mul"),
    "mvn": NORMS,
    "reducemean": ("GlobalAveragePool",),
    "rms": ("LayerNormalization", "RMSNormalization"),
}
# A layer of these types may stand for a run of nodes and have the last one's name, but not its inputs.
_SPANNING = ("fullyconnected", "gelu", "hswish", "matmul", "mish", "mvn", "rms", "subgraph", "swish")


class Claim(NamedTuple):
    entry: Entry
    is_exact: bool = False  # it has the model's own name, and so the model's shapes and order of inputs
    may_be_partial: bool = False  # it may lack the node's bias, or its scale too
    fused_into: str | None = None  # the node that it is named after, if it holds this later one


class Claims:
    def __init__(self, graph: Graph, entries: Iterable[Entry]) -> None:
        self.outputs: dict[str, list[Claim]] = defaultdict(list)  # by tensor
        self.inputs: dict[tuple[str, int], Claim] = {}  # by node and number
        self.unnamed: dict[str, list[Entry]] = defaultdict(list)  # like `MVN_36`, by type, in the order of the numbers
        self.copies: list[Entry] = []  # to be known by their values
        self.unknown: list[Entry] = []
        self._nodes = {node.name: node for node in graph.nodes}
        self._producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self._layers, self._tensors = Names(self._nodes), Names([*accepted(graph), *self._producers])
        self._results = {name: output.source for name, output in graph.outputs.items()}
        self._layers_and_inputs = Names([*self._nodes, *graph.inputs])
        for entry in [entry for entry in entries if not self._place_by_name(entry)]:
            self._place_the_rest(entry)
        for unnamed in self.unnamed.values():
            unnamed.sort(key=lambda entry: made_up(entry.layer) or ("", 0))

    def types_for(self, node: Node) -> list[str]:
        """The types of the unnamed layers that may have been made from this node."""
        return [type for type in self.unnamed if _is_made_from(type, node)]

    def paired_by_order(self, counts: Mapping[str, int]) -> dict[tuple[str, str], Entry]:
        """By node and type: the unnamed dumps of a type and size, where the model has just as many such nodes.

        `counts` has the number of values in each node's first output.
        """
        pairs = {}
        for type, entries in self.unnamed.items():
            if type == "multiply":  # too many kinds of node give one
                continue
            by_count = defaultdict(list)
            for entry in entries:
                try:
                    by_count[entry.read().array.size].append(entry)
                except ArgumentError:
                    by_count[-1].append(entry)
            of_type = [node for node in self._nodes.values() if _is_made_from(type, node)]
            groups = [(group, [n for n in of_type if counts.get(n.name) == size]) for size, group in by_count.items()]
            for group, nodes in groups:
                if len(nodes) != len(group):
                    nodes = [node for node in nodes if not self.outputs[node.outputs[0]]]
                if len(nodes) == len(group):
                    pairs.update({(node.name, type): entry for node, entry in zip(nodes, group, strict=True)})
        return pairs

    def _place_by_name(self, entry: Entry) -> bool:
        """A dump is named after a layer sooner than after a tensor, and an array the other way round."""
        order = (self._layers, self._tensors) if entry.port else (self._tensors, self._layers)
        for find in (Names.exactly, Names.as_an_engine_writes):
            for names in order:
                if match := find(names, entry.layer):
                    self._place(entry, match, is_tensor=names is self._tensors)
                    return True
        if entry.layer in self._results and not entry.port:
            self._place(entry, Match(self._results[entry.layer], "result", is_exact=True), is_tensor=True)
            return True
        return False

    def _place_the_rest(self, entry: Entry) -> None:
        unnamed, is_input = made_up(entry.layer), entry.port.startswith("src")
        if is_copy(entry.layer) or (unnamed and is_input):
            self.copies.append(entry)
        elif unnamed:
            self.unnamed[unnamed[0]].append(entry)
        elif match := self._layers_and_inputs.by_ending(entry.layer):
            is_tensor = match.name not in self._nodes
            if not is_input and self.outputs[match.name if is_tensor else self._nodes[match.name].outputs[0]]:
                self.copies.append(entry)  # that has a dump with a better name
            else:
                self._place(entry, match, is_tensor)
        else:
            self.unknown.append(entry)

    def _place(self, entry: Entry, match: Match, is_tensor: bool) -> None:
        node = self._producers.get(match.name) if is_tensor else self._nodes[match.name]
        may_lack_bias = match.lacks_bias or (node is not None and node.name == match.name and _took_its_bias(node))
        claim, number = Claim(entry, match.is_exact, may_lack_bias), int(entry.port[3:] or 0)
        if entry.port.startswith("src"):
            if node is None or not _has_inputs_of(match.type, node) or not any(node.inputs[number : number + 1]):
                self.copies.append(entry)
                return
            if self.inputs.setdefault((node.name, number), claim) is not claim:
                self.copies.append(entry)
            return
        number = number if match.output is None else match.output
        outputs = () if node is None else node.outputs[number : number + 1]
        tensor = match.name if is_tensor and not number and match.output is None else "".join(outputs)
        if not tensor:
            self.unknown.append(entry)
        elif match.type == "result":  # a copy of the output, so it comes last
            self.outputs[tensor].append(claim)
        else:
            self.outputs[tensor].insert(0, claim)
            self.outputs[tensor].sort(key=lambda each: not each.may_be_partial)


def _took_its_bias(node: Node) -> bool:
    """From the Add behind it in an OpenVINO IR, which an engine may run as a layer of its own."""
    return node.kind in BIASED and len(node.inputs) > BIASED[node.kind]


def _is_made_from(type: str, node: Node) -> bool:
    return node.kind.lower() == type or node.kind in _MADE_FROM.get(type, ())


def _has_inputs_of(type: str, node: Node) -> bool:
    """Not a layer that stands for a run of nodes, nor one that is only the last step of a node, such as its bias."""
    if node.kind in ("Add", "Div", "Divide", "Mul", "Multiply"):
        return not type.startswith((*_SPANNING, "result"))
    return type not in ("add", "multiply", "result") and not (type and node.kind == SHUFFLE)
