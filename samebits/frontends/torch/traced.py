"""What Dynamo hands to a back end: a graph whose arguments are inputs, weights and numbers, all in one list."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.source import GlobalSource, NNModuleSource

from layouts import ArgumentError
from samebits.frontends.torch.fast_paths import USUAL_PATHS

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MODE_SWITCHES = frozenset(
    {"_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_enter_inference_mode", "_exit_inference_mode"}
)


class Axis(NamedTuple):
    argument: int
    axis: int


class Traced:
    """Arguments are known by their places in the list. Nothing here holds on to a tensor of the caller's."""

    def __init__(self, module: Any) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        examples = [_example(node) for node in placeholders]
        self.names: list[str] = [node.name.removeprefix("l_").strip("_") for node in placeholders]
        self.inputs: dict[int, list[int]] = {}  # with the axes whose sizes change
        self.weights: list[int] = []
        self.sizes: dict[int, Axis] = {}  # numbers that are the size of an input's axis
        self.numbers: list[int] = []  # any other number is part of the export
        self._symbols: dict[Any, Axis | int] = {}
        for place, (node, example) in enumerate(zip(placeholders, examples, strict=True)):
            if isinstance(example, torch.Tensor) and not _is_wrapped_float(node):
                self._add_tensor(place, node, example)
        for place, (node, example) in enumerate(zip(placeholders, examples, strict=True)):
            if place not in self.inputs and place not in self.weights:
                self._add_number(place, node, example)

        returned = module.graph.output_node().args[0]
        results = [_example(each) if isinstance(each, torch.fx.Node) else each for each in returned]
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        self._gives_gradients = any(tensor.requires_grad for tensor in tensors)
        self._trainable = _trainable(examples)
        # The device of each result that is a tensor; for a number, its formula.
        self.results = [each.device if isinstance(each, torch.Tensor) else self._formula(each) for each in results]
        given = [examples[place] for place in (*self.inputs, *self.weights)]
        self.device = _common_device([*given, *tensors])
        if torch.is_autocast_enabled(self.device.type):
            raise _autocast_error()
        self.on_cpu = _on_cpu(module, [each for each in returned if isinstance(_example(each), torch.Tensor)])

    def refuse_gradients(self, arguments: Sequence[Any]) -> None:
        """At each call, since PyTorch 2.11 keeps a graph when a module is frozen or unfrozen."""
        if not (self._gives_gradients or torch.is_grad_enabled()):
            return
        trainable = _trainable(arguments)
        if self._gives_gradients if trainable == self._trainable else trainable:
            raise ArgumentError(
                "this call needs gradients, and samebits is for inference only; "
                "make it under torch.no_grad() or torch.inference_mode()"
            )

    def number(self, formula: Any, arguments: Sequence[Any]) -> Any:
        """The value of a result that is no tensor."""
        if not hasattr(formula, "free_symbols"):
            return formula
        sources = {symbol: self._symbols[symbol] for symbol in formula.free_symbols}
        value = formula.subs({symbol: value_of(source, arguments) for symbol, source in sources.items()})
        return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)

    def _add_tensor(self, place: int, node: Any, example: Any) -> None:
        dynamic = [axis for axis, size in enumerate(example.shape) if _varies(size)]
        if not dynamic and _is_state(node._dynamo_source):
            self.weights.append(place)
            return
        self.inputs[place] = dynamic
        for axis in dynamic:
            self._symbols.setdefault(example.shape[axis].node.expr, Axis(place, axis))

    def _add_number(self, place: int, node: Any, example: Any) -> None:
        source = self._symbols.setdefault(example.node.expr, place) if _varies(example) else place
        if not isinstance(example, (torch.Tensor, int, float, *_SYMBOLIC)):
            raise ArgumentError(f"{self.names[place]} is a {type(example).__name__}; only tensors and numbers work")
        if isinstance(source, Axis):
            self.sizes[place] = source
        elif any(user.op != "output" for user in node.users):
            self.numbers.append(place)

    def _formula(self, result: Any) -> Any:
        if not isinstance(result, _SYMBOLIC):
            return result
        if not result.node.expr.free_symbols.issubset(self._symbols):
            raise ArgumentError("the module gives a Python number that does not follow from sizes; return a tensor")
        return result.node.expr


