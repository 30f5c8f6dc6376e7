"""Inference kernels that give the same bits on every device."""

from samebits.backends import backend

__all__ = ["backend"]
