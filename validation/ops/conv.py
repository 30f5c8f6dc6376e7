"""Convolution: cases and oracle. Deconvolution shares them.

Integer sums are exact. With n products whose magnitudes add up to S, an "fma" sum is within n 2^-24 S of the true one.
A hopper step loses at most 17 * 2^-25 of its largest term and 2^-23 of its result, so s steps stay within s 2^-20 S,
where S counts a subnormal factor as the least normal number. The bounds are claimed while S stays below 2^127.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from layouts import ArgumentError, Layout
from layouts.dtypes import BYTES, DTYPES, FLOATS, NUMPY, Array, integer_range
from opspec.op import Problem, describe
from opspec.ops.conv import ACCUMULATE_MODES, FEATURE_BLOCK, Conv
from opspec.ops.deconv import Deconv
from refimpl.ops.conv import definition
from validation.cases import draw
from validation.cases.case import Case, Family
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.oracle import ULP, Estimate, factor_sizes
from validation.ops._epilogue import with_residual

DEFINITION = definition

_MOST_PRODUCTS = 3_000_000
_FLOAT_KINDS = ("normal", "normal", "ties", "hostile", "bits", "tiny", "large", "offset", "constant")
_QUANTIZED = ("affine*", "leaky_relu", "quantize:i8")
_BLOCK_END = ("affine*", "quantize:u8", "dequantize", "quantize:u8")  # of a quantized residual block
_ACTIVATED = ("affine*", "quantize:i8", "dequantize", "silu", "quantize:u8")  # as onnxruntime quantizes a SiLU

Features = Callable[[Dice], tuple[int, int, int]]  # groups, and the inputs and outputs of each


class Kind(NamedTuple):
    """All that kernels compile in."""

    features: Features
    source: str
    weights: str
    target: str
    bias: str = "f32"
    post: Sequence[str] = ()
    accumulate: str = "fma"
    residual: str | None = None
    residual_at: int | None = None


def _wide(dice: Dice) -> tuple[int, int, int]:
    return dice.choice((1, 1, 1, 2)), 4 + draw.size(dice, 66, (12, 28, 20, 36)), dice.choice((64, 40, 33, 48, 128, 100))


def _medium(dice: Dice) -> tuple[int, int, int]:
    return dice.choice((1, 1, 1, 3)), dice.choice((32, 16, 24, 64, 5, 17, 40)), dice.choice((32, 24, 17, 31, 70, 96))


def _first_layer(dice: Dice) -> tuple[int, int, int]:
    return dice.choice((1, 1, 2)), dice.integer(1, 4), 4 + draw.size(dice, 40, (4, 12, 28))


def _image_layer(dice: Dice) -> tuple[int, int, int]:
    return 1, dice.choice((3, 3, 3, 1, 2, 4)), draw.size(dice, 140, (4, 16, 32, 64))


def _last_layer(dice: Dice) -> tuple[int, int, int]:
    return dice.choice((1, 1, 3)), 4 + draw.size(dice, 44, (12, 28)), dice.integer(1, 4)


def _depthwise(dice: Dice) -> tuple[int, int, int]:
    return 1 + draw.size(dice, 70, (7, 15, 31)), 1, dice.choice((1, 1, 1, 2, 3))


def _dense_layer(dice: Dice) -> tuple[int, int, int]:
    return 1, 8 * draw.size(dice, 40, (4, 8, 16)), 8 * draw.size(dice, 20, (4, 8, 16))


def _in_packs(dice: Dice) -> tuple[int, int, int]:
    return 4 * draw.size(dice, 20, (4, 8)), 1, 1


def families(dice: Dice, op_type: type[Conv] = Conv) -> list[Family]:
    kinds = [
        Kind(_wide, "f32", "f32", "f32"),
        Kind(_wide, "u8", "i8", "i32", "i32"),
        Kind(_medium, "i8", "i8", "i8", "i32", _QUANTIZED),
        Kind(_medium, "f16", "f16", "f16", "f16", ("silu:f16", "round_to:f16"), "hopper", "f16", 2),
        Kind(_last_layer, "bf16", "bf16", "f32", "bf16", (), "hopper"),
        Kind(_first_layer, "f16", "f32", "i8", "f32", _QUANTIZED, "fma", "bf16", 1),
        Kind(_depthwise, "u8", "u8", "f16", "f32", ("affine*",)),
        Kind(_depthwise, "f16", "f16", "f32", "f32", (), "hopper"),
        _any_kind(dice),
        Kind(_wide, "u8", "i8", "i32", "i32", ("clamp_wide*",)),
    ]
    narrow, wide, byte = dice.choice(("f16", "bf16")), dice.choice(FLOATS), dice.choice(BYTES)
    square = [
        Kind(_in_packs, narrow, narrow, narrow, narrow, ("affine*",), "hopper", narrow, 1),
        Kind(_in_packs, wide, "f32", wide),
        Kind(_in_packs, byte, dice.choice(BYTES), "i8", "i32", _QUANTIZED, "fma", "i8", 2),
    ]
    cases: list[Family] = [partial(_case, op_type, kind) for kind in kinds]
    if op_type is Conv:
        cases += [partial(_square_depthwise_case, kind) for kind in square]
        cases.append(partial(_case, Conv, Kind(_medium, "u8", "i8", "u8", "i32", _BLOCK_END, "fma", "u8", 3)))
    layers = [
        Kind(_dense_layer, "u8", "i8", "u8", "i32", ("affine*", "quantize:u8"), "fma", "u8", 1),
        Kind(_first_layer if op_type is Conv else _dense_layer, narrow, narrow, narrow, "f32", ("relu",), "hopper"),
    ]
    cases += [partial(_layer_case, op_type, kind) for kind in layers]
    stems = [
        Kind(_image_layer, byte, "i8", "i8", "i32", _QUANTIZED),
        Kind(_image_layer, "u8", "u8", wide, "f32", ("affine*",), "fma", "u8", 1),
    ]
    cases += [partial(_stem_case, kind) for kind in stems if op_type is Conv]
    activated = Kind(_dense_layer, byte, "i8", "u8", "i32", _ACTIVATED, "fma", "u8", dice.choice((4, 5, 1)))
    if op_type is Conv:
        cases.append(partial(_stem_case, activated._replace(features=_image_layer, residual=None, residual_at=None)))
        cases.append(partial(_square_depthwise_case, activated._replace(features=_in_packs)))
    return [*cases, partial(_layer_case, op_type, activated)]


def _any_kind(dice: Dice) -> Kind:
    """Changes with the seed, so that long runs meet every mix of dtypes."""
    features = dice.choice((_depthwise, _first_layer, _last_layer, _medium, _wide))
    source, target = dice.choice((*FLOATS, *BYTES)), dice.choice(DTYPES)
    accumulate = dice.choice(ACCUMULATE_MODES) if source in ("f16", "bf16") else "fma"
    weights = source if accumulate == "hopper" else dice.choice(BYTES if source in BYTES else FLOATS)
    bias = dice.choice(("i32", "i32", "bf16") if source in BYTES else FLOATS)
    post = dice.choice(((), ("affine", "relu"), ("affine*", "clamp*", "quantize:u8*")))
    residual = dice.choice((None, None, "f32", "u8"))
    position = dice.integer(0, len(post)) if residual else None
    return Kind(features, source, weights, target, bias, post, accumulate, residual, position)


def _case(op_type: type[Conv], kind: Kind, dice: Dice) -> Case:
    groups, inputs, outputs = kind.features(dice)
    count, batch = dice.choice((2, 3, 2, 3, 1)), 0 if dice.chance(0.01) else dice.choice((1, 2, 1, 3))
    inputs = 0 if dice.chance(0.01) else inputs
    kernel, parameters = _window(dice, count, op_type is Deconv, kind.features is _depthwise)
    leading = (groups * inputs, outputs) if op_type is Deconv else (groups * outputs, inputs)
    weights = Layout((*leading, *kernel), kind.weights)
    if dice.chance(0.2):
        weights = draw.layout(dice, weights.shape, kind.weights, draw.MISALIGNED)
    if kind.source in BYTES:
        parameters |= _zero_points(dice, kind, groups * outputs)
    op = op_type(groups=groups, accumulate=kind.accumulate, **parameters)
    least_inputs = FEATURE_BLOCK if kind.accumulate == "hopper" else 4  # a hopper step always has a whole block
    work = max(1, batch * groups * max(inputs, least_inputs) * outputs * math.prod(kernel))
    phases = int(np.broadcast_to(parameters["strides"], count).prod()) if op_type is Deconv else 1
    room = max(12, min(1500, _MOST_PRODUCTS // work, 60_000 // (groups * outputs * phases)))
    sizes = draw.split_size(dice, draw.size(dice, room, (8, 16, 64, 128)), count)
    blocking = dice.choice((draw.WIDE, draw.WIDE, draw.WIDE, draw.FOUR, draw.EIGHT, draw.MISALIGNED))
    while True:
        operands = [draw.layout(dice, (batch, groups * inputs, *sizes), kind.source, blocking), weights]
        try:
            shape = describe(op, operands).output.shape
            break
        except ArgumentError:  # too small for the kernel, or for the pads that a deconvolution cuts off
            windows = op.windows(*operands)
            sizes = [max(w.size, w.lower + w.upper + 1 if op_type is Deconv else w.reach) for w in windows]
    if kind.bias != "i32" or dice.chance(0.8):
        operands.append(Layout(shape[1:2], kind.bias, padding=dice.choice((0, 0, 3))))
    if kind.source not in BYTES and dice.chance(0.3):
        operands.pop()
    if kind.residual:
        operands.append(draw.layout(dice, shape, kind.residual, blocking))
    values = [draw.data(dice) if kind.source in BYTES else draw.data(dice, _FLOAT_KINDS) for _ in operands]
    if dice.chance(0.5):  # most sums of hostile values are NaN, which proves little
        values[1:] = [Data("normal", each.seed) for each in values[1:]]
    case = draw.case(
        dice, replace(op, residual_at=kind.residual_at), operands, kind.target, kind.post, blocking, values
    )
    case = _with_residual_codes(dice, case) if kind.residual in BYTES else case
    is_scaled = kind.source in BYTES and kind.post and kind.post[0].startswith("affine")
    return _scaled_into_range(case, math.prod(kernel) * inputs) if is_scaled else case


def _square_depthwise_case(kind: Kind, dice: Dice) -> Case:
    """As in mobile networks: 2D, with every tensor's features side by side."""
    features, _, _ = kind.features(dice)
    taps, stride = dice.choice(((3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)))
    pads = [(dice.choice((taps // 2, taps // 2, 0, 9)), dice.integer(0, 3)) for _ in range(2)]
    sizes = [max(draw.size(dice, 96 // taps * stride), taps - sum(sides)) for sides in pads]
    op = Conv(strides=stride, pads=pads, groups=features, accumulate=kind.accumulate)
    if kind.source in BYTES:
        centre = 128 if kind.weights == "u8" else 0
        op = replace(op, zero_point=_zero_points(dice, kind, features)["zero_point"], weight_zero_point=centre)
    x = draw.in_packs(dice, (dice.integer(1, 3), features, *sizes), kind.source, 4)
    operands = [x, Layout((features, 1, taps, taps), kind.weights), Layout((features,), kind.bias)]
    shape = describe(op, operands).output.shape
    operands += [draw.in_packs(dice, shape, kind.residual, 4)] if kind.residual else []
    values = [draw.data(dice) if kind.source in BYTES else draw.data(dice, _FLOAT_KINDS) for _ in operands]
    if dice.chance(0.7):
        values[1:] = [Data("normal", each.seed) for each in values[1:]]
    problem = describe(
        replace(op, residual_at=kind.residual_at), operands, out=draw.in_packs(dice, shape, kind.target, 4)
    )
    case = Case(draw.with_post(dice, problem, kind.post), tuple(values))
    case = _with_residual_codes(dice, case) if kind.residual in BYTES else case
    return _scaled_into_range(case, taps * taps) if kind.source in BYTES else case


def _layer_case(op_type: type[Conv], kind: Kind, dice: Dice) -> Case:
    """As in image and volume networks: small images of many features side by side, or a first layer's planes."""
    _, inputs, outputs = kind.features(dice)
    count, batch, is_transposed = dice.choice((2, 2, 3)), dice.integer(1, 5), op_type is Deconv
    usual = [(1, 1, 0), (2, 2, 0), *[(3, 1, 1), (3, 2, 1), (1, 2, 0), (3, 1, 0)] * (not is_transposed)]
    taps, stride, pad = dice.choice([*usual, *[(7, 2, 3), (5, 1, 2), (8, 8, 0)] * (inputs <= 4 and count == 2)])
    op = op_type(strides=stride, pads=pad, accumulate=kind.accumulate, residual_at=kind.residual_at)
    if kind.source in BYTES:
        op = replace(op, zero_point=_zero_points(dice, kind, outputs)["zero_point"])
    work = batch * max(inputs, FEATURE_BLOCK) * outputs * taps**count
    sizes = draw.split_size(dice, draw.size(dice, max(4, min(300, 2 * _MOST_PRODUCTS // work)), (49, 64)), count)
    shape = (batch, inputs, *(size if is_transposed else (size - 1) * stride + taps - 2 * pad for size in sizes))
    x = Layout(shape, kind.source) if inputs <= 4 else draw.in_packs(dice, shape, kind.source, 16)
    leading = (inputs, outputs) if is_transposed else (outputs, inputs)
    operands = [x, Layout((*leading, *[taps] * count), kind.weights), Layout((outputs,), kind.bias)]
    shape = describe(replace(op, residual_at=None), operands).output.shape
    operands += [draw.in_packs(dice, shape, kind.residual, 8)] if kind.residual else []
    values = [draw.data(dice) if kind.source in BYTES else draw.data(dice, _FLOAT_KINDS) for _ in operands]
    values[1:] = [Data("normal", each.seed) for each in values[1:]]
    problem = describe(op, operands, out=draw.in_packs(dice, shape, kind.target, 8))
    case = Case(draw.with_post(dice, problem, kind.post), tuple(values))
    return _scaled_into_range(case, taps**count * inputs) if kind.source in BYTES else case


def _stem_case(kind: Kind, dice: Dice) -> Case:
    """The first layer of a quantized image network, with 3x3 taps."""
    _, inputs, outputs = kind.features(dice)
    dilations = dice.choice(((1, 1), (1, 1), (1, 1), (2, 3)))
    pads = [dice.choice(((1, 1), (1, 1), (0, 0), (0, 1), (9, 2))) for _ in dilations]
    op = Conv(strides=dice.choice(((2, 2), (1, 1), (2, 2), (1, 3))), dilations=dilations, pads=pads)
    centre = 128 if kind.weights == "u8" else 0
    op = replace(op, zero_point=_zero_points(dice, kind, outputs)["zero_point"], weight_zero_point=centre)
    sizes = [draw.size(dice, 24) + 2 * dilation for dilation in dilations]
    blocking = dice.choice((draw.WIDE, draw.WIDE, draw.FOUR, draw.MISALIGNED))
    shapes = [((dice.integer(1, 3), inputs, *sizes), kind.source), ((outputs, inputs, 3, 3), kind.weights)]
    operands = [draw.layout(dice, *each, blocking) if dice.chance(0.3) else Layout(*each) for each in shapes]
    operands.append(Layout((outputs,), kind.bias))
    shape, is_packed = describe(op, operands).output.shape, dice.chance(0.6)
    residual, y = (
        draw.in_packs(dice, shape, dtype, 16) if is_packed else draw.layout(dice, shape, dtype, blocking)
        for dtype in (kind.residual or kind.target, kind.target)
    )
    operands += [residual] if kind.residual else []
    values = [draw.data(dice), *(Data("normal", dice.seed()) for _ in operands[1:])]
    problem = describe(replace(op, residual_at=kind.residual_at), operands, out=y)
    case = Case(draw.with_post(dice, problem, kind.post), tuple(values))
    return _scaled_into_range(_with_residual_codes(dice, case) if kind.residual else case, 9 * inputs)


def _window(dice: Dice, count: int, is_transposed: bool, is_depthwise: bool) -> tuple[list[int], dict[str, Any]]:
    if is_depthwise and not is_transposed and dice.chance(0.7):
        size, stride = dice.choice(((3, 1), (3, 2), (5, 1), (7, 1)))
        pads = [(dice.choice((1, 0, 3, 9)), dice.integer(0, 3)) for _ in range(count)]
        return [*(dice.integer(1, 3) for _ in range(count - 1)), size], {"strides": stride, "pads": pads}
    if dice.chance(0.5):  # the layers of real networks
        usual = ((2, 2, 0), (3, 1, 1), (4, 2, 1), (3, 2, 1)) if is_transposed else ((3, 1, 1), (1, 1, 0), (3, 2, 1))
        size, stride, pad = dice.choice(usual)
        return [size] * count, {"strides": stride, "pads": pad}
    kernel = [dice.choice((1, 3, 2, 3, 4, 5, 7)[: 10 - 2 * count]) for _ in range(count)]
    parameters = {
        "strides": [dice.choice((1, 1, 2, 2, 3, 4 if count < 3 else 1)) for _ in kernel],
        "dilations": [dice.choice((1, 1, 1, 2, 3, 6 if count < 3 else 1)) for _ in kernel],
        "pads": [(dice.integer(0, 3), dice.integer(0, 3)) for _ in kernel],
    }
    return kernel, parameters | ({"output_padding": [dice.integer(0, 2) for _ in kernel]} if is_transposed else {})


def _zero_points(dice: Dice, kind: Kind, features: int) -> dict[str, Any]:
    def one(dtype: str) -> int:
        low, high = integer_range(dtype)
        return dice.choice((0, dice.integer(low, high), low, high))

    per_feature = np.random.RandomState(dice.seed()).randint(*integer_range(kind.weights), features).tolist()
    return {"zero_point": one(kind.source), "weight_zero_point": dice.choice((0, 0, one(kind.weights), per_feature))}


def _with_residual_codes(dice: Dice, case: Case) -> Case:
    problem = case.problem
    low, high = integer_range(problem.inputs[-1].dtype)
    scale = dice.choice((dice.integer(1, 999) / 9973, 0.03, 1, 1e-42, 1e37))
    op = replace(
        problem.op, residual_scale=scale, residual_zero_point=dice.choice((dice.integer(low, high), low, high))
    )
    return replace(case, problem=replace(problem, op=op))


def _scaled_into_range(case: Case, length: int) -> Case:
    """As in a quantized network, the first post-op shrinks the sums; otherwise every code would saturate."""
    affine, *rest = case.problem.post
    shrunk = replace(affine, scale=affine.parameters[0] / (2000 * math.sqrt(length + 1)))  # type: ignore[call-arg]
    return replace(case, problem=replace(case.problem, post=(shrunk, *rest)))


def huge(dice: Dice) -> list[Case]:
    blocked = Layout((2, 32, 5800, 5801), "i8", "b_fs_yx_fsv32")
    problems = [
        describe(Conv(), [blocked, Layout((32, 32, 1, 1), "i8")], dtype="f16"),
        describe(Conv(pads=(0, 1), groups=32), [blocked, Layout((32, 1, 1, 3), "i8")], dtype="f16"),
    ]
    return [Case(problem, (Data("repeating", dice.seed()), Data("normal", 1))) for problem in problems]


def oracle(problem: Problem[Conv], inputs: Sequence[Array]) -> list[Array | Estimate]:
    op, (x, weights) = problem.op, (values.astype(np.float64) for values in inputs[:2])
    source, target = problem.inputs[0].dtype, problem.output.dtype
    per_feature = (-1, *[1] * (x.ndim - 2))
    if isinstance(op, Deconv):
        outputs = problem.features // op.groups
        grouped = weights.reshape(op.groups, len(weights) // op.groups, outputs, *weights.shape[2:])
        weights = grouped.swapaxes(1, 2).reshape(problem.features, grouped.shape[1], *weights.shape[2:])
    bias = inputs[2].reshape(per_feature) if op.bias_of(problem.inputs) else np.zeros(1, np.int32)
    value = _sums(problem, x - op.zero_point, weights - np.reshape(op.weight_zero_point, (*per_feature, 1)))
    error: Any = 0.0
    if source not in BYTES:
        error = _error_bound(problem, x, weights)
    elif bias.dtype == np.int32:
        whole = value.astype(np.int32) + bias
        if not problem.post and op.residual_at is None and NUMPY[target].kind in "iu":
            return [np.clip(whole.astype(np.int64), *integer_range(target)).astype(NUMPY[target])]
        value, bias = whole.astype(np.float64), np.zeros(1)
    total = value + bias.astype(np.float64)
    estimate = Estimate(total, error + ULP * np.nan_to_num(abs(value) + abs(total), posinf=0))
    if op.residual_at is None:
        return [estimate]
    addends = (inputs[-1].astype(np.float64) - op.residual_zero_point) * op.residual_scale  # exact
    return [with_residual(problem, estimate, addends.astype(np.float32))]


def _sums(problem: Problem[Conv], x: Array, weights: Array) -> Array:
    """Weights are [Cout, Cin / groups, ...] here for both ops. Tap by tap, every output gathers its input or a zero."""
    op, shape = problem.op, problem.output.shape
    windows, groups = op.windows(*problem.inputs[:2]), op.groups
    total = np.zeros(shape)
    bordered = np.pad(x, [(0, 0), (0, 0), *[(0, 1)] * len(windows)])
    for tap in np.ndindex(*weights.shape[2:]):
        reads, writes = ([np.arange(size) for size in whole[:2]] for whole in (x.shape, shape))
        for w, t, size in zip(windows, tap, shape[2:], strict=True):
            outputs = np.arange(size)
            if isinstance(op, Deconv):
                at, remainders = np.divmod(outputs + w.lower - t * w.dilation, w.stride)
                outputs, at = outputs[remainders == 0], at[remainders == 0]
            else:
                at = outputs * w.stride + t * w.dilation - w.lower
            reads.append(np.where((at >= 0) & (at < w.size), at, w.size))
            writes.append(outputs)
        taken = bordered[np.ix_(*reads)]
        columns = taken.reshape(shape[0], groups, weights.shape[1], math.prod(taken.shape[2:]))
        rows = weights[:, :, *tap].reshape(groups, shape[1] // groups, weights.shape[1])
        products = np.einsum("goi,bgip->bgop", rows, columns)  # a BLAS might skip the zeros beside a NaN
        total[np.ix_(*writes)] += products.reshape(*shape[:2], *taken.shape[2:])
    return total


def _error_bound(problem: Problem[Conv], x: Array, weights: Array) -> Array:
    taps = math.prod(weights.shape[2:])
    dtype, accumulate = problem.inputs[0].dtype, problem.op.accumulate
    relative = taps * weights.shape[1] * 2.0**-24
    if accumulate == "hopper":
        relative = taps * -(-weights.shape[1] // FEATURE_BLOCK) * 2.0**-20
    sizes = (np.where(np.isfinite(v), factor_sizes(v, dtype, accumulate), 0) for v in (x, weights))
    magnitude = _sums(problem, *sizes)
    return np.where(magnitude < 2.0**127, relative * (magnitude + 2.0**-125), np.inf)
