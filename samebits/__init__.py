"""Inference kernels that give the same bits on every device."""

from samebits.backends import backend
from samebits.graph import Graph
from samebits.loading import load
from samebits.model import Model
from samebits.taps import Dump

__all__ = ["Dump", "Graph", "Model", "backend", "load"]
