"""A grouped GEMM is a batch of matrix products whose rows the offsets give."""

from refimpl.ops.matmul import build

__all__ = ["build"]
