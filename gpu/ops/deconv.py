"""Each stride phase of a deconvolution is a convolution, so the same kernels serve both."""

from gpu.ops import conv

VARIANTS = tuple(variant for variant in conv.VARIANTS if variant.name != "depthwise_rows")
