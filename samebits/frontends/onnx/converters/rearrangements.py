"""Blocks of pixels, triangles, diagonals and Einstein sums."""

from collections.abc import Mapping
from typing import Any

from layouts import ArgumentError
from samebits.frontends.onnx.registry import converter
from samebits.frontends.onnx.tensors import DTYPES, why_not_dtype
from samebits.ir.steps import Value
from samebits.lowering.einsum import einsum, why_not_equation
from samebits.lowering.rearrangements import depth_to_space, eye, space_to_depth, triangle
from samebits.lowering.tracer import Tracer


def _why_not_mode(attributes: Mapping[str, Any]) -> str | None:
    return None if attributes.get("mode", "DCR") in ("DCR", "CRD") else 'mode must be "DCR" or "CRD"'


@converter("DepthToSpace", refuses=_why_not_mode)
def to_space(ops: Tracer, x: Value, *, blocksize: int, mode: str = "DCR") -> Any:
    return depth_to_space(ops, x, blocksize, blocks_first=mode == "DCR")


@converter("SpaceToDepth", refuses=_why_not_mode)
def to_depth(ops: Tracer, x: Value, *, blocksize: int, mode: str = "DCR") -> Any:
    return space_to_depth(ops, x, blocksize, blocks_first=mode == "DCR")


@converter("Trilu")
def trilu(ops: Tracer, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Any:
    return triangle(ops, x, diagonal, bool(upper))


@converter("EyeLike", refuses=lambda attributes: why_not_dtype(attributes.get("dtype")))
def eye_like(ops: Tracer, x: Value, *, dtype: int = 0, k: int = 0) -> Any:
    if x.rank != 2:
        raise ArgumentError("x must be a matrix")
    return eye(ops, x.shape, k, DTYPES[dtype] if dtype else ops.as_written(x).dtype)


@converter("Einsum", refuses=lambda attributes: why_not_equation(str(attributes["equation"])))
def einstein_sum(ops: Tracer, first: Value, *rest: Value, equation: str) -> Any:
    return einsum(ops, equation, [first, *rest])
