"""Dump files: one tensor each, named as OpenVINO's GPU plugin names them.

A binary dump is the whole physical buffer. The name omits padding, so a JSON file beside the dump records it.
A text dump is a header line and then one value a line, in logical order; or in the buffer's own order, if the
header ends in "raw data".
"""

import codecs
import hashlib
import json
import math
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from layouts.dtypes import DTYPES, FLOATS, NUMPY, Array
from layouts.errors import ArgumentError, ArgumentTypeError
from layouts.formats import PLAIN
from layouts.layout import Layout
from layouts.tensor import BaseTensor, Tensor

SUFFIXES = (".bin", ".txt")

_LONGEST_LAYER = 140  # characters; file systems allow 255 for the whole name
_LINES_AT_ONCE = 1 << 16
_ROW_MAJOR = ("bfyx", "bfzyx", "bfwzyx")
_PORT = r"(?:src|dst)[0-9]+"
_NAME = re.compile(rf"(.*)_({_PORT})(?:__?({'|'.join(DTYPES)})__?([0-9]+(?:_[0-9]+)*|)__?([a-z][a-z0-9_]*))?", re.S)
_HEADER = re.compile(r"shape: *\[([^\]]*)\] *\(count: *([0-9]+)(?:.*?original format: *(\w+))?")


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
        layout = _layout([int(size) for size in dims.split("_") if size], dtype, format) if dtype else None
    except ArgumentError as error:
        raise ArgumentError(f"{file}: {error}") from None
    return DumpName(unquote(layer.replace("+", "/")), port, layout)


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
    for stale in (path, _padding_file(path)):
        stale.unlink(missing_ok=True)  # a link left under that name could lead out of the folder
    if text:
        _write_text(path, tensor)
        return path
    path.write_bytes(tensor.raw().view(np.uint8).data)
    if layout.is_padded:
        _padding_file(path).write_text(json.dumps({"padding": layout.padding}) + "\n", encoding="utf-8")
    return path


def read_dump(path: str | os.PathLike[str]) -> Tensor:
    """A binary or a text dump. Text whose name gives no dtype is read as f32."""
    file = Path(path)
    try:
        return _read_text(file) if file.suffix.lower() == ".txt" else _read_binary(file)
    except OSError as error:
        raise ArgumentError(f"{file} cannot be read: {error.strerror}") from None


def _file_safe(layer: str) -> str:
    """No separator survives, and different layers keep different names. A slash becomes a plus."""
    safe = quote(layer, safe="/", errors="backslashreplace").replace("/", "+")
    if len(safe) <= _LONGEST_LAYER:
        return safe
    return f"{hashlib.sha256(safe.encode()).hexdigest()[:12]}-{safe[13 - _LONGEST_LAYER :]}"


def _padding_file(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def _layout(shape: list[int], dtype: str, format: str) -> Layout:
    return Layout(shape, dtype, PLAIN if format in _ROW_MAJOR else format)


def _read_binary(path: Path) -> Tensor:
    layout, record = parse_dump_name(path).layout, _padding_file(path)
    assert layout is not None
    if record.exists():
        try:
            layout = layout.replace(padding=json.loads(record.read_text(encoding="utf-8-sig"))["padding"])
        except (ValueError, KeyError, TypeError, ArgumentTypeError) as error:
            raise ArgumentError(f'{record} must hold {{"padding": [[lower, upper], ...]}} ({error})') from None
    if (size := path.stat().st_size) != layout.nbytes:
        raise ArgumentError(
            f"{path} has {size:,} bytes but {layout} needs {layout.nbytes:,}; it is cut short, or it has padding, "
            f'which {record.name} must record as {{"padding": [[lower, upper], ...]}}'
        )
    return Tensor(layout, np.fromfile(path, np.uint8).view(NUMPY[layout.dtype]))


def _write_text(path: Path, tensor: BaseTensor) -> None:
    batch, features, *space = (*tensor.shape, 1, 1)[: max(2, len(tensor.shape))]
    x, y, z, w = (*reversed(space), 1, 1, 1, 1)[:4]
    values = np.asarray(tensor).reshape(-1)
    line = "{:.6f}\n" if tensor.dtype in FLOATS else "{}.000000\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(f"shape: [b:{batch}, f:{features}, x:{x}, y:{y}, z:{z}, w:{w}] ")
        file.write(f"(count: {values.size}, original format: {tensor.format})\n")
        for start in range(0, values.size, _LINES_AT_ONCE):
            part = values[start : start + _LINES_AT_ONCE]
            file.writelines(map(line.format, (part.astype(np.float32) if tensor.dtype in FLOATS else part).tolist()))


def _read_text(path: Path) -> Tensor:
    header, _, body = _decoded(path).lstrip().partition("\n")
    match = _HEADER.match(header)
    if match is None:
        raise ArgumentError(f"{path} is not a text dump: it must begin like 'shape: [b:1, f:32, ...] (count: ...'")
    named = parse_dump_name(path).layout if _NAME.fullmatch(path.stem) else None
    words = [] if body.strip() == "Empty buffer" else body.split()
    is_raw = header.rstrip().endswith("raw data")
    try:
        layout = named or _header_layout(match[1], match[3] or PLAIN, is_raw)
        if is_raw and len(words) == layout.size:
            return Tensor(layout, _numbers(words, layout.dtype))
        if is_raw:
            raise ValueError(f"it has {len(words):,} raw values, but {layout} has {layout.size:,} without padding")
        if not len(words) == layout.count == int(match[2]):
            raise ValueError(f"it has {len(words):,} values and a count of {match[2]}, but {layout} has {layout.count}")
        return Tensor.from_array(_numbers(words, layout.dtype).reshape(layout.shape), layout.format)
    except (ValueError, OverflowError) as error:
        if is_raw:
            raise ArgumentError(f"{path} holds raw data that cannot be placed ({error}); dump logical values") from None
        raise ArgumentError(f"{path} is damaged or cut short: {error}") from None


def _decoded(path: Path) -> str:
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as Windows editors and shells save
    return path.read_text(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _header_layout(axes: str, format: str, is_raw: bool) -> Layout:
    sizes = {letter: int(size) for letter, size in re.findall(r"([a-z]) *: *([0-9]+)", axes)}
    has_w = sizes.get("w", 1) > 1 or "w" in format
    letters = "bfwzyx" if has_w else "bfzyx" if sizes.get("z", 1) > 1 or "z" in format else "bfyx"
    shape = [sizes.get(letter, 1) for letter in letters]
    if math.prod(shape) != math.prod(sizes.values()):
        raise ValueError(f"only the axes b, f, w, z, y and x may be longer than 1, not [{axes}]")
    try:
        return _layout(shape, "f32", format)
    except ArgumentError:
        if is_raw:
            raise
        return Layout(shape, "f32")  # values in logical order need no format


def _numbers(words: list[str], dtype: str) -> Array:
    if dtype not in FLOATS:  # a float would lose the low bits of an i64
        return np.array([int(word.partition(".")[0]) for word in words], NUMPY[dtype])
    with np.errstate(over="ignore"):
        return np.array([float(word.partition("(")[0]) for word in words]).astype(NUMPY[dtype])  # MSVC: "-nan(ind)"
