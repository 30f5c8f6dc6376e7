"""Strided slice. The rule is in `opspec.ops.strided_slice`."""

from refimpl.selection import build

__all__ = ["build"]
