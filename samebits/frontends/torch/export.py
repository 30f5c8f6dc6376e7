"""From Dynamo's graph and one call's arguments to the ONNX model that the module itself would export to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch

from layouts import ArgumentError
from samebits.frontends.torch.guards import SizeGuards
from samebits.frontends.torch.traced import Traced, value_of


def export(traced: Traced, arguments: Sequence[Any], fix_sizes: bool) -> tuple[onnx.ModelProto, SizeGuards]:
    """The work is done on CPU copies, so that the model does not depend on the device."""
    with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        inputs = tuple(torch.empty(arguments[place].shape, dtype=arguments[place].dtype) for place in traced.inputs)
        dynamic = tuple(
            dict.fromkeys(() if fix_sizes else axes, torch.export.Dim.AUTO) for axes in traced.inputs.values()
        )
        module = _WithWeights(traced, arguments).eval()
        program = torch.export.export(module, inputs, dynamic_shapes=(dynamic,) if inputs else None, strict=False)
        _refuse_training(program.graph)
        _refuse_dropped_options(program.graph)
        _refuse_mutation(program, [traced.names[place] for place in traced.inputs])
        _drop_idle_squeezes(program.graph)
        try:
            model = torch.onnx.export(program, dynamo=True, verbose=False).model_proto
        except RuntimeError as error:  # the exporter's own errors, and those of its optimizer
            cause = error.__cause__ or error  # the outermost message is advice on reporting bugs
            while isinstance(cause.__cause__, torch.onnx.OnnxExporterError):
                cause = cause.__cause__
            raise ArgumentError(f"PyTorch cannot export the module to ONNX: {cause}") from error
        return model, SizeGuards(program)  # only now, since the exporter's decompositions add guards


class _WithWeights(torch.nn.Module):  # type: ignore[misc]
    """Takes the inputs alone, as the user's module does."""

    def __init__(self, traced: Traced, arguments: Sequence[Any]) -> None:
        super().__init__()
        self._traced, self.body = traced, traced.on_cpu
        self._numbers = {place: _as_number(arguments[place]) for place in traced.numbers}
        self.held = torch.nn.Module()
        for place in traced.weights:
            self.held.register_buffer(traced.names[place], arguments[place].detach().to("cpu", copy=True))

    def forward(self, *inputs: Any) -> Any:
        traced = self._traced
        arguments: list[Any] = [self._numbers.get(place) for place in range(len(traced.names))]
        for place, tensor in zip(traced.inputs, inputs, strict=True):
            arguments[place] = tensor
        for place in traced.weights:
            arguments[place] = getattr(self.held, traced.names[place])
        for place, axis in traced.sizes.items():
            arguments[place] = value_of(axis, arguments)
        return self.body(*arguments)


def _as_number(value: Any) -> Any:
    # NumPy's scalar has the `item` that the graph calls on a wrapped float, and the exporter does not trace it.
    return np.float64(value.item()) if isinstance(value, torch.Tensor) else value


def _drop_idle_squeezes(graph: Any) -> None:
    """PyTorch leaves an axis whose size is not 1, but the exporter writes a Squeeze, for which that is an error."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.squeeze.dim):
        if node.meta["val"].ndim == node.args[0].meta["val"].ndim:
            node.target, node.args, node.kwargs = torch.ops.aten.alias.default, node.args[:1], {}


def _arguments_of(node: Any) -> list[tuple[Any, Any]]:
    """An ATen call's arguments, each with its declaration."""
    declared = node.target._schema.arguments if hasattr(node.target, "_schema") else []
    return [
        (each, node.args[place] if place < len(node.args) else node.kwargs.get(each.name, each.default_value))
        for place, each in enumerate(declared)
    ]


def _refuse_training(graph: Any) -> None:
    for node in graph.nodes:
        given = {declared.name: value for declared, value in _arguments_of(node)}
        is_training = any(given.get(flag) for flag in ("train", "training", "use_input_stats"))
        differs = any(given.get(name) for name in ("p", "dropout", "running_mean", "upper"))
        if (is_training and differs) or given.get("dropout_p"):
            raise ArgumentError(f"{node.target} is in training mode, and samebits is for inference; call module.eval()")


def _refuse_dropped_options(graph: Any) -> None:
    """ONNX has no form for these, and the exporter writes another function in silence."""
    for node in graph.nodes:
        given, name = {declared.name: value for declared, value in _arguments_of(node)}, str(node.target)
        options = {
            "divisor_override": given.get("divisor_override") is not None,
            'reduce="mean"': "scatter_reduce" in name and given.get("reduce") == "mean",
            "antialias and align_corners": "_aa." in name and given.get("align_corners"),
        }
        for option in filter(options.get, options):
            raise ArgumentError(f"PyTorch cannot export {name} with {option} to ONNX; compute it another way")


def _refuse_mutation(program: Any, input_names: Sequence[str]) -> None:
    """The exporter would drop such a write."""
    signature = program.graph_signature
    names = {name: buffer.removeprefix("held.") for name, buffer in signature.inputs_to_buffers.items()}
    names |= dict(zip(signature.user_inputs, input_names, strict=True))
    owners = {
        node.meta["val"].untyped_storage(): names[node.name] for node in program.graph.nodes if node.name in names
    }
    for node in program.graph.nodes:
        written: list[Any] = []
        for declared, value in _arguments_of(node):
            if declared.alias_info is not None and declared.alias_info.is_write:
                torch.fx.map_arg(value, written.append)
        for target in written:
            if name := owners.get(target.meta["val"].untyped_storage()):
                raise ArgumentError(
                    f"{node.target} writes into {name}, but samebits never changes inputs or weights; work on a clone"
                )
