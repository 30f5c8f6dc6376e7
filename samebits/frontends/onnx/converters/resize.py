"""Resize, and Upsample, which came before it."""

from collections.abc import Mapping, Sequence
from typing import Any

from layouts import ArgumentError
from opspec.ops.resample import COORDINATES, POLICIES, ROUNDINGS
from samebits.frontends.onnx.converters.shapes import numbers
from samebits.frontends.onnx.registry import Ints, converter
from samebits.ir.steps import Value
from samebits.lowering.tracer import Tracer

_MODES = {"nearest": "nearest", "linear": "linear_onnx", "cubic": "cubic"}
_CHOICES = {
    "mode": tuple(_MODES),
    "coordinate_transformation_mode": COORDINATES,
    "nearest_mode": ROUNDINGS,
    "keep_aspect_ratio_policy": POLICIES,
}


def _refusal(attributes: Mapping[str, Any]) -> str | None:
    for name, choices in _CHOICES.items():
        if attributes.get(name, choices[0]) not in choices:
            return f"{name} {attributes[name]!r} is not one of {', '.join(choices)}"
    return None


@converter("Upsample", refuses=_refusal)
def upsample(
    ops: Tracer, x: Value, given: Value | None = None, *, mode: str = "nearest", scales: Sequence[float] | None = None
) -> Any:
    factors = numbers(ops, given, scales)
    if len(factors) != x.rank:
        raise ArgumentError(f"scales must have one entry for each of the {x.rank} axes")
    return ops.resample(
        x, scales=factors, mode=_MODES[mode], coordinates="asymmetric", rounding="simple", floor_sizes=True
    )


@converter("Resize", refuses=_refusal)
def resize(
    ops: Tracer,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    if opset < 11:
        return upsample(ops, x, roi, mode=mode)
    axes, lengths = axes or range(x.rank), numbers(ops, sizes)
    box = None
    if coordinate_transformation_mode == "tf_crop_and_resize":
        corners = numbers(ops, roi) or [0] * len(axes) + [1] * len(axes)
        if len(corners) != 2 * len(axes):
            raise ArgumentError(f"roi must hold {len(axes)} starts and then as many ends")
        box = list(zip(corners[: len(axes)], corners[len(axes) :], strict=True))
    return ops.resample(
        x,
        sizes=lengths or None,
        scales=numbers(ops, scales) or None,
        axes=axes,
        mode=_MODES[mode],
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        antialias=bool(antialias) and mode != "nearest",
        cube_coeff=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        roi=box,
        extrapolation_value=0.0 if box is None else extrapolation_value,
        keep_aspect_ratio_policy=keep_aspect_ratio_policy if lengths else "stretch",
        floor_sizes=True,
    )
