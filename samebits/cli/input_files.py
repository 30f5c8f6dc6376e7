"""Matches the files on a command line with a model's inputs."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.files import read_arrays
from layouts.nifti_axes import Axes, as_tensor, axes_for
from layouts.text import printable
from samebits.ir.graph import Graph, Input
from samebits.ir.signature import accepted

Reader = Callable[[Path], Mapping[str, Array]]


class InputFile(NamedTuple):
    path: Path
    array: Array  # as the model takes it
    axes: Axes | None  # where a NIfTI file's axes went


def named_path(text: str) -> tuple[str, Path]:
    """From NAME=FILE. The name is empty for a bare file."""
    name, _, path = text.partition("=")
    return (name, Path(path)) if path and not os.path.exists(text) else ("", Path(text))


def input_names(graph: Graph) -> str:
    return printable(", ".join(graph.inputs)) or "no inputs"


def next_input(graph: Graph, given: Collection[str], source: str) -> str:
    for name in graph.inputs:
        if name not in given:
            return name
    raise ArgumentError(f"{source} is one too many; the model takes {input_names(graph)}")


def read_inputs(graph: Graph, arguments: Sequence[str], read: Reader = read_arrays) -> dict[str, Array]:
    return {name: file.array for name, file in read_input_files(graph, arguments, read).items()}


def read_input_files(
    graph: Graph, arguments: Sequence[str], read: Reader = read_arrays, volume_dtype: str | None = None
) -> dict[str, InputFile]:
    """An .npz file's arrays go to the inputs of their names, and a file with one array to the next free input.

    A NIfTI file's intensities become `volume_dtype`, by default the input's own.
    """
    files: dict[str, InputFile] = {}
    declared = accepted(graph)
    for name, path in sorted(map(named_path, arguments), key=lambda pair: not pair[0]):
        if name and name not in declared:
            raise ArgumentError(f"{name}={path}: there is no input {name!r}; use {input_names(graph)}")
        arrays = read(path)
        found = {key: arrays[key] for key in ([name] if name else declared) if key in arrays}
        if not found:
            if len(arrays) != 1:
                raise ArgumentError(f"{path} holds {list(arrays)}; name its arrays as the inputs: {list(graph.inputs)}")
            found = {name or next_input(graph, files, str(path)): next(iter(arrays.values()))}
        for key, array in found.items():
            if key in files:
                raise ArgumentError(f"input {key!r} is given twice, the second time in {path}")
            is_volume = path.name.lower().endswith((".nii", ".nii.gz"))
            wanted = declared[key]._replace(dtype=volume_dtype or declared[key].dtype)
            files[key] = _as_declared(wanted, array, path) if is_volume else InputFile(path, array, None)
    return files


def _as_declared(declared: Input, volume: Array, path: Path) -> InputFile:
    """A NIfTI file has no batch axis, keeps its channels last, and stores intensities in whatever type is compact."""
    if volume.dtype.kind not in "iuf":
        raise ArgumentError(f"{path} holds colours or complex numbers; save their parts as real numbers on a last axis")
    axes = tuple(range(volume.ndim)) if declared.shape is None else axes_for(volume.shape, declared.shape)
    return InputFile(path, _converted(volume if axes is None else as_tensor(volume, axes), declared.dtype, path), axes)


def _converted(volume: Array, dtype: str, path: Path) -> Array:
    """Floats may round. Nothing may overflow or wrap, or lose a fraction."""
    if dtype == "bool" and not np.isnan(volume).any():
        return volume != 0
    with np.errstate(all="ignore"):
        converted = volume.astype(NUMPY.get(dtype, np.bool_))
        is_lost = np.isfinite(volume) & ~np.isfinite(converted) if dtype in FLOATS else converted != volume
    if is_lost.any():
        raise ArgumentError(f"{path} holds {volume[is_lost][0]}, which the model's {dtype} input cannot; rescale it")
    return converted
