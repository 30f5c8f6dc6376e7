"""Reads NIfTI files, and writes a model's result where its input lay in the patient."""

import gzip
import importlib
import math
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from layouts.dtypes import Array
from layouts.errors import ArgumentError
from layouts.nifti_axes import SPACE, Axes, as_image, result_axes

_LONGEST_NIFTI1_AXIS = 32767
_STATISTICS = range(2, 25)  # intent codes, such as "z score"
_STORED_AS = {"float16": np.float32, "bool": np.uint8}


class Origin(NamedTuple):
    """The file that a result was computed from."""

    path: Path
    axes: Axes  # how the model read it
    is_resampled: bool  # the model resizes, so a result of any size covers the same extent
    is_cropped: bool = False  # the model crops or pads, so a result of another size does not


def nibabel() -> Any:
    try:
        return importlib.import_module("nibabel")
    except ImportError:
        raise ArgumentError('NIfTI files need nibabel: pip install "samebits[images]"') from None


def read_nifti(path: Path) -> Array:
    """The intensities, with the header's slope and intercept applied."""
    return np.asarray(_image(path).dataobj)


def write_nifti(file: BinaryIO, array: Array, origin: Origin | None, compress: bool) -> None:
    if not array.size:
        raise ArgumentError(f"NIfTI cannot hold an empty array, of shape {list(array.shape)}; write an .npy file")
    array = np.atleast_1d(array).astype(_STORED_AS.get(array.dtype.name, array.dtype), copy=False)
    image = _result_image(array, origin)
    if compress:
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:  # no name or time, so equal results give equal files
            image.to_stream(stream)
    else:
        image.to_stream(file)


def _image(path: Path) -> Any:
    """The file is unpacked to its end, since only there does gzip notice damage."""
    content = path.read_bytes()
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    for kind in (nibabel().Nifti1Image, nibabel().Nifti2Image):
        if kind.header_class.may_contain_header(content[:540]):
            image = kind.from_bytes(content)
            needed = image.dataobj.offset + math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize
            if needed > len(content):
                raise ValueError(f"it is cut short, with {len(content):,} of {needed:,} bytes")
            return image
    raise ValueError("it has no NIfTI header")


def _result_image(array: Array, origin: Origin | None) -> Any:
    if origin is None:
        array = as_image(array, (None, None, 0, 1, 2), (1, 1, 1)) if array.ndim == 5 else array
        return _kind_for(array)(array, np.eye(4), dtype=array.dtype)
    source = _image(origin.path)
    axes = result_axes(array.shape, source.shape, origin.axes)
    if axes is None:  # such as a classifier's scores, which lie nowhere
        return _kind_for(array)(array, None, dtype=array.dtype)
    array = as_image(array, axes, source.shape)
    before, after = ((*shape, 1, 1)[:SPACE] for shape in (source.shape, array.shape))
    is_scaled = not origin.is_cropped and (origin.is_resampled or all(map(_differ_by_a_stride, before, after)))
    if before != after and ((is_permuted := sorted(before) == sorted(after)) or not is_scaled):
        cause = "seems to swap axes" if is_permuted else "crops or pads"
        raise ArgumentError(
            f"the output has {list(after)} voxels and {origin.path} has {list(before)}: the model {cause}, "
            "so where the output lies is unknown; write an .npy file"
        )
    image = _with_header_of(source, array)
    if before != after:
        try:
            _stretch(image.header, np.divide(before, after))
        except (ValueError, nibabel().spatialimages.HeaderDataError) as error:
            raise ArgumentError(
                f"{origin.path} has a damaged qform ({error}); repair it, or write an .npy file"
            ) from None
    _forget_what_changed(image.header, source, array)
    return image


def _kind_for(array: Array) -> Any:
    return nibabel().Nifti2Image if max(array.shape) > _LONGEST_NIFTI1_AXIS else nibabel().Nifti1Image


def _differ_by_a_stride(*sizes: int) -> bool:
    """Whether one size is the other over a whole number, rounded either way."""
    small, large = sorted(sizes)
    return any(small in (large // stride, -(-large // stride)) for stride in (large // small, -(-large // small)))


def _with_header_of(source: Any, array: Array) -> Any:
    kind = type(source) if isinstance(source, nibabel().Nifti2Image) else _kind_for(array)
    header = kind.header_class.from_header(source.header, check=False)
    header["sizeof_hdr"] = header.sizeof_hdr  # the conversion to NIfTI-2 copies this too
    image = kind(array, None, header, dtype=array.dtype)
    image.header["pixdim"][: SPACE + 1] = source.header["pixdim"][: SPACE + 1]  # a 2D image has a thickness too
    return image


def _stretch(header: Any, factors: Array) -> None:
    """Makes voxels larger by these factors. The volume's outer corner stays, so the first voxel's centre moves."""
    to_old_indices = nibabel().affines.from_matvec(np.diag(factors), (factors - 1) / 2)
    if header["sform_code"]:
        header["srow_x"], header["srow_y"], header["srow_z"], _ = header.get_sform() @ to_old_indices
    if header["qform_code"]:
        header["qoffset_x"], header["qoffset_y"], header["qoffset_z"], _ = header.get_qform() @ to_old_indices[:, 3]
    header["pixdim"][1 : SPACE + 1] *= factors
    for field in ("slice_code", "slice_start", "slice_end", "slice_duration"):
        header[field] = 0


def _forget_what_changed(header: Any, source: Any, array: Array) -> None:
    """Features are not time steps or vectors, labels are no statistic, and other values need another range."""
    if array.shape[SPACE:] != source.shape[SPACE:]:
        header.set_intent("none")
        header["xyzt_units"] &= 7  # the unit of space
        header["pixdim"][SPACE + 1 :], header["toffset"] = 1, 0
    has_range = header["cal_min"] or header["cal_max"]
    is_statistic_as_labels = header["intent_code"] in _STATISTICS and array.dtype.kind in "iu"
    if (has_range or is_statistic_as_labels) and not _has_values_of(source, array):
        header["cal_min"] = header["cal_max"] = 0
        if is_statistic_as_labels:
            header.set_intent("none")


def _has_values_of(source: Any, array: Array) -> bool:
    return np.array_equal(array, np.asarray(source.dataobj, array.dtype), equal_nan=True)
