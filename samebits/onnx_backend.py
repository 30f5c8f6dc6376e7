"""ONNX's backend interface. The device "CPU" is the reference, and "GPU" or "CUDA" is OpenCL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import gpu
from layouts import ArgumentError
from opspec.checks import one_of
from samebits.frontends.onnx.reader import NEWEST_OPSET
from samebits.loading import load
from samebits.runtime.model import Model

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_BACKENDS = {"CPU": "cpu", "GPU": "gpu", "CUDA": "gpu"}
_TOLERANCES = ("rtol", "atol")  # ONNX's test runner passes its own options on to `prepare`


class BackendRep(base.BackendRep):
    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.model, self._inputs, self._outputs = model, inputs, outputs

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs are in order, and can be indexed by name too.

        Inputs go by name or in order: either all of them, or all that have no initializer.
        """
        if isinstance(inputs, (list, tuple)):
            names = self._inputs if len(inputs) == len(self._inputs) else list(self.model.inputs)
            if len(inputs) != len(names):
                raise ArgumentError(f"{len(inputs)} inputs were given, but the model takes {self.model.inputs}")
            inputs = dict(zip(names, inputs, strict=True))
        outputs = self.model.run(inputs, **options)
        values = [outputs[name] for name in self._outputs]
        return base.namedtupledict("Outputs", list(self._outputs))(*values)  # type: ignore[misc]


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        """`options` are those of `samebits.load`."""
        options = {name: value for name, value in options.items() if name not in _TOLERANCES}
        loaded = load(model, _BACKENDS[one_of(device, _BACKENDS, "device")], **options)
        if not isinstance(model, onnx.ModelProto):
            return BackendRep(loaded, list(loaded.inputs), loaded.outputs)
        return BackendRep(loaded, [each.name for each in model.graph.input], [each.name for each in model.graph.output])

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except (ValueError, TypeError):
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any] | Mapping[str, Any],
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest by default."""
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
        opset = helper.make_opsetid(node.domain, options.pop("opset_version", newest))
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=[opset]))
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            return device == "CPU" or (device in _BACKENDS and bool(gpu.backend.device))
        except gpu.DeviceError:
            return False


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
