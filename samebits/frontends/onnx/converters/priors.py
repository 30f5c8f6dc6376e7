"""Prior boxes, as OpenVINO's ONNX domain spells them: from a feature map and an image, to f32 [1, 2, 4 H W P]."""

from dataclasses import fields
from typing import Any

from layouts import ArgumentError
from opspec.op import Op
from opspec.ops.prior_box import PriorBox
from opspec.ops.prior_box_clustered import PriorBoxClustered
from samebits.frontends.onnx.registry import converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

_DOMAIN = "org.openvinotoolkit"


def _attributes(op_type: type[Op]) -> set[str]:
    return {field.name for field in fields(op_type)} - {"grid", "image"}


@converter("PriorBox", domain=_DOMAIN, others=_attributes(PriorBox))
def prior_box(ops: Tracer, features: Value, image: Value, *, offset: float = 0.0, **attributes: Any) -> Value:
    return ops.reshape(ops.prior_box(_size(features), _size(image), offset=offset, **attributes), [1, 2, -1])


@converter("PriorBoxClustered", domain=_DOMAIN, others=_attributes(PriorBoxClustered))
def prior_box_clustered(ops: Tracer, features: Value, image: Value, *, offset: float = 0.0, **attributes: Any) -> Value:
    return ops.reshape(ops.prior_box_clustered(_size(features), _size(image), offset=offset, **attributes), [1, 2, -1])


def _size(x: Value) -> tuple[int, ...]:
    if x.rank != 4:
        raise ArgumentError("the feature map and the image must both have 4 axes")
    return x.shape[2:]
