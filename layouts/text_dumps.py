"""The contents of a text dump: a header line, and then one value a line with six decimals.

The values are in logical order; or in the buffer's own order, if the header ends in "raw data".
"""

import codecs
import itertools
import math
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from layouts.dtypes import FLOATS, NUMPY, Array
from layouts.errors import ArgumentError
from layouts.formats import PLAIN
from layouts.layout import Layout
from layouts.tensor import BaseTensor, Tensor

LAST_DECIMAL = 1e-6

_LINES_AT_ONCE = 1 << 16
_LONGEST_HEADER = 4096  # characters
_ROW_MAJOR = ("bfyx", "bfzyx", "bfwzyx")
_HEADER = re.compile(r"shape:\s*\[([^\]]*)\]\s*\(count:\s*([0-9]+)(?:.*?original format:\s*(\w+))?")
_DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_NUMBER = re.compile(rf"[+-]?(?:{_DECIMAL}|inf(?:inity)?|nan(?:\(\w*\))?)", re.I | re.A)  # MSVC writes "-nan(ind)"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}(?:\.0*)?")
_F32_HOLDS_INTEGERS_TO = 2**24


class _BadValue(Exception):
    def __init__(self, index: int, fault: str) -> None:
        self.index, self.fault = index, fault


def engine_layout(shape: list[int], dtype: str, format: str) -> Layout:
    """A layout whose format has OpenVINO's name."""
    return Layout(shape, dtype, PLAIN if format in _ROW_MAJOR else format)


def write_text(file: BinaryIO, tensor: BaseTensor) -> None:
    batch, features, *space = (*tensor.shape, 1, 1)[: max(2, len(tensor.shape))]
    x, y, z, w = (*reversed(space), 1, 1, 1, 1)[:4]
    values = np.asarray(tensor).reshape(-1)
    line = "{:.6f}\n" if tensor.dtype in FLOATS else "{}.000000\n"
    file.write(f"shape: [b:{batch}, f:{features}, x:{x}, y:{y}, z:{z}, w:{w}] ".encode())
    file.write(f"(count: {values.size}, original format: {tensor.format})\n".encode())
    for start in range(0, values.size, _LINES_AT_ONCE):
        part = values[start : start + _LINES_AT_ONCE]
        numbers = (part.astype(np.float32) if tensor.dtype in FLOATS else part).tolist()
        file.write("".join(map(line.format, numbers)).encode())


def read_header(path: Path) -> str | None:
    """The first line, if the file begins as a text dump does."""
    with _opened(path) as file:
        header = file.read(_LONGEST_HEADER).lstrip().partition("\n")[0]
    return header if _HEADER.match(header) else None


def read_text(path: Path, named: Layout | None) -> Tensor:
    """`named` is the layout that the file's name gives, if it gives one."""
    with _opened(path) as file:
        text = file.read()
    header, _, body = text.lstrip().partition("\n")
    match = _HEADER.match(header[:_LONGEST_HEADER])
    if match is None:
        raise ArgumentError(f"{path} is not a text dump: it must begin like 'shape: [b:1, f:32, ...] (count: ...'")
    words, is_raw = [] if body.strip() == "Empty buffer" else body.split(), "raw data" in header
    try:
        layout = named or _header_layout(match[1], match[3] or PLAIN, is_raw)
        if is_raw and len(words) != layout.size:
            raise ValueError(f"it has {len(words):,} raw values, but {layout} has {layout.size:,} without padding")
        if not is_raw and not len(words) == layout.count == int(match[2]):
            raise ValueError(f"it has {len(words):,} values and a count of {match[2]}, but {layout} has {layout.count}")
    except (ValueError, OverflowError) as error:
        if is_raw:
            raise ArgumentError(f"{path} holds raw data that cannot be placed ({error}); dump logical values") from None
        raise ArgumentError(f"{path} is damaged or cut short: {error}") from None
    try:
        _check_spelling(words, is_ended=body[-1:].isspace())
        if named is None and _needs_i64(words):
            layout = layout.replace(dtype="i64")
        values = (_floats if layout.dtype in FLOATS else _integers)(words, layout.dtype)
    except _BadValue as bad:
        start = len(text) - len(body) + next(itertools.islice(re.finditer(r"\S+", body), bad.index, None)).start()
        line = text.count("\n", 0, start) + 1
        raise ArgumentError(f"{path}, line {line}: {words[bad.index][:40]!r} {bad.fault}") from None
    return Tensor(layout, values) if is_raw else Tensor.from_array(values.reshape(layout.shape), layout.format)


def _opened(path: Path) -> TextIO:
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as Windows editors and shells save
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _header_layout(axes: str, format: str, is_raw: bool) -> Layout:
    sizes = {letter: int(size) for letter, size in re.findall(r"([a-z])\s*:\s*([0-9]+)", axes)}
    has_w = sizes.get("w", 1) > 1 or "w" in format
    letters = "bfwzyx" if has_w else "bfzyx" if sizes.get("z", 1) > 1 or "z" in format else "bfyx"
    shape = [sizes.get(letter, 1) for letter in letters]
    if math.prod(shape) != math.prod(sizes.values()):
        raise ValueError(f"only the axes b, f, w, z, y and x may be longer than 1, not [{axes}]")
    try:
        return engine_layout(shape, "f32", format)
    except ArgumentError:
        if is_raw:
            raise
        return Layout(shape, "f32")  # values in logical order need no format


def _check_spelling(words: list[str], is_ended: bool) -> None:
    for index, word in enumerate(words):
        if not _NUMBER.fullmatch(word):
            raise _BadValue(index, "is no number; write it like -1234.5, with a decimal point and no other separator")
    may_be_cut = not is_ended and len(words) > 1 and re.fullmatch(r"[+-]?[0-9]*(\.[0-9]{0,5})?", words[-1])
    if may_be_cut and {word[-7:-6] for word in words[:-1] if "n" not in word.lower()} == {"."}:
        raise _BadValue(len(words) - 1, "is cut short: it lacks the six decimals of the others, and a line end")


def _needs_i64(words: list[str]) -> bool:
    """Whether the words are integers, some of which f32 would round."""
    if not all(map(_INTEGER.fullmatch, words)):
        return False
    large = [n for word in words if abs(n := int(word.partition(".")[0])) > _F32_HOLDS_INTEGERS_TO]
    return any(int(np.float32(n)) != n for n in large) and all(-(2**63) <= n < 2**63 for n in large)


def _floats(words: list[str], dtype: str) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.array([float(word.partition("(")[0]) for word in words]).astype(NUMPY[dtype])
        infinite = np.flatnonzero(np.isinf(values))
    for index in infinite:
        if "inf" not in words[index].lower():
            raise _BadValue(int(index), f"is too large for {dtype}")
    return values


def _integers(words: list[str], dtype: str) -> Array:
    """Through decimals, since a float would lose the low bits of an i64."""
    limits, values = np.iinfo(NUMPY[dtype]), []
    low, high = int(limits.min), int(limits.max)
    for index, word in enumerate(words):
        try:
            value = Decimal(word)
            is_held = low <= value <= high and value == int(value)
        except InvalidOperation:  # NaN, or an exponent of many digits
            is_held = False
        if not is_held:
            raise _BadValue(index, f"is no {dtype}, which is a whole number from {low} to {high}")
        values.append(int(value))
    return np.array(values, NUMPY[dtype])
