"""Transpose. The rule is in `opspec.ops.transpose`."""

from refimpl.selection import build

__all__ = ["build"]
