"""Puts a user's own kernel through the harness. docs/own-kernels.md is the guide."""

from validation.own.kernel import opencl_kernel, python_kernel
from validation.own.opencl import Run

__all__ = ["Run", "opencl_kernel", "python_kernel"]
