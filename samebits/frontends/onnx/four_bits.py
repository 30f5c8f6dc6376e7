"""4-bit tensors are held with one code in each byte. Only the reader can tell them from 8-bit ones."""

import onnx
from onnx import TensorProto

from samebits.frontends.faults import Unsupported
from samebits.frontends.onnx.tensors import FOUR_BITS

_MOVEMENT = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_READERS = ("Cast", "DequantizeLinear", "GatherBlockQuantized", "Shape", "Size")


class FourBitTensors:
    """Follows the 4-bit tensors through the nodes, in their order."""

    def __init__(self) -> None:
        self._types: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._types

    def declare(self, name: str, element_type: int) -> None:
        if element_type in FOUR_BITS:
            self._types[name] = element_type
        else:  # the other branch of an If may have used the name
            self._types.pop(name, None)

    def follow(self, node: onnx.NodeProto) -> str | None:
        """Notes the type of its outputs. Returns "i4" or "u4" if the node reads or makes such codes."""
        given = [self._types[name] for name in node.input if name in self._types]
        if node.op_type == "QuantizeLinear":
            given += [each.i for each in node.attribute if each.name == "output_dtype" and not any(node.input[2:])]
        elif node.op_type == "Constant":
            given = [each.t.data_type for each in node.attribute]
        elif given and node.op_type not in (*_MOVEMENT, *_READERS):
            raise Unsupported("4-bit inputs are not supported")
        element_type = given[0] if given else TensorProto.UNDEFINED
        for name in node.output:
            self.declare(name, TensorProto.UNDEFINED if node.op_type in _READERS else element_type)
        return FOUR_BITS.get(element_type)
