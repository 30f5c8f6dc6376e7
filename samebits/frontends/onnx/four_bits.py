"""4-bit tensors are held with one code in each byte. Only the reader can tell them from 8-bit ones."""

from typing import Any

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

    def declare(self, name: str, element_type: int) -> None:
        if element_type in FOUR_BITS:
            self._types[name] = element_type

    def context_of(self, node: onnx.NodeProto) -> dict[str, Any]:
        """What a converter may ask for: `code_type`, if the codes that the node reads or makes have 4 bits."""
        given = [self._types[name] for name in node.input if name in self._types]
        if node.op_type == "QuantizeLinear":
            given += [each.i for each in node.attribute if each.name == "output_dtype" and len(node.input) < 3]
        elif node.op_type == "Constant":
            given = [each.t.data_type for each in node.attribute]
        elif given and node.op_type not in (*_MOVEMENT, *_READERS):
            raise Unsupported("4-bit inputs are not supported")
        element_type = given[0] if given else TensorProto.UNDEFINED
        for name in () if node.op_type in _READERS else node.output:
            self.declare(name, element_type)
        return {"code_type": FOUR_BITS.get(element_type)}
