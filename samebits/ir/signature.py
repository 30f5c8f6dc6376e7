"""Checks a run's inputs against what a graph declares."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.arguments import integer, integers
from layouts.dtypes import NUMPY
from layouts.tensor import BaseTensor
from layouts.text import printable
from opspec import Ops
from samebits.ir.graph import Graph, Input

Bounds = Mapping[str, Any]

_FOUR_BITS = {"i8": ml_dtypes.int4, "u8": ml_dtypes.uint4}  # by the dtype that holds them


def one_or_more(given: Any, kind: Any, argument: str, noun: str) -> tuple[Any, ...]:
    items = tuple(given) if isinstance(given, (list, tuple, set, frozenset)) else () if given is None else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise ArgumentTypeError(f"{argument} takes {noun}, not {type(item).__name__}")
    return items


def named(graph: Graph, inputs: Any) -> Mapping[str, Any]:
    """The inputs by name. A graph with one input also takes it bare."""
    if not isinstance(inputs, (dict, Mapping)):  # dict first, which is much the faster check
        if len(graph.inputs) != 1:
            raise ArgumentTypeError(f"inputs must be a dict with the keys {list(graph.inputs)}")
        return dict.fromkeys(graph.inputs, inputs)
    if inputs.keys() != graph.inputs.keys() and inputs.keys() - graph.optional_inputs.keys() != graph.inputs.keys():
        faults = [f"input {name!r} is missing" for name in graph.inputs if name not in inputs]
        faults += [f"there is no input {name!r}" for name in inputs if name not in accepted(graph)]
        takes = ", ".join(f"{printable(name)}: {described(declared)}" for name, declared in graph.inputs.items())
        raise ArgumentError(f"{'; '.join(faults)}. The model takes {takes or 'no inputs'}")
    return inputs


def accepted(graph: Graph) -> Mapping[str, Input]:
    """The inputs that must be fed, and those that may be."""
    return ChainMap(graph.optional_inputs, graph.inputs)


def fed(graph: Graph, inputs: Mapping[str, Any]) -> Mapping[str, Input]:
    """The declarations of inputs that have passed `named`, in the graph's order."""
    if len(inputs) == len(graph.inputs):
        return graph.inputs
    return {name: declared for name, declared in accepted(graph).items() if name in inputs}


def as_tensor(ops: Ops, value: Any, name: str, declared: Input) -> BaseTensor:
    if declared.dtype in _FOUR_BITS and isinstance(value, np.ndarray) and value.dtype == _FOUR_BITS[declared.dtype]:
        value = value.astype(NUMPY[declared.dtype])
    return (ops.flags if declared.dtype == "bool" else ops.tensor)(value, f"input {name!r}")


def described(declared: Input) -> str:
    if declared.shape is None:
        return f"{declared.dtype} of any shape"
    return f"{declared.dtype} [{', '.join('?' if dim is None else printable(str(dim)) for dim in declared.shape)}]"


def declared_layout(declared: Input, shape: Any) -> Layout:
    return Layout(shape, declared.held_dtype, declared.format, declared.padding)


def check_layouts(
    graph: Graph, layouts: Mapping[str, Layout], largest: Mapping[str, Layout], precision: str | None
) -> None:
    for name, layout in layouts.items():
        declared = accepted(graph)[name]
        dtypes = ("f32", precision) if declared.dtype == "f32" else (declared.held_dtype,)
        if layout.dtype not in dtypes:
            raise ArgumentTypeError(f"{_with_reader(graph, name)} is {layout.dtype}; convert it to {declared.dtype}")
        dims = layout.shape if declared.shape is None else declared.shape
        if len(dims) != layout.rank or any(
            isinstance(d, int) and d != n for d, n in zip(dims, layout.shape, strict=True)
        ):
            raise ArgumentError(
                f"{_with_reader(graph, name)} has shape {list(layout.shape)}; give {described(declared)}"
            )
        if name in largest and any(n > most for n, most in zip(layout.shape, largest[name].shape, strict=False)):
            raise ArgumentError(
                f"input {name!r} has shape {list(layout.shape)}, past its bounds {list(largest[name].shape)}; "
                "give a smaller one, or load the model with larger bounds"
            )


def _with_reader(graph: Graph, name: str) -> str:
    reader = next((f", which node {node.name!r} reads," for node in graph.nodes if name in node.inputs), "")
    return f"input {name!r}{reader}"


def largest_layouts(graph: Graph, bounds: Bounds | None) -> dict[str, Layout] | None:
    """Each input at its upper bounds. `bounds` has sizes by the name of an axis, or shapes by the name of an input.

    None if there are no bounds and some axis is dynamic.
    """
    if bounds is not None and not isinstance(bounds, Mapping):
        raise ArgumentTypeError(f"bounds must be a dict such as {{'batch': 8}}, not {type(bounds).__name__}")
    bounds, layouts = bounds or {}, {}
    axes = {dim for declared in graph.inputs.values() for dim in declared.shape or () if isinstance(dim, str)}
    if unknown := [key for key in bounds if key not in axes and key not in graph.inputs]:
        raise ArgumentError(
            f"bounds: there is no axis or input {unknown[0]!r}; use {sorted(axes) + list(graph.inputs)}"
        )
    for name, declared in graph.inputs.items():
        if name in bounds and name not in axes:
            layouts[name] = declared_layout(declared, integers(bounds[name], f"bounds[{name!r}]", 0))
        elif declared.shape is not None and all(isinstance(dim, int) or dim in bounds for dim in declared.shape):
            shape = [integer(bounds[d], f"bounds[{d!r}]", 1) if isinstance(d, str) else d for d in declared.shape]
            layouts[name] = declared_layout(declared, shape)
        elif bounds:
            raise ArgumentError(
                f"bounds: input {name!r}, {described(declared)}, has an axis without a bound; "
                "bound each dynamic axis by name, or give that input's largest shape"
            )
        else:
            return None
    return layouts
