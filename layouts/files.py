"""Reads and writes arrays in the files that users keep them in."""

import importlib
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from layouts.dtypes import NUMPY, Array
from layouts.errors import ArgumentError


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name, or that of an .npy, .nii or .nii.gz file under the name ""."""
    kind = _kind(path)
    try:
        if kind.startswith(".nii"):
            return {"": np.asarray(_nibabel(path).load(path).dataobj)}
        with path.open("rb") as file:
            if not file.read(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
                raise ArgumentError(f"{path} cannot be read: it is no NumPy file; write it with np.save or np.savez")
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {key: np.asarray(loaded[key]) for key in loaded.files}
    except ArgumentError:
        raise
    except Exception as error:  # on a damaged file, these readers raise errors of a dozen kinds
        raise ArgumentError(f"{path} cannot be read: {error}") from None


def read_array(path: Path) -> Array:
    """The file's only array, or its first."""
    for array in read_arrays(path).values():
        return array
    raise ArgumentError(f"{path} holds no array")


def check_writable(path: Path, count: int) -> None:
    """Refuses a path that cannot take this many arrays, before the work of making them."""
    if _kind(path) != ".npz" and count != 1:
        raise ArgumentError(f"{path} can hold one array but there are {count}; write an .npz file")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise ArgumentError(f"{path} cannot be written; name a file in a folder that exists and is writable")
    if _kind(path).startswith(".nii"):
        _nibabel(path)


def write_arrays(path: Path, arrays: Mapping[str, Array], like: Path | None = None) -> None:
    """The file appears whole or not at all. A NIfTI file takes its place in space from the volume `like`.

    None of these formats knows bf16, which is widened to f32.
    """
    check_writable(path, len(arrays))
    arrays = {name: a.astype(np.float32) if a.dtype == NUMPY["bf16"] else a for name, a in arrays.items()}
    kind, first = _kind(path), next(iter(arrays.values()))
    partial = path.with_name(f".{os.getpid()}.partial{kind}")
    try:
        if kind == ".npy":
            np.save(partial, first)
        elif kind == ".npz":
            with zipfile.ZipFile(partial, "w") as archive:  # np.savez would take some names for its own keywords
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        else:
            _write_nifti(partial, first, like)
        partial.replace(path)
    except OSError as error:
        raise ArgumentError(f"{path} cannot be written: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def _kind(path: Path) -> str:
    for kind in (".npy", ".npz", ".nii", ".nii.gz"):
        if path.name.lower().endswith(kind):
            return kind
    raise ArgumentError(f"{path} is of an unknown kind; give an .npy, .npz, .nii or .nii.gz file")


def _nibabel(path: Path) -> Any:
    try:
        return importlib.import_module("nibabel")
    except ImportError:
        raise ArgumentError(f"{path} needs nibabel; run `pip install nibabel`") from None


def _write_nifti(path: Path, array: Array, like: Path | None) -> None:
    """[1, features, x, y, z] is stored as NIfTI readers expect it: space first, and features last if several."""
    nibabel = _nibabel(path)
    if like is not None and array.shape == (1, *nibabel.load(like).shape[:3]):  # such as a map of labels
        array = array[0]
    elif array.ndim == 5:
        array = array.transpose(2, 3, 4, 1, 0)
        while array.ndim > 3 and array.shape[-1] == 1:
            array = array[..., 0]
    array = np.atleast_1d(array).astype({"float16": np.float32, "bool": np.uint8}.get(array.dtype.name, array.dtype))
    affine = np.eye(4) if like is None else nibabel.load(like).affine
    nibabel.save(nibabel.Nifti1Image(array, affine, dtype=array.dtype), path)
