"""Each stride phase of a deconvolution is a convolution, so the same kernels serve both."""

from gpu.ops.conv import VARIANTS

__all__ = ["VARIANTS"]
