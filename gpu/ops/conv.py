"""Convolution's variants, fastest first."""

from gpu.launch import Variant
from gpu.ops import conv_portable
from gpu.ops.conv_general import general
from gpu.ops.conv_mma import TENSOR_CORES

VARIANTS = (
    Variant("depthwise_rows", conv_portable.depthwise_rows),
    Variant("depthwise", conv_portable.depthwise),
    TENSOR_CORES,
    Variant("tiled", conv_portable.tiled, slow_when=conv_portable.tiled_is_slow),
    Variant("narrow_tiled", conv_portable.narrow_tiled),
    Variant("direct", conv_portable.direct),
    Variant("general", general),
)
