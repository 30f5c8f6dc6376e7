"""Each stride phase of a deconvolution is a convolution."""

from refimpl.ops.conv import build

__all__ = ["build"]
