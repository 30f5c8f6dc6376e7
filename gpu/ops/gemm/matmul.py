"""The variants of matmul, which are also those of grouped GEMM."""

import math

import numpy as np

from gpu.include.addressing import placement_struct, shape_struct
from gpu.ops.gemm import gemm_chain, gemm_dot, gemm_fma, gemm_pipelined, gemm_tensor, gemm_warps
from gpu.ops.gemm.gemm import GemmCall, Operand
from gpu.ops.gemm.gemm_int8 import INT8_VARIANTS
from gpu.runtime.launch import GROUP, Constant, Launch, Traits, Variant, looping_groups, require
from gpu.runtime.structs import Struct
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_EXACT_RUN = 256
_STREAMED_ROWS = 8
_TILE = 128
_PLACEMENTS = Struct("gemm_general.cl", "Placements")
_GENERAL_ARGS = Struct("gemm_general.cl", "GeneralGemmArgs")


def _general(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    a, weights, count = Operand.of(call.a), Operand.of(call.weights), math.prod(call.written)
    placements = {name: placement_struct(each.axes, each.base) for name, each in call.matrices(a, weights).items()}
    args = _GENERAL_ARGS(
        shape=shape_struct(call.shape),
        written=shape_struct(call.written),
        offsets=call.offsets_struct(),
        count=count,
        depth=call.depth,
        group_size=call.group_size,
        zero_point=call.op.zero_point,
        post_follows_rows=call.post_follows_rows,
    )
    arguments = [*call.buffers(a, weights).values(), args, Constant(np.frombuffer(_PLACEMENTS(**placements), np.uint8))]
    return [Launch(call.program("gemm_general.cl"), "gemm_general", looping_groups(count, traits), arguments)]


def _portable(problem: Problem[Gemm], traits: Traits, kernel: str, tile: tuple[int, int], items: int) -> list[Launch]:
    call = GemmCall(problem)
    require(call.groups == 1 or call.group_size % 16 == 0, "groups of weights are not a multiple of 16 long")
    a, weights = call.aligned_activations(), call.aligned_weights()
    groups, args = call.tiled_args(a, weights, *tile)
    many_groups = call.has_many_groups
    long_groups = call.arithmetic in ("integer", "scaled") and not (many_groups and call.group_size <= _EXACT_RUN)
    defines = {"MANY_GROUPS": many_groups, "LONG_GROUPS": long_groups, "IS_GPU": traits.is_gpu}
    arguments = [*call.buffers(a, weights).values(), args]
    return [Launch(call.program(f"{kernel}.cl", **defines), kernel, groups, arguments, items)]


def _streamed(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    return _portable(problem, traits, "gemm_streamed", (_STREAMED_ROWS, _TILE), _TILE)


def _tiled(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    return _portable(problem, traits, "gemm_tiled", (_TILE, _TILE), GROUP)


def _fills_tiles(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    is_large = call.rows_each > 3 * _STREAMED_ROWS and 4 * call.tiles(_TILE, _TILE) >= traits.compute_units
    return "has enough rows for large tiles" if is_large else None


VARIANTS = (
    gemm_pipelined.PIPELINED,
    gemm_chain.CHAIN,
    gemm_tensor.DECODE,
    gemm_warps.WARP_TILES,
    gemm_tensor.PREFILL,
    gemm_fma.FMA_TILES,
    Variant("streamed", _streamed, slow_when=_fills_tiles),
    gemm_dot.DOT_PRODUCT,
    Variant("tiled", _tiled),
    *INT8_VARIANTS,
    Variant("general", _general),
)
