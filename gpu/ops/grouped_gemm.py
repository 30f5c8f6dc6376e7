"""A grouped GEMM runs on the kernels of matmul, whose work-groups read the offsets to find their rows."""

from gpu.ops.matmul import VARIANTS

__all__ = ["VARIANTS"]
