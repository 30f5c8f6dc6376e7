"""The CPU kernel of `accumulate="int8"`. It finds the sums of `definition.py` faster, and leaves the rest to that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from layouts import Tensor
from layouts.dtypes import FLOATS, Array
from layouts.placement import write_logical
from opspec.op import Problem
from opspec.ops.matmul import INT8_RUN, Gemm
from refimpl.arithmetic.intrinsics import intrinsic, pointer
from refimpl.arithmetic.scalars import f32, from_bf16, from_f16
from refimpl.arithmetic.vectors import F32, I32, LANES, Vector, fold
from refimpl.ops.gemm import definition
from refimpl.runtime.cpu import Compute
from refimpl.runtime.jit import jit
from refimpl.runtime.threads import in_parallel

_BLOCK_ROWS = 128
_F32, _F16, _BF16 = range(3)


class _Coding(NamedTuple):
    scale_type: int
    are_nibbles: bool
    mask: int
    sign_bit: int  # 0 for unsigned codes
    group_size: int


class _Weights(NamedTuple):
    """All as bytes, with a row for each column of the product."""

    codes: Array
    scales: Array
    zeros: Array  # one for each group, or one for all of them


def build(problem: Problem[Gemm]) -> Compute:
    op = problem.op
    roles, bits = op.roles(problem.inputs), int(str(op.code_type)[1])
    _, columns, depth = op.sizes(roles)
    sign_bit = 1 << bits - 1 if str(op.code_type).startswith("i") else 0
    scales = roles["scales"]
    coding = _Coding(FLOATS.index(scales.dtype), bits == 4, (1 << bits) - 1, sign_bit, depth // scales.shape[-1])
    own_zeros = np.resize(np.array(op.weight_zero_point).astype(np.uint8), (columns, 1))

    def sums_of(_: Problem[Gemm], a: Array, codes: Array, scales: Any, zeros: Array | None) -> Array:
        parts = [a, codes, scales, own_zeros if zeros is None else zeros]
        batch = np.broadcast_shapes(a.shape[:-2], codes.shape[:-2]) if max(a.ndim, codes.ndim) > 2 else ()
        parts = [np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in parts] if batch else parts
        sums = np.empty((*batch, a.shape[-2], columns), f32)
        for index in np.ndindex(batch):
            weights = _Weights(*(_as_bytes(each[index]) for each in parts[1:]))
            _multiply(np.array(parts[0][index], f32, order="C"), weights, coding, sums[index])
        return sums

    def compute(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        with np.errstate(all="ignore"):
            (y,) = definition.evaluate(problem, [np.asarray(each) for each in inputs], sums_of)
        write_logical(problem.output, outputs[0].buffer, y)

    return compute


def _as_bytes(matrix: Array) -> Array:
    view = np.ascontiguousarray(matrix).view(np.uint8)
    view.flags.writeable = False  # or Numba would compile once for each mix of prepared and other arrays
    return view


def _multiply(a: Array, weights: _Weights, coding: _Coding, sums: Array) -> None:
    (rows, depth), runs = a.shape, -(-a.shape[1] // INT8_RUN)
    codes, scales = np.zeros((rows, runs * INT8_RUN), np.int16), np.empty((rows, runs), f32)
    in_parallel(lambda start, stop: _quantize(a[start:stop], codes[start:stop], scales[start:stop]), rows, depth)

    def part(start: int, stop: int) -> None:
        steps = np.zeros((LANES, (runs | 1) * INT8_RUN), np.int16)  # an even pitch would crowd a few cache sets
        _blocks(start, stop, codes, scales, weights, coding, steps, np.zeros((runs + 1, LANES), f32), sums)

    blocks = -(-rows // _BLOCK_ROWS) * -(-sums.shape[1] // LANES)
    in_parallel(part, blocks, (min(rows, _BLOCK_ROWS) + 1) * LANES * depth // 4)


@jit
def _quantize(a: Array, codes: Array, scales: Array) -> None:
    for row in range(len(a)):
        for run in range(scales.shape[1]):
            values, own = a[row, run * INT8_RUN : (run + 1) * INT8_RUN], codes[row, run * INT8_RUN :]
            bits, largest = pointer(values.ctypes.data, np.int32), np.int32(0)
            for k in range(len(values)):
                largest = max(largest, np.int32(bits[k] & 0x7FFFFFFF))
            scale = np.int32(largest).view(np.float32) / f32(127) if largest < 0x7F800000 else f32(np.nan)
            scales[row, run] = scale
            for k in range(len(values) if scale > 0 else 0):
                own[k] = np.int32(min(max(np.rint(values[k] / scale), f32(-127)), f32(127)))


@jit
def _blocks(
    start: int,
    stop: int,
    codes: Array,
    scales: Array,
    weights: _Weights,
    coding: _Coding,
    steps: Array,
    by_run: Array,
    sums: Array,
) -> None:
    """`by_run` gets the weights' scales, and in its last row the totals."""
    panels, runs = -(-sums.shape[1] // LANES), scales.shape[1]
    for number in range(start, stop):
        first_row, column = number // panels * _BLOCK_ROWS, number % panels * LANES
        lanes = min(sums.shape[1] - column, LANES)
        for lane in range(lanes):
            _expand(weights.codes[column + lane], weights.zeros[column + lane], coding, steps[lane])
            _load_scales(weights.scales[column + lane], coding, by_run[:runs, lane])
        for row in range(first_row, min(first_row + _BLOCK_ROWS, len(sums))):
            own = codes[row].ctypes.data, scales[row].ctypes.data
            _add_runs(*own, steps.ctypes.data, steps.shape[1] // 2, by_run.ctypes.data, runs)
            for lane in range(lanes):
                sums[row, column + lane] = by_run[runs, lane]


@jit
def _expand(codes: Array, zeros: Array, coding: _Coding, steps: Array) -> None:
    """Each code less its zero point. Flipping the sign bits of both leaves that difference as it is."""
    count, flip = len(codes) // len(zeros), np.int16(coding.sign_bit)
    for group in range(len(zeros)):
        zero = np.int16(zeros[group] & coding.mask ^ flip)
        source = pointer(codes[group * count :].ctypes.data, np.uint8)
        target = pointer(steps[group * count << coding.are_nibbles :].ctypes.data, np.int16)
        if coding.are_nibbles:
            for k in range(count):
                target[2 * k], target[2 * k + 1] = (source[k] & 15 ^ flip) - zero, (source[k] >> 4 ^ flip) - zero
        else:
            for k in range(count):
                target[k] = (source[k] ^ flip) - zero


@jit
def _load_scales(scales: Array, coding: _Coding, by_run: Array) -> None:
    halves, singles = pointer(scales.ctypes.data, np.uint16), pointer(scales.ctypes.data, np.float32)
    group, left = 0, coding.group_size
    for run in range(len(by_run)):
        if coding.scale_type == _F32:
            by_run[run] = singles[group]
        else:
            by_run[run] = from_f16(halves[group]) if coding.scale_type == _F16 else from_bf16(halves[group])
        left -= INT8_RUN
        if left == 0:
            group, left = group + 1, coding.group_size


@intrinsic
def _add_runs(context: Any, codes: Any, scales: Any, steps: Any, pitch: Any, by_run: Any, runs: Any) -> Any:
    """One row times LANES columns. A run of i16 is just one vector of pairs. `pitch` counts those pairs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        codes, scales, steps, pitch, by_run, runs = arguments

        def at(address: Any, index: Any) -> Any:
            return builder.gep(builder.inttoptr(address, I32.as_pointer()), [index])

        def step(run: Any, totals: list[Vector]) -> list[Vector]:
            first = builder.mul(run, run.type(LANES))
            own = Vector.load(builder, at(codes, first))
            starts = (builder.add(first, builder.mul(pitch, pitch.type(lane))) for lane in range(LANES))
            sums = _totals([own.dot_pairs(Vector.load(builder, at(steps, start))) for start in starts])
            scale = Vector.broadcast(builder, at(scales, run)).view(F32) * Vector.load(builder, at(by_run, first)).view(
                F32
            )
            return [sums.convert("sitofp", F32).call("fma", scale, totals[0])]

        (total,) = fold(runs, [Vector.load(builder, at(by_run, runs.type(0))).view(F32).full(0.0)], step)
        total.store(at(by_run, builder.mul(runs, runs.type(LANES))))

    return types.void(types.uintp, types.uintp, types.uintp, types.intp, types.uintp, types.intp), generate


def _totals(vectors: list[Vector]) -> Vector:
    """Lane i gets the sum of vector i. Each round halves their number, and the lanes that belong to one of them."""
    while span := len(vectors) // 2:
        lower = [i + (LANES - span) * bool(i & span) for i in range(LANES)]
        pairs = zip(vectors[:span], vectors[span:], strict=True)
        vectors = [_picked(x, y, lower) + _picked(x, y, [i + span for i in lower]) for x, y in pairs]
    return vectors[0]


def _picked(x: Vector, y: Vector, lanes: list[int]) -> Vector:
    return Vector(x.builder, x.builder.shuffle_vector(x.value, y.value, x.value.type(lanes)))
