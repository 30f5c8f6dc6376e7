"""Finds shapes for the inputs that no file gives: from --shape, from other inputs, and failing those by assumption."""

import re
import sys
from collections.abc import Mapping, Sequence

from layouts import ArgumentError
from layouts.dtypes import Array
from layouts.text import printable
from samebits.cli.input_files import input_names, next_input
from samebits.ir.graph import Graph
from samebits.ir.signature import accepted

Shape = tuple[int, ...]

_ASSUMED_BATCH, _ASSUMED_SIZE = 1, 64


def missing_shapes(graph: Graph, arrays: Mapping[str, Array], arguments: Sequence[str]) -> dict[str, Shape]:
    """`arguments` are those of --shape. Axes of one name get one size."""
    declared, shapes = accepted(graph), {name: array.shape for name, array in arrays.items()}
    axis_names = {dim for each in graph.inputs.values() for dim in each.shape or () if isinstance(dim, str)}
    sizes: dict[str, int] = {}
    for text in sorted(arguments, key=lambda text: "=" not in text):
        name, shape = _parsed(text)
        name = name or next_input(graph, shapes, f"--shape {text}")
        if name in shapes or name in sizes:
            raise ArgumentError(f"--shape {text}: {name!r} is given twice")
        if name in declared:
            shapes[name] = shape
        elif name in axis_names and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            axes = f", or one size for an axis of {sorted(axis_names)}" * bool(axis_names)
            raise ArgumentError(f"--shape {text}: there is no input {name!r}; use {input_names(graph)}{axes}")
    chosen = dict(sizes)
    for name, shape in shapes.items():
        for dim, size in zip(declared[name].shape or (), shape, strict=False):
            if isinstance(dim, str) and chosen.get(dim, size) != size:
                raise ArgumentError(f"--shape {dim}={chosen[dim]}: input {name!r} has {size} there")
            if isinstance(dim, str):
                sizes.setdefault(dim, size)
    known = set(sizes)
    for name, each in graph.inputs.items():
        if name not in shapes:
            if each.shape is None:
                raise ArgumentError(f"the model does not say what shape input {name!r} has; give it with --shape")
            shapes[name] = tuple(_size(axis, dim, sizes) for axis, dim in enumerate(each.shape))
            if not all(isinstance(dim, int) or dim in known for dim in each.shape):
                note = f"assuming {name} has shape {list(shapes[name])}; --shape gives another"
                print(printable(note), file=sys.stderr)
    return {name: shape for name, shape in shapes.items() if name not in arrays}


def _parsed(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    words = sizes.strip("[]() ").replace("x", " ").replace(",", " ").split()
    if not all(re.fullmatch(r"\d{1,18}", word) for word in words):
        raise ArgumentError(f"--shape {text}: give sizes such as 1,3,64,64")
    return name, tuple(map(int, words))


def _size(axis: int, dim: int | str | None, sizes: dict[str, int]) -> int:
    assumed = _ASSUMED_SIZE if axis else _ASSUMED_BATCH
    return assumed if dim is None else sizes.setdefault(dim, assumed) if isinstance(dim, str) else dim
