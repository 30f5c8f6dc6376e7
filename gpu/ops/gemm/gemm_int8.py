"""The fast variants of `accumulate="int8"`. All but `int8_row` quantize the activations in a launch of their own."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.ops.gemm.gemm import GemmCall, Operand, dense_matrix
from gpu.runtime.launch import GROUP, Input, Launch, Scratch, Traits, Variant, groups_for, require
from opspec.op import Problem
from opspec.ops.matmul import INT8_RUN, Gemm

_STREAMED_ROWS, _STREAMED_COLUMNS, _STREAMED_ITEMS = 8, 8, 128
_TILE = 64, 128
_LONGEST_ROW, _ROW_COLUMNS = 16384, 4  # LONGEST_ROW and OWN of gemm_int8_row.cl
_ROW_RESIDENT = 2


def _quantized(call: GemmCall) -> tuple[Operand, Launch]:
    """The activations in the form of gemm_int8_operands.h."""
    require(call.arithmetic == "int8", "accumulate is not int8")
    require(call.a.is_strided, "a tensor is blocked")
    runs, batch = groups_for(call.depth, INT8_RUN), call.own_batch(call.a)
    rows, row_bytes = math.prod(batch) * call.rows, runs * INT8_RUN + groups_for(runs, 2) * 16
    require(rows * runs < INDEX_LIMIT - GROUP, "an index needs more than 31 bits")
    scratch = Scratch(rows * row_bytes)
    args = call.args(call.matrices(Operand.of(call.a), Operand.of(call.weights)), batch, 1, 1)
    arguments = [Input(0), scratch, args, divisor(runs), divisor(call.rows), np.uint32(rows * runs)]
    program = call.weights_program("gemm_int8_quantize.cl")
    launch = Launch(program, "gemm_int8_quantize", groups_for(4 * rows * runs), arguments)
    return Operand(scratch, dense_matrix("u8", (*batch, call.rows, row_bytes))), launch


def _defines(call: GemmCall, traits: Traits) -> dict[str, Any]:
    return {
        "CORRECTS": call.zeros.buffer is not None or call.code_type == "i4",
        "GROUPED": call.offsets is not None,
        "DP4A": traits.dot_product,
        "IS_GPU": traits.is_gpu,
    }


def _launches(
    call: GemmCall, traits: Traits, kernel: str, tile: tuple[int, int], items: int, **own: Any
) -> list[Launch]:
    (a, quantize), weights = _quantized(call), call.aligned_weights()
    groups, args = call.tiled_args(a, weights, *tile)
    program = call.program(f"{kernel}.cl", **_defines(call, traits) | own)
    return [quantize, Launch(program, kernel, groups, [*call.buffers(a, weights).values(), args], items)]


def _streamed(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    # A taller tile also has the local memory that finding an expert's rows takes.
    height = 1 if traits.is_gpu and call.rows == 1 and call.offsets is None else _STREAMED_ROWS
    return _launches(call, traits, "gemm_int8_streamed", (height, _STREAMED_COLUMNS), _STREAMED_ITEMS, HEIGHT=height)


def _row(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    require(call.arithmetic == "int8", "accumulate is not int8")
    require(call.offsets is None and call.rows * call.batches == 1, "has several rows")
    require(call.depth <= _LONGEST_ROW, f"its row is longer than {_LONGEST_ROW}")
    require(call.a.is_strided and (call.depth == 1 or call.a.columns.stride == 1), "its activations lie apart")
    a, weights = Operand.of(call.a), call.aligned_weights()
    round_runs = 32 if call.depth <= 32 * INT8_RUN else 128
    tiles, args = call.tiled_args(a, weights, 1, GROUP // round_runs * _ROW_COLUMNS)
    program = call.program("gemm_int8_row.cl", **_defines(call, traits), ROUND=round_runs, RESIDENT=_ROW_RESIDENT)
    groups = groups_for(tiles, groups_for(tiles, _ROW_RESIDENT * traits.compute_units))
    return [Launch(program, "gemm_int8_row", groups, [*call.buffers(a, weights).values(), args])]


def _tiled(uses_mma: bool, problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    emulation = {"IS_GPU": False} if uses_mma and traits.is_emulated else {}  # it gains nothing from unrolling
    return _launches(GemmCall(problem), traits, "gemm_int8_tiled", _TILE, GROUP, USES_MMA=uses_mma, **emulation)


def _fills_tiles(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    readings = call.rows_each / _STREAMED_ROWS  # of the weights
    is_large = call.arithmetic == "int8" and readings > 1 and readings * call.tiles(*_TILE) >= traits.compute_units
    return "has enough rows for large tiles" if is_large else None


def _lacks_room(traits: Traits) -> str | None:
    return "needs 48 KB of local memory" if traits.is_emulated and traits.local_memory < 48 * 1024 else None


INT8_VARIANTS = (
    Variant("int8_row", _row, only_for="matmul"),
    Variant("int8_streamed", _streamed, _fills_tiles),
    Variant("int8_tensor", partial(_tiled, True), None, Feature.MMA, _lacks_room),
    Variant("int8_tiled", partial(_tiled, False)),
)
