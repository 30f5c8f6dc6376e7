"""Tile. The rule is in `opspec.ops.tile`."""

from refimpl.selection import build

__all__ = ["build"]
