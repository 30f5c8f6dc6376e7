"""Clustered prior boxes. The rule is in `opspec.ops.prior_box_clustered`."""

from refimpl.priors import build

__all__ = ["build"]
