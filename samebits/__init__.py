"""Inference kernels that give the same bits on every device."""

from samebits.ir.graph import Graph
from samebits.language.model import LanguageModel
from samebits.loading import load
from samebits.runtime.backends import backend
from samebits.runtime.model import Model
from samebits.runtime.taps import Dump
from samebits.volumes.sliding import sliding_window

__version__ = "0.2.0"
__all__ = ["Dump", "Graph", "LanguageModel", "Model", "backend", "load", "sliding_window"]
