"""Dtypes, memory formats, padding and the host tensor."""

from layouts.dumps import read_dump
from layouts.errors import ArgumentError, ArgumentTypeError
from layouts.layout import Layout
from layouts.tensor import Tensor

__all__ = ["ArgumentError", "ArgumentTypeError", "Layout", "Tensor", "read_dump"]
