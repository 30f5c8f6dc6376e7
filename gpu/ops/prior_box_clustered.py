"""Clustered prior boxes use the kernel that both prior box ops share."""

from gpu.ops.priors import VARIANTS

__all__ = ["VARIANTS"]
