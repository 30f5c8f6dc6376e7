"""Expand. The rule is in `opspec.ops.expand`."""

from refimpl.selection import build

__all__ = ["build"]
