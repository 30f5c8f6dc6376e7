"""Reads tensors that lie in files beside a model. A model cannot make it read a file from anywhere else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from layouts import ArgumentError
from layouts.text import printable
from samebits.frontends.data_files import file_beside
from samebits.frontends.limits import MAX_EXTERNAL_BYTES
from samebits.frontends.onnx.subgraphs import all_graphs


class ExternalData:
    """Every location and size is checked at once. Tensors are then read one at a time, to keep memory low."""

    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self._path, self._files = path, dict[str, tuple[Path, int]]()
        with self._explained():
            total = sum(self._place(tensor)[2] for tensor in _tensors(model) if _is_external(tensor))
            if total > MAX_EXTERNAL_BYTES:
                raise ValueError(f"its {total:,} bytes are past the limit of {MAX_EXTERNAL_BYTES >> 30} GiB")

    def loaded(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        if not _is_external(tensor):
            return tensor
        with self._explained():
            path, offset, length = self._place(tensor)
            with path.open("rb") as file:
                file.seek(offset)
                return onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=file.read(length))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, TypeError) as error:
            raise ArgumentError(printable(f"{self._path}: its external data cannot be read: {error}")) from None

    def _place(self, tensor: onnx.TensorProto) -> tuple[Path, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = file_beside(location, self._path)
        path, size = self._files[location]
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if offset < 0 or length < 0 or offset + length > size:
            raise ValueError(
                f"{location!r} has {size:,} bytes, but {tensor.name!r} lies from {offset:,} to {offset + length:,}; "
                "export or copy it again"
            )
        return path, offset, length


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model.graph):
        yield from graph.initializer
        yield from (each.t for node in graph.node for each in node.attribute if each.HasField("t"))
