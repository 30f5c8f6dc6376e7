"""The variants that have passed validation on CPU drivers alone. On a GPU, automatic choice passes over them."""

import os

from gpu.arch import Feature
from gpu.runtime.launch import Traits, Variant

SETTING = "SAMEBITS_UNPROVEN"
REASON = "it has yet to pass validation on a GPU"

_PRODUCTS = ("pipelined", "dot_product", "int8_tensor")
_NAMES_BY_OP = {
    "avg_pool": ("windows",),
    "conv": ("tensor_strips", "depthwise_strips", "dot_product"),
    "deconv": ("dot_product",),
    "grouped_gemm": _PRODUCTS,
    "matmul": _PRODUCTS,
    "max_pool": ("windows",),
    "softmax": ("paired_rows", "rows"),
    "transpose": ("tiles",),
}


def is_held_back(op_name: str, variant: Variant, traits: Traits) -> bool:
    if not traits.is_gpu or os.environ.get(SETTING) == "1":
        return False
    takes_other_tensor_cores = variant.needs is Feature.MMA and Feature.WGMMA not in traits.arch.features
    return takes_other_tensor_cores or variant.name in _NAMES_BY_OP.get(op_name, ())
