"""The structs that pass from the host to a kernel. Each is declared once, in C, and filled here by field name.

    typedef struct {                          WINDOW = Struct("max_pool.cl", "Window")
        long size, strides[3];                WINDOW(size=5, strides=[1, 2, 4], lines=divisor(7))
        Divisor lines;
    } Window;

A field is a scalar, a vector, another struct, or an array of those. The layout is OpenCL's: each type is aligned to its
size, a struct to its widest field, unless `typedef struct __attribute__((aligned(N)))` asks for more.
"""

import math
import re
import struct
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from gpu.runtime.launch import Program
from gpu.runtime.source import source_of
from layouts.dtypes import Array

_CODES = {
    "char": "b",
    "uchar": "B",
    "short": "h",
    "ushort": "H",
    "int": "i",
    "uint": "I",
    "long": "q",
    "ulong": "Q",
    "float": "f",
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STRUCT = re.compile(r"typedef\s+struct\s*(?:__attribute__\(\(aligned\((\d+)\)\)\))?\s*\{([^{}]*)\}\s*(\w+);")
_ALIAS = re.compile(r"typedef\s+(\w+)\s+(\w+);")
_MACRO = re.compile(r"^#define\s+(\w+)[ \t]+(.+)$", re.MULTILINE)
_VECTOR = re.compile(r"([a-z]+)(2|4|8|16)")
_DECLARATOR = re.compile(r"\s*(\w+)\s*((?:\[[^\[\]]+\])*)\s*")


class StructValue(bytes):
    """A filled struct, which knows the name of its type."""

    type_name: str


class _Type(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    alignment: int
    fields: tuple["_Field", ...] = ()


class _Field(NamedTuple):
    name: str
    offset: int
    element: _Type
    shape: tuple[int, ...]


class Struct:
    """The struct `name` of a kernel file or of a header that it includes.

    `macros` gives those array lengths that the program defines, and the file does not.
    """

    def __init__(self, file: str, name: str, **macros: int) -> None:
        self.file, self.name, self._macros = file, name, tuple(macros.items())

    @cached_property
    def _type(self) -> _Type:
        return _declared(self.file, self.name, self._macros)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.dtype

    def __call__(self, /, **values: Any) -> StructValue:
        """Every field must be given, but for those named `unused`. A number that does not fit its field is an error.

        An array is a sequence of its full length, and a struct is the bytes of one.
        """
        data = bytearray(self.dtype.itemsize)
        for field in self._type.fields:
            if field.name == "unused":
                continue
            if field.name not in values:
                raise TypeError(f"{self.name}.{field.name} is not given")
            try:
                _put(data, field, values.pop(field.name))
            except (struct.error, OverflowError, TypeError, ValueError) as error:
                raise ValueError(f"{self.name}.{field.name}: {error}") from None
        if values:
            raise TypeError(f"{self.name} has no field {', '.join(values)}")
        value = StructValue(data)
        value.type_name = self.name
        return value

    def table(self, shape: int | tuple[int, ...]) -> Array:
        """An array of these structs, all zeros, to fill by `table[field] = column`. NumPy checks no ranges there."""
        return np.zeros(shape, self.dtype)


def table_bytes(table: Array) -> Array:
    """A table of structs as a `Constant` takes it."""
    return table.reshape(-1).view(np.uint8)


def _put(data: bytearray, field: _Field, value: Any) -> None:
    items, element = [value], field.element
    for length in field.shape:
        rows = [list(row) for row in items]
        if any(len(row) != length for row in rows):
            raise ValueError(f"it takes {length} items")
        items = [item for row in rows for item in row]
    if not element.fields:
        struct.pack_into(f"<{len(items)}{_CODES[element.name]}", data, field.offset, *items)
        return
    size = element.dtype.itemsize
    for item in items:
        if not isinstance(item, bytes) or len(item) != size or getattr(item, "type_name", element.name) != element.name:
            raise TypeError(f"it takes a struct {element.name}")
    data[field.offset : field.offset + size * len(items)] = b"".join(items)


@cache
def _declared(file: str, name: str, macros: tuple[tuple[str, int], ...]) -> _Type:
    try:
        return _Declarations(source_of(Program(file, ())), dict(macros)).type_of(name)
    except ValueError as error:
        raise ValueError(f"cannot lay out {name} of {file}: {error}") from None


class _Declarations:
    """Reads the little of C that these structs need, and refuses the rest. It does not follow #if."""

    def __init__(self, source: str, macros: Mapping[str, int]) -> None:
        source = _COMMENT.sub("", source)
        self._structs = [(name, (alignment, body)) for alignment, body, name in _STRUCT.findall(source)]
        self._aliases = [(name, meaning) for meaning, name in _ALIAS.findall(source)]
        self._macros = _MACRO.findall(source) + [(name, str(value)) for name, value in macros.items()]

    def type_of(self, name: str) -> _Type:
        if name in _CODES:
            dtype = np.dtype("<" + _CODES[name])
            return _Type(name, dtype, dtype.itemsize)
        if name in dict(self._aliases):
            return self.type_of(_only(self._aliases, name))
        least_alignment, body = _only(self._structs, name)
        fields, end, alignment = [], 0, int(least_alignment or 1)
        for declaration in filter(str.strip, body.split(";")):
            type_name, _, declarators = " ".join(declaration.split()).partition(" ")
            vector = _VECTOR.fullmatch(type_name)
            element, lanes = (self.type_of(vector[1]), (int(vector[2]),)) if vector else (self.type_of(type_name), ())
            own_alignment = element.alignment * math.prod(lanes)
            alignment = max(alignment, own_alignment)
            for declarator in declarators.split(","):
                if not (match := _DECLARATOR.fullmatch(declarator)):
                    raise ValueError(f"{declaration.strip()!r} is not a plain field")
                shape = (*map(self._number, re.findall(r"\[(.*?)\]", match[2])), *lanes)
                fields.append(_Field(match[1], end + -end % own_alignment, element, shape))
                end = fields[-1].offset + element.dtype.itemsize * math.prod(shape)
        layout: Any = {
            "names": [field.name for field in fields],
            "formats": [(field.element.dtype, field.shape) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": end + -end % alignment,
        }
        return _Type(name, np.dtype(layout), alignment, tuple(fields))

    def _number(self, expression: str) -> int:
        """A sum or difference of numbers and macros. A macro that is itself one must be in parentheses."""
        total = 0
        for sign, term in re.findall(r"([+-]?)([^+-]+)", expression):
            term = term.strip()
            if not term.isdecimal():
                meaning = _only(self._macros, term).strip()
                if not re.fullmatch(r"\w+|\([^()]*\)", meaning):
                    raise ValueError(f"{term} is not a plain number")
                term = str(self._number(meaning.strip("()")))
            total += int(sign + term)
        return total


def _only(definitions: list[tuple[str, Any]], name: str) -> Any:
    found = [meaning for each, meaning in definitions if each == name]
    if len(found) != 1:
        raise ValueError(f"{name!r} has {len(found)} definitions")
    return found[0]
