"""Tile's variants are those of every selection."""

from gpu.ops.selection import VARIANTS

__all__ = ["VARIANTS"]
