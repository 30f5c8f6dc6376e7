"""ONNX import. Each module in `converters` registers the ops of one theme."""

from samebits.frontends.onnx.reader import read_onnx

__all__ = ["read_onnx"]
