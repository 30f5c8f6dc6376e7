"""Prior boxes. The rule is in `opspec.ops.prior_box`."""

from refimpl.priors import build

__all__ = ["build"]