def value_of(source: Axis | int, arguments: Sequence[Any]) -> Any:
    return arguments[source.argument].shape[source.axis] if isinstance(source, Axis) else arguments[source]


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else None


def _trainable(arguments: Sequence[Any]) -> list[int]:
    return [place for place, each in enumerate(arguments) if getattr(each, "requires_grad", False)]


def _varies(number: Any) -> bool:
    return isinstance(number, _SYMBOLIC) and bool(number.node.expr.free_symbols)


def _is_wrapped_float(node: Any) -> bool:
    """Dynamo passes a Python float that may change as a tensor, from which the graph takes it out again."""
    example = _example(node)
    is_scalar = example.dtype == torch.float64 and example.ndim == 0
    return is_scalar and all(user.target == "item" for user in node.users)


def _is_state(source: Any) -> bool:
    """Whether a tensor comes from a module or a global. The exporter makes constants of those, and folds them."""
    while source is not None and not isinstance(source, (NNModuleSource, GlobalSource)):
        source = getattr(source, "base", None)
    return source is not None


def _common_device(tensors: Sequence[Any]) -> Any:
    others = {tensor.device for tensor in tensors if tensor.device.type != "cpu"}
    if len(others) > 1 or any(device.type != "cuda" for device in others):
        places = " and ".join(sorted(map(str, others)))
        raise ArgumentError(f"the tensors are on {places}; move them to the CPU, or to one CUDA device")
    return others.pop() if others else torch.device("cpu")


def _autocast_error() -> ArgumentError:
    return ArgumentError('autocast picks dtypes by the device; turn it off, and use options={"precision": "f16"}')


def _on_cpu(module: Any, outputs: Sequence[Any]) -> Any:
    """A copy that names no device but the CPU, switches no mode, and returns only these nodes."""
    graph, copies = torch.fx.Graph(), dict[Any, Any]()
    for node in module.graph.nodes:
        name = getattr(node.target, "__name__", "")
        if name == "_enter_autocast" and (len(node.args) < 3 or node.args[2]):
            raise _autocast_error()
        if "as_strided" in (name, node.target) and node.args and not _is_row_major(_example(node.args[0])):
            raise ArgumentError(
                "as_strided reads memory, but an export knows only values; call it on a contiguous copy"
            )
        if node.op == "output" or name in _MODE_SWITCHES:
            continue
        copy = copies[node] = graph.node_copy(node, copies.__getitem__)
        copy.meta, copy.type = {}, None
        copy.args, copy.kwargs = torch.fx.node.map_aggregate((copy.args, copy.kwargs), _cpu_for_cuda)
        if node.op == "call_method" and node.target == "cuda":
            copy.target, copy.args, copy.kwargs = "cpu", copy.args[:1], {}
        elif name == "_get_data_attr":  # `x.data`, in a form that the exporter cannot follow
            copy.target = torch.detach
        elif name in USUAL_PATHS:
            copy.target = USUAL_PATHS[name]
    graph.output(tuple(copies[node] for node in outputs))
    result = torch.fx.GraphModule(module, graph)
    for name, constant in list(result.named_buffers(recurse=False)):
        setattr(result, name, constant.cpu())
    return result


def _is_row_major(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() and tensor.storage_offset() == 0)


def _cpu_for_cuda(argument: Any) -> Any:
    is_name = isinstance(argument, str) and argument.partition(":")[0] == "cuda"
    return torch.device("cpu") if is_name or isinstance(argument, torch.device) else argument
