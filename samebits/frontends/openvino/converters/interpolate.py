"""Interpolate."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from layouts import ArgumentError
from opspec.checks import distinct_axes
from samebits.frontends.openvino.registry import Ints, converter, numbers
from samebits.ir.steps import Value
from samebits.lowering.code_movement import on_codes
from samebits.lowering.tracer import Tracer


def _interpolate(
    opset: int,
    ops: Tracer,
    x: Value,
    target: Value,
    *rest: Value,
    mode: Literal["nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"],
    shape_calculation_mode: Literal["sizes", "scales"],
    coordinate_transformation_mode: Literal[
        "half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners"
    ] = "half_pixel",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"] = "round_prefer_floor",
    antialias: bool = False,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    cube_coeff: float = -0.75,
) -> Any:
    """Opset 4 takes sizes, scales and axes; opset 11 one of the first two, and axes. The axes may be absent."""
    by_scales = shape_calculation_mode == "scales"
    if opset == 4:
        if not rest:
            raise ArgumentError("it needs both sizes and scales")
        target, rest = rest[0] if by_scales else target, rest[1:]
    axes, given = distinct_axes(numbers(ops, rest[0]) if rest else range(x.rank), x.rank), numbers(ops, target)
    if len(given) != len(axes) or len(rest) > 1:
        raise ArgumentError(f"give one of the {shape_calculation_mode} for each of the {len(axes)} axes")
    pads = [(sum(pads_begin[axis : axis + 1]), sum(pads_end[axis : axis + 1])) for axis in range(x.rank)]
    unchanged = {axis: 1.0 if by_scales else x.shape[axis] + sum(pad) for axis, pad in enumerate(pads) if any(pad)}
    targets = dict(sorted((unchanged | dict(zip(axes, given, strict=True))).items()))
    keywords: dict[str, Any] = {shape_calculation_mode: list(targets.values()), "axes": list(targets), "mode": mode}
    keywords |= {"pads": [pads[axis] for axis in targets], "antialias": antialias and mode == "linear"}
    if not mode.endswith("pillow"):
        keywords |= {"coordinates": coordinate_transformation_mode, "rounding": nearest_mode}
    resample: Callable[[Value], Any] = partial(ops.resample, cube_coeff=cube_coeff, **keywords)
    return (
        on_codes(ops, x, resample, keeps_features=1 not in axes) if mode == "nearest" and not unchanged else resample(x)
    )


for _opset in (4, 11):
    converter("Interpolate", _opset)(partial(_interpolate, _opset))
