"""Reads and writes arrays in the files that users keep them in."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import IO
from urllib.parse import quote, unquote

import numpy as np

from layouts.dtypes import NUMPY, Array
from layouts.errors import ArgumentError
from layouts.nifti import Origin, nibabel, read_nifti, write_nifti
from layouts.saving import check_replaceable, replacing
from layouts.text import printable

_LONGEST_MEMBER_NAME = 65535  # bytes, in a zip file


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name, or that of an .npy, .nii or .nii.gz file under the name ""."""
    is_volume = is_nifti(path)
    try:
        if path.is_file() and not path.stat().st_size:
            raise ValueError("it is empty")
        return {"": read_nifti(path)} if is_volume else _read_numpy(path)
    except Exception as error:  # on a damaged file, these readers raise errors of a dozen kinds
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ArgumentError(printable(f"{path} cannot be read: {reason}")) from None


def read_array(path: Path) -> Array:
    """The file's only array, or its first."""
    for array in read_arrays(path).values():
        return array
    raise ArgumentError(f"{path} holds no array")


def scalar_volume(array: Array) -> Array:
    """Three axes of finite numbers. Scanners often add a time axis of length 1, which is dropped."""
    if array.ndim < 3 or set(array.shape[3:]) - {1} or not array.size:
        raise ArgumentError(f"the volume has shape {list(array.shape)}; it needs three axes")
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"the volume holds {array.dtype}; it needs one real number for each voxel")
    if not np.isfinite(array).all():
        raise ArgumentError("the volume holds NaN or infinity; replace them, as with np.nan_to_num")
    return array.reshape(array.shape[:3])


def check_writable(path: Path, names: Collection[str]) -> None:
    """Refuses a path that cannot take the arrays of these names, before the work of making them."""
    if _kind(path) == ".npz":
        members = {f"{_member_name(name)}.npy".encode() for name in names}
        if len(members) < len(names) or any(len(member) > _LONGEST_MEMBER_NAME for member in members):
            raise ArgumentError(f"{path} cannot hold these names: one is too long, or two are equal once encoded")
    elif len(names) != 1:
        raise ArgumentError(f"{path} can hold one array but there are {len(names)}; write an .npz file")
    elif _kind(path) != ".npy":
        nibabel()
    check_replaceable(path)


def write_arrays(path: Path, arrays: Mapping[str, Array], origin: Origin | None = None) -> None:
    """The file appears whole or not at all. A NIfTI file takes its header and its place in space from `origin`.

    None of these formats knows bf16, which is widened to f32.
    """
    check_writable(path, arrays)
    arrays = {name: a.astype(np.float32) if a.dtype == NUMPY["bf16"] else a for name, a in arrays.items()}
    kind, first = _kind(path), next(iter(arrays.values()))
    with replacing(path) as file:
        if kind == ".npy":
            _write_npy(file, first)
        elif kind == ".npz":
            with zipfile.ZipFile(file, "w") as archive:  # np.savez would take some names for its own keywords
                for name, array in arrays.items():
                    with archive.open(f"{_member_name(name)}.npy", "w", force_zip64=True) as member:
                        _write_npy(member, array)
        else:
            write_nifti(file, first, origin, compress=kind == ".nii.gz")


def is_nifti(path: Path) -> bool:
    return _kind(path).startswith(".nii")


def _kind(path: Path) -> str:
    for kind in (".npy", ".npz", ".nii", ".nii.gz"):
        if path.name.lower().endswith(kind):
            return kind
    raise ArgumentError(f"{path} is of an unknown kind; give an .npy, .npz, .nii or .nii.gz file")


def _member_name(name: str) -> str:
    """An array's name in an .npz file. One that would lead out of a folder or steer a terminal is percent-encoded."""
    path = PureWindowsPath(f"{name}.npy")  # which knows both kinds of slash, and drives
    return name if name.isprintable() and not path.root and ".." not in path.parts else quote(name, safe="")


def _array_name(member: str) -> str:
    name = member.removesuffix(".npy")
    return unquote(name) if _member_name(unquote(name)) == name else name


def _read_numpy(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        magic = file.read(6)
        file.seek(0)
        if magic == np.lib.format.MAGIC_PREFIX:
            return {"": _read_npy(file)}
        if not magic.startswith(b"PK"):
            raise ValueError("it is no NumPy file; write it with np.save or np.savez")
        arrays = {}
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    if member.peek(6).startswith(np.lib.format.MAGIC_PREFIX):  # type: ignore[attr-defined]
                        if (key := _array_name(name)) in arrays:
                            raise ValueError(f"it holds two arrays named {key!r}")
                        arrays[key] = _read_npy(member)
                    elif name.endswith(".npy") and not name.startswith("__MACOSX/"):
                        raise ValueError(f"its member {name!r} is no NumPy array")
        return arrays


def _read_npy(file: IO[bytes]) -> Array:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("more follows its first array; save one array in an .npy file, or several with np.savez")
    return array


def _write_npy(file: IO[bytes], array: Array) -> None:
    """Given a real file, NumPy writes through C's buffers, and may not notice that the disk is full."""
    np.lib.format.write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)
