"""ONNX import. Each module in `converters` registers the ops of one theme."""

from samebits.onnx_import.reader import read_onnx

__all__ = ["read_onnx"]
