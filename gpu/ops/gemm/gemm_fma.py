"""Products of floats on fma units."""

from gpu.include.fma_tile import Count, FmaTile, fma_variant
from gpu.ops.gemm.gemm import LONGEST_ROW, GemmCall
from gpu.runtime.launch import Launch, Traits, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm


def _launches(tile: FmaTile, problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    require(call.arithmetic == "fma" and not call.code_bits, "its sum is not a chain of fma over float weights")
    require(call.depth % 4 == 0, "K is not a multiple of 4")
    a, weights = call.aligned_activations(), call.aligned_weights()
    require(max(a.matrix.rows.stride, weights.matrix.rows.stride) < LONGEST_ROW, "its rows lie too far apart")
    groups, args = call.tiled_args(a, weights, tile.height, tile.width)
    program = call.program("gemm_fma.cl", IS_GPU=traits.is_gpu, **tile.defines)
    return [Launch(program, "gemm_fma", groups, [*call.buffers(a, weights).values(), args], tile.items)]


def _size_of(problem: Problem[Gemm]) -> tuple[Count, int]:
    call = GemmCall(problem)
    return call.tiles, call.depth


def _has_few_rows(problem: Problem[Gemm], traits: Traits) -> str | None:
    """`streamed` reads the weights once for each 8 rows, but needs many columns to fill the device."""
    call = GemmCall(problem)
    share = call.tiles(8, 128) / traits.compute_units
    most = 24 if share >= 2 else 0 if share <= 0.25 and call.weights.dtype == "f32" else 8
    return "has too few rows for its tiles" if call.rows_each <= most else None


FMA_TILES = fma_variant(_launches, _size_of, _has_few_rows)
