"""The sizes for which an export is right.

They can be fewer than Dynamo allows, and the ONNX model does not say so: an adaptive pool becomes one fixed window.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP


class SizeGuards:
    """All that PyTorch has assumed of a program's input shapes so far. It keeps nothing of the program."""

    def __init__(self, program: Any) -> None:
        names = program.graph_signature.user_inputs
        inputs = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder") if node.name in names]
        sizes = _sizes(inputs)
        symbol = next((size for size in sizes if isinstance(size, torch.SymInt)), None)
        if symbol is None:
            text = " and ".join(f"L['t{number}'] == {size}" for number, size in enumerate(sizes))
        else:
            text = symbol.node.shape_env.produce_guards_expression(sizes)
        self._code = compile(text or "True", "<size guards>", "eval")

    def allow(self, inputs: Iterable[Any]) -> bool:
        sizes = {f"t{number}": size for number, size in enumerate(_sizes(inputs))}
        try:
            return bool(eval(self._code, SYMPY_INTERP, {"L": sizes}))
        except ZeroDivisionError:  # a guard may rely on one that stands after it
            return False


def _sizes(tensors: Iterable[Any]) -> list[Any]:
    return [size for tensor in tensors for size in tensor.shape]
