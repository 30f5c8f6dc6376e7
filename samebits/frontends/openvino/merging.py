"""Finds the runs of layers that are one node, or one constant."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from layouts.dtypes import FLOATS
from layouts.formats import MAX_RANK
from samebits.frontends.openvino.document import Layer

# An IR writes their bias as an Add. Their converters take it as a last input, after that many of the layer's own.
BIASED = {
    **{"Convolution": 2, "GroupConvolution": 2, "MatMul": 2},
    **{"ConvolutionBackpropData": 3, "GroupConvolutionBackpropData": 3},
}
SHUFFLE = "Reshape+Transpose+Reshape"
TRANSPOSE, COPYING_ZEROS = "transpose", "reshape with special_zero"  # among a shuffle's moves

_Merges = dict[str, Layer | None]  # by a layer's name, what takes its place


class Links:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self.uses = Counter(name for layer in layers for name in layer.input)
        self._producers = {name: layer for layer in layers for name in layer.output}

    def compressed(self, layer: Layer) -> Layer | None:
        """The float Const that a layer converts to f32, if it does. That is done once, at load."""
        if not _is(layer, "Convert", 1) or layer.attributes != {"destination_type": "f32"}:
            return None
        source = self._producers[layer.input[0]]
        return source if source.type == "Const" and source.attributes["element_type"] in (*FLOATS, "f64") else None

    def merged(self, layers: Sequence[Layer]) -> list[Layer]:
        """Each run stands where its last layer did."""
        merges: _Merges = {}
        for layer in layers:
            run = self._with_bias(layer) or self._shuffle(layer)
            merges |= run if merges.keys().isdisjoint(run) else {}
        return [kept for layer in layers if (kept := merges.get(layer.name, layer)) is not None]

    def _with_bias(self, add: Layer) -> _Merges:
        """A product that only the Add of a constant reads takes that constant as its bias."""
        if not _is(add, "Add", 2) or add.attributes not in ({}, {"auto_broadcast": "numpy"}):
            return {}
        for tensor, bias in (add.input, add.input[::-1]):
            product, source = self._producers[tensor], self._producers[bias]
            if product.type not in BIASED or product.output != [tensor] or self.uses[tensor] > 1:
                continue
            absent = BIASED[product.type] - len(product.input)
            if len(product.input) >= 2 and absent >= 0 and (source.type == "Const" or self.compressed(source)):
                inputs = [*product.input, *[""] * absent, bias]
                return {product.name: None, add.name: replace(product, input=inputs, output=add.output)}
        return {}

    def _shuffle(self, last: Layer) -> _Merges:
        """Reshapes and Transposes, between which a tensor has more axes than it can."""
        if not _move_of(last) or last.ranks[0] > MAX_RANK:
            return {}
        run = [last]
        while _move_of(before := self._producers[run[-1].input[0]]) and before.ranks[0] > MAX_RANK:
            if self.uses[before.output[0]] > 1:
                return {}
            run.append(before)
        if len(run) == 1:
            return {}
        run.reverse()
        inputs, moves = [run[0].input[0], *(each.input[1] for each in run)], ",".join(map(_move_of, run))
        whole = replace(last, type=SHUFFLE, attributes={"moves": moves}, input=inputs)
        return {each.name: None for each in run} | {last.name: whole}


def _move_of(layer: Layer) -> str:
    if _is(layer, "Transpose", 2) and not layer.attributes:
        return TRANSPOSE
    if _is(layer, "Reshape", 2) and layer.attributes in ({"special_zero": "true"}, {"special_zero": "false"}):
        return COPYING_ZEROS if layer.attributes["special_zero"] == "true" else "reshape"
    return ""


def _is(layer: Layer, layer_type: str, inputs: int) -> bool:
    return (layer.type, layer.version, len(layer.input), len(layer.output)) == (layer_type, "opset1", inputs, 1)
