"""Reads the Const layers from the .bin file beside an IR. Every place and size is checked before anything is read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layouts import ArgumentError, Layout, Tensor
from layouts.dtypes import NUMPY, Array, dtype_name, rounded_to_f32
from layouts.text import printable
from samebits.frontends.data_files import file_beside
from samebits.frontends.faults import Unsupported
from samebits.frontends.limits import MAX_EXTERNAL_BYTES
from samebits.frontends.openvino.document import Layer
from samebits.ir.steps import Constant

_NIBBLES = ("i4", "u4")
_STORED_AS: dict[str, np.dtype[np.generic]] = {
    **{name: np.dtype(NUMPY[name]) for name in ("f32", "f16", "bf16", "i8", "u8", "i32", "i64")},
    **{name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in ("f64", "i16", "u16", "u32", "u64")},
    **{name: np.dtype(np.uint8) for name in ("boolean", *_NIBBLES)},
}
_HELD_AS = {"f64": "f32", "i16": "i32", "u16": "i32", "u32": "i64", "u64": "i64"}
_MOST_AXES = 32


class _Place(NamedTuple):
    offset: int
    size: int


class Weights:
    def __init__(self, constants: Sequence[Layer], model: Path) -> None:
        self._model, self._name = model, model.with_suffix(".bin").name
        self._buffers: dict[tuple[_Place, str, str | None], Array] = {}  # equal constants are saved once
        with self._explained():
            self._places = {layer.name: _place(layer) for layer in constants}
            if constants:
                self._path, size = file_beside(self._name, model)
                self._check_places(size)

    def constant(self, layer: Layer, converted_to: str | None = None) -> Constant:
        """A type that no op takes is held in the next wider one, but f64 in f32."""
        element_type, shape = layer.attributes["element_type"], _shape(layer)
        if element_type not in _STORED_AS:
            raise Unsupported(f"the element type {element_type} is not supported")
        key = self._places[layer.name] if all(shape) else _Place(0, 0), element_type, converted_to
        if key not in self._buffers:
            with self._explained():
                stored = np.fromfile(self._path, np.uint8, key[0].size, offset=key[0].offset)
            self._buffers[key] = _decoded(stored, element_type, converted_to)
        buffer = self._buffers[key][: math.prod(shape)]
        return Constant(Tensor(Layout(shape, dtype_name(buffer.dtype)), buffer))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise ArgumentError(printable(f"{self._model}: its weights cannot be read: {error}")) from None

    def _check_places(self, size: int) -> None:
        """OpenVINO writes the constants one after another, and nothing else."""
        if size > MAX_EXTERNAL_BYTES:
            raise ValueError(f"their {size:,} bytes are past the limit of {MAX_EXTERNAL_BYTES >> 30} GiB")
        with self._path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise ValueError(f"{self._name!r} is a Git LFS pointer, not the weights; run `git lfs pull`")
        end, previous = 0, ""
        for place, name in sorted({place: name for name, place in self._places.items() if place.size}.items()):
            if place.offset + place.size > size:
                raise ValueError(
                    f"{self._name!r} has {size:,} bytes, but layer {name!r} lies from {place.offset:,} to "
                    f"{place.offset + place.size:,}: the file is cut short, or belongs to another model"
                )
            if place.offset < end:
                raise ValueError(f"layers {previous!r} and {name!r} overlap in {self._name!r}: an offset is wrong")
            end, previous = place.offset + place.size, name
        if size > end:
            raise ValueError(
                f"{self._name!r} has {size:,} bytes, but the model's weights take {end:,}: it belongs to another model"
            )


def _place(layer: Layer) -> _Place:
    if missing := [name for name in ("element_type", "shape", "offset", "size") if name not in layer.attributes]:
        raise ValueError(f"layer {layer.name!r} has no {missing[0]}")
    place = _Place(*(_count(layer, name, layer.attributes[name]) for name in ("offset", "size")))
    element_type, shape = layer.attributes["element_type"], _shape(layer)
    if element_type in _STORED_AS:
        count = math.prod(shape)
        needed = (count + 1) // 2 if element_type in _NIBBLES else count * _STORED_AS[element_type].itemsize
        if place.size not in (needed, max(needed, 1)):  # OpenVINO may write one byte for an empty constant
            raise ValueError(
                f"layer {layer.name!r} has the size {place.size:,}, but {element_type} {shape} takes {needed:,} bytes"
            )
    return place if place.size else _Place(0, 0)


def _shape(layer: Layer) -> list[int]:
    text = layer.attributes["shape"]
    return [_count(layer, "shape", size) for size in text.split(",", _MOST_AXES)] if text.strip() else []


def _count(layer: Layer, attribute: str, text: str) -> int:
    if not (text.isascii() and text.strip().isdigit() and len(text) <= 20):
        raise ValueError(f"layer {layer.name!r} has {text[:40]!r} in its {attribute}, which is not a count")
    return int(text)


def _decoded(stored: Array, element_type: str, converted_to: str | None) -> Array:
    values = stored.view(_STORED_AS[element_type])
    if element_type in _NIBBLES:  # the low one comes first; an arithmetic shift spreads the sign
        high = np.stack([values << 4, values], axis=1).reshape(-1)
        values = (high.view(np.int8) if element_type == "i4" else high) >> 4
    if element_type == "boolean":
        values = (values != 0).view(np.uint8)
    if element_type == "u64":  # as the end of a slice, the largest means what that of i64 does
        values = np.minimum(values, np.iinfo(np.int64).max)
    held_as = converted_to or _HELD_AS.get(element_type)
    if held_as is None:
        return values
    with np.errstate(all="ignore"):
        return rounded_to_f32(values) if (element_type, held_as) == ("f64", "f32") else values.astype(NUMPY[held_as])
