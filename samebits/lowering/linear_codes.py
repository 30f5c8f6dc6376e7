"""Ops from 8-bit codes to 8-bit codes. Each dequantizes to f32, applies its float op, and quantizes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError
from layouts.dtypes import BYTES
from opspec import Affine, PostOp, Quantize
from opspec.checks import require_dtype
from samebits.ir.steps import Quantized, Value
from samebits.lowering.quantization import Encoding, known_encoding, known_floats, quantize, zero_points
from samebits.lowering.tracer import Tracer


class Coding(NamedTuple):
    scale: Value
    zero_point: Value | None


class Coded(NamedTuple):
    codes: Value
    scale: Value
    zero_point: Value | None


def on_codes(ops: Tracer, function: Callable[..., Any], operands: Sequence[Coded], result: Coding) -> Value:
    """`function` takes the operands' floats. The result's codes have the dtype of the first operand's."""
    floats = function(*(_floats(ops, each) for each in operands))
    return quantize(ops, floats, _encoding(ops, floats, result), _dtype_of(result, operands[0]))


def joined_codes(ops: Tracer, operands: Sequence[Coded], axis: int, result: Coding) -> Any:
    """Each part is requantized by itself, and one that is already in the result's coding is left as it is."""

    def requantized(part: Coded) -> Value:
        given, wanted = (_encoding(ops, part.codes, each) for each in (Coding(*part[1:]), result))
        is_same = part.codes.dtype == _dtype_of(result, part) and given == wanted
        return part.codes if is_same else on_codes(ops, lambda x: x, [part], result)

    return ops.concat([requantized(part) for part in operands], axis)


def scaled_product(
    ops: Tracer, a: Coded, b: Coded, bias: Value | None, alpha: float, result: Coding | None, **transposes: Any
) -> Any:
    """The exact sum with its i32 bias, rounded to f32, times alpha * a's scale * b's; quantized, if to a `result`."""
    if a.codes.rank != 2 or b.codes.rank != 2 or a.scale.layout.count != 1:
        raise ArgumentError("both operands must be matrices, and the first must have one scale")
    if bias is not None:
        require_dtype(bias.layout, ("i32",), "the bias")
    factors = np.float32(alpha) * known_floats(ops, a.scale).reshape(-1) * known_floats(ops, b.scale).reshape(-1)
    post: list[PostOp] = [Affine(factors)]
    if result is not None:
        scale, zero_point, _ = _encoding(ops, a.codes, result)
        post.append(Quantize(scale, zero_point, _dtype_of(result, a)))
    return ops.matmul(a.codes, b.codes, bias, post=post, **zero_points(ops, a.zero_point, b.zero_point), **transposes)


def _floats(ops: Tracer, operand: Coded) -> Value:
    require_dtype(operand.codes.layout, BYTES, "the codes")
    scale, zero_point, _ = _encoding(ops, operand.codes, Coding(*operand[1:]))
    return ops.dequantize(Quantized(operand.codes, scale, zero_point, 0), "f32")


def _encoding(ops: Tracer, x: Value, coding: Coding) -> Encoding:
    if any(each is not None and each.layout.count != 1 for each in coding):
        raise ArgumentError("each tensor must have one scale and one zero point")
    return known_encoding(ops, x, *coding)


def _dtype_of(result: Coding, like: Coded) -> str:
    return (result.zero_point or like.codes).dtype
