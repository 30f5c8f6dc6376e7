"""Matches the files on a command line with a model's inputs."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.files import read_arrays
from samebits.ir.graph import Graph, Input


def named_path(text: str) -> tuple[str, Path]:
    """From NAME=FILE. The name is empty for a bare file."""
    name, _, path = text.partition("=")
    return (name, Path(path)) if path and not os.path.exists(text) else ("", Path(text))


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def next_input(graph: Graph, given: Collection[str], source: str) -> str:
    for name in graph.inputs:
        if name not in given:
            return name
    raise ArgumentError(f"{source} is one too many; the model takes {', '.join(graph.inputs) or 'no inputs'}")


def read_inputs(
    graph: Graph, arguments: Sequence[str], read: Callable[[Path], Mapping[str, Array]] = read_arrays
) -> dict[str, Array]:
    """An .npz file's arrays go to the inputs of their names, and a file with one array to the next free input."""
    inputs: dict[str, Array] = {}
    for name, path in sorted(map(named_path, arguments), key=lambda pair: not pair[0]):
        if name and name not in graph.inputs:
            raise ArgumentError(f"{name}={path}: there is no input {name!r}; use {', '.join(graph.inputs)}")
        arrays = read(path)
        found = {key: arrays[key] for key in ([name] if name else graph.inputs) if key in arrays}
        if not found:
            if len(arrays) != 1:
                raise ArgumentError(f"{path} holds {list(arrays)}; name its arrays as the inputs: {list(graph.inputs)}")
            found = {name or next_input(graph, inputs, str(path)): next(iter(arrays.values()))}
        for key, array in found.items():
            if key in inputs:
                raise ArgumentError(f"input {key!r} is given twice, the second time in {path}")
            inputs[key] = _as_declared(graph.inputs[key], array) if is_volume(path) else array
    return inputs


def _as_declared(declared: Input, volume: Array) -> Array:
    """A NIfTI file has no batch axis, keeps its channels last, and stores intensities in whatever type is compact."""
    if declared.shape is None or volume.dtype.kind not in "iuf":  # colours and complex numbers are refused later
        return volume
    if (volume.ndim, len(declared.shape)) == (4, 5):
        volume = np.moveaxis(volume, 3, 0)
    volume = volume.reshape((1,) * (len(declared.shape) - volume.ndim) + volume.shape)
    return volume.astype(NUMPY[declared.dtype]) if declared.dtype in FLOATS else volume
