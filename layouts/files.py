"""Reads arrays from the files that users keep them in."""

import importlib
import zipfile
import zlib
from pathlib import Path

import numpy as np

from layouts.dtypes import Array
from layouts.errors import ArgumentError


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name, or that of an .npy, .nii or .nii.gz file under the name ""."""
    name = path.name.lower()
    if not name.endswith((".npy", ".npz", ".nii", ".nii.gz")):
        raise ArgumentError(f"{path} is of an unknown kind; give an .npy, .npz, .nii or .nii.gz file")
    try:
        if name.endswith((".nii", ".nii.gz")):
            return {"": _read_nifti(path)}
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {key: np.asarray(loaded[key]) for key in loaded.files}
    except ArgumentError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ArgumentError(f"{path} cannot be read: {error}") from None


def read_array(path: Path) -> Array:
    """The file's only array, or its first."""
    for array in read_arrays(path).values():
        return array
    raise ArgumentError(f"{path} holds no array")


def _read_nifti(path: Path) -> Array:
    try:
        nibabel = importlib.import_module("nibabel")
    except ImportError:
        raise ArgumentError(f"reading {path} needs nibabel; run `pip install nibabel`") from None
    try:
        return np.asarray(nibabel.load(path).dataobj)
    except (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError) as error:
        raise ArgumentError(f"{path} cannot be read: {error}") from None
