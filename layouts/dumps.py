"""Dump files: one tensor each, named as OpenVINO's GPU plugin names them.

A binary dump is the whole physical buffer. The name omits padding, so a JSON file beside the dump records it.
`text_dumps` has the contents of a text dump.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from layouts.dtypes import DTYPES, NUMPY
from layouts.errors import ArgumentError, ArgumentTypeError
from layouts.layout import Layout
from layouts.saving import replacing
from layouts.tensor import BaseTensor, Tensor
from layouts.text_dumps import engine_layout, read_text, write_text

SUFFIXES = (".bin", ".txt")

_LONGEST_LAYER = 140  # characters; file systems allow 255 for the whole name
_PORT = r"(?:src|dst)[0-9]+"
_NAME = re.compile(rf"(.*)_({_PORT})(?:__?({'|'.join(DTYPES)})__?([0-9]+(?:_[0-9]+)*|)__?([a-z][a-z0-9_]*))?", re.S)


class DumpName(NamedTuple):
    """What a file's name says. The names of other engines' text dumps give no layout."""

    layer: str
    port: str  # such as "src0" or "dst1"
    layout: Layout | None  # without padding


def parse_dump_name(path: str | os.PathLike[str]) -> DumpName:
    file = Path(path)
    match = _NAME.fullmatch(file.stem) if file.suffix.lower() in SUFFIXES else None
    if match is None or (file.suffix.lower() == ".bin" and not match[3]):
        raise ArgumentError(f"{file} is not named as a dump; use <layer>_dst0__<dtype>__<dims>__<format>.bin or .txt")
    layer, port, dtype, dims, format = match.groups()
    try:
        layout = engine_layout([int(size) for size in dims.split("_") if size], dtype, format) if dtype else None
    except ArgumentError as error:
        raise ArgumentError(f"{file}: {error}") from None
    return DumpName(_unescaped(layer), port, layout)


def name_in_files(layer: str) -> str:
    """The layer's name as `parse_dump_name` reads it back from a dump's. A long one comes back shortened."""
    return _unescaped(_file_safe(layer))


def write_dump(
    folder: str | os.PathLike[str], layer: str, port: str, tensor: BaseTensor, *, text: bool = False
) -> Path:
    """Writes a layer's input ("src0") or output ("dst0") into the folder, whatever characters its name holds."""
    if not re.fullmatch(_PORT, port):
        raise ArgumentError(f"port must be like 'src0' or 'dst0', not {port!r}")
    layout = tensor.layout
    fields = f"{_file_safe(layer)}_{port}", layout.dtype, "_".join(map(str, layout.shape)), layout.format
    path = Path(folder) / ("__".join(fields) + SUFFIXES[text])
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():  # it could lead out of the folder
        path.unlink()
    with replacing(path) as file:
        if text:
            write_text(file, tensor)
        else:
            file.write(tensor.raw().view(np.uint8).data)
    if not text:
        _padding_file(path).unlink(missing_ok=True)
        if layout.is_padded:
            with replacing(_padding_file(path)) as file:
                file.write(f"{json.dumps({'padding': layout.padding})}\n".encode())
    return path


def read_dump(path: str | os.PathLike[str]) -> Tensor:
    """A binary or a text dump. Text whose name gives no dtype is read as f32, or as i64 if only that holds it."""
    file = Path(path)
    try:
        return read_text(file, named_layout(file)) if file.suffix.lower() == ".txt" else _read_binary(file)
    except OSError as error:
        raise ArgumentError(f"{file} cannot be read: {error.strerror}") from None


def named_layout(path: Path) -> Layout | None:
    """A text dump may have any name, and then its header alone describes it."""
    return parse_dump_name(path).layout if _NAME.fullmatch(path.stem) else None


def _file_safe(layer: str) -> str:
    """No separator survives, and different layers keep different names. A slash becomes a plus."""
    safe = quote(layer, safe="/", errors="backslashreplace").replace("/", "+")
    if len(safe) <= _LONGEST_LAYER:
        return safe
    return f"{hashlib.sha256(safe.encode()).hexdigest()[:12]}-{safe[13 - _LONGEST_LAYER :]}"


def _unescaped(safe: str) -> str:
    return unquote(safe.replace("+", "/"))


def _padding_file(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _read_binary(path: Path) -> Tensor:
    layout, record = parse_dump_name(path).layout, _padding_file(path)
    assert layout is not None
    if record.exists():
        try:
            layout = layout.replace(padding=json.loads(record.read_text(encoding="utf-8-sig"))["padding"])
        except (ValueError, KeyError, TypeError, RecursionError, ArgumentTypeError) as error:
            raise ArgumentError(f'{record} must hold {{"padding": [[lower, upper], ...]}} ({error})') from None
    if (size := path.stat().st_size) != layout.nbytes:
        raise ArgumentError(
            f"{path} has {size:,} bytes but {layout} needs {layout.nbytes:,}; it is cut short, or it has padding, "
            f'which {record.name} must record as {{"padding": [[lower, upper], ...]}}'
        )
    return Tensor(layout, np.fromfile(path, np.uint8).view(NUMPY[layout.dtype]))
