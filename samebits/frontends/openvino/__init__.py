"""OpenVINO IR import, without OpenVINO. Each module in `converters` registers the layers of one theme."""

from samebits.frontends.openvino.reader import read_ir

__all__ = ["read_ir"]
