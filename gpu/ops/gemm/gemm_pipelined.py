"""The variant of matmul and grouped GEMM for 16-bit float activations on sm_90."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpu.arch import Feature
from gpu.ops.gemm.gemm import GemmCall, Operand, matrix_struct
from gpu.ops.gemm.gemm_pipelined_tiling import CODE_TILES, FLOAT_TILES, LINE_BYTES, PANEL, STRIP_ROWS, Tile, cycles
from gpu.ops.gemm.gemm_tensor import BLOCK, Fragments, has_many_rows, lacks_room
from gpu.runtime.launch import Constant, Launch, Launcher, Traits, Variant, groups_for, require
from gpu.runtime.structs import Struct
from layouts.dtypes import ITEMSIZE
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import REPEATED, Matrix

_WARPGROUP = 128
_CHUNKS_BYTES = 8192  # one chunk for each warp of a consumer
_HELD_PARAMETERS = 2  # of each column: registers hold no more beside two tiles
_RESERVED_BYTES = 2048  # for the ring's alignment and its signals
_MOST_STAGES = 12
_OTHER_TILES = 6
_EARLY_ARGUMENTS = (9,)  # the tensor maps
_MAP = Struct("tensor_map.h", "TensorMap")


def _is_aligned(matrix: Matrix, elements: int, along: int = -1) -> bool:
    """Whether it has runs along this axis, which start at multiples of so many elements."""
    strides = [axis.stride for axis in matrix.axes]
    return matrix.is_strided and strides.pop(along) == 1 and math.gcd(elements, matrix.base, *strides) == elements


def _is_transposed(call: GemmCall) -> bool:
    return not call.code_bits and _is_aligned(call.weights, 8, along=-2)


def _rounded_chain(call: GemmCall) -> str | None:
    """The post-ops that follow a first rounding to the output's dtype, if the kernel can put them off."""
    chain, bias = call.post.defines["POST_CHAIN(x, p)"], call.bias
    rounding = f"post_round_to(x, {call.y.dtype.upper()})"
    is_narrow = all(ITEMSIZE[each.dtype] == 2 for each in (call.y, call.residual, bias) if each)
    is_whole = call.columns % 8 == 0 and all(_is_aligned(each, 8) for each in (call.y, call.residual) if each)
    has_plain_bias = not bias or (bias.rows == REPEATED and _is_aligned(bias, 2))
    is_fit = is_narrow and is_whole and has_plain_bias and call.post.defines["POST_OWN"] <= _HELD_PARAMETERS
    return chain.replace(rounding, "x") if is_fit and (chain == "x" or rounding in chain) else None


def _maps(call: GemmCall, a: Matrix, weights: Matrix, tile: Tile) -> Constant:
    shapes = [
        (a.rows.stride, call.depth, call.rows, call.tile_rows(tile.height)),
        (weights.columns.stride, call.columns, call.depth, PANEL)
        if _is_transposed(call)
        else (weights.rows.stride, call.depth, call.columns, tile.width),
    ]
    unset = {"opaque": [0] * 128, "is_made": 0, "padding": [0] * 104}
    maps = [_MAP(line_bytes=2 * step, length=n, lines=lines, tile_lines=box, **unset) for step, n, lines, box in shapes]
    return Constant(np.frombuffer(b"".join(maps), np.uint8))


def _ring_defines(
    tile: Tile, consumers: int, weights_bytes: int, panels: int, staged: range, traits: Traits
) -> dict[str, int]:
    """`weights_bytes` are those of a panel. The epilogue gets as many chunks of `staged` as the ring leaves."""
    if traits.is_emulated:
        return {"CONSUMERS": consumers, "PANELS": panels, "STAGES": 1, "STAGED": staged[0]}
    stage_bytes = groups_for(panels * (tile.height * LINE_BYTES + weights_bytes), 1024) * 1024
    room, chunks_bytes = (traits.arch.local_memory or 0) - _RESERVED_BYTES, consumers * _CHUNKS_BYTES
    stages = min(_MOST_STAGES, (room - staged[0] * chunks_bytes) // stage_bytes)
    chunks = min(staged[-1], (room - stages * stage_bytes) // chunks_bytes)
    return {"CONSUMERS": consumers, "PANELS": panels, "STAGES": stages, "STAGED": chunks}


def _code_operand(call: GemmCall, tile: Tile, traits: Traits) -> tuple[Operand, Matrix, dict[str, Any]]:
    """The weights as the kernel reads them, the place of their scales, and the macros that depend on them."""
    packed, chunks = Fragments(call, traits), groups_for(tile.height, 32)
    panel_bytes = tile.width // BLOCK * (packed.block_bytes + packed.stage_groups * packed.qparams_bytes)
    panels = groups_for(tile.panels * 4, call.code_bits)
    ring = _ring_defines(
        tile, groups_for(tile.width, 4 * BLOCK), panel_bytes, panels, range(chunks, chunks + 1), traits
    )
    return *packed.operand(), ring | {"STAGE_GROUPS": packed.stage_groups, "ZERO_POINTS": packed.zero_points}


def _float_operand(call: GemmCall, tile: Tile, traits: Traits) -> tuple[Operand, Matrix, dict[str, Any]]:
    is_transposed, consumers, sums = _is_transposed(call), groups_for(tile.height, STRIP_ROWS), tile.width // 2
    names = ", ".join(f"%{number}" for number in range(sums))
    defines = {
        "TRANSPOSED": is_transposed,
        "WGMMA_SHAPE": f'"m64n{tile.width}k16"',
        "WGMMA_ARGUMENTS": f'"{{{names}}}, %{sums}, %{sums + 1}, adds, 1, 1, 0, {int(is_transposed)}"',
        "WGMMA_ADDS": f'"%{sums + 2}"',
        "WGMMA_SUMS": ", ".join(f"SUMS_4({first})" for first in range(0, sums, 4)),
    }
    lines = groups_for(tile.width, PANEL) * PANEL if is_transposed else tile.width
    weights = Operand.of(call.weights) if is_transposed else call.aligned_weights()
    staged = range(1, groups_for(tile.width, 64) + 1)
    defines |= _ring_defines(tile, consumers, lines * LINE_BYTES, tile.panels, staged, traits)
    return weights, Operand.of(None).matrix, defines


def launches_with(tile: Tile, problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    has_single_strips = call.code_bits and tile.width < 4 * BLOCK
    a, chain = call.aligned_activations(), None if has_single_strips else _rounded_chain(call)
    weights, qparams, defines = (_code_operand if call.code_bits else _float_operand)(call, tile, traits)
    defines |= {"HEIGHT": tile.height, "WIDTH": tile.width, "RESIDENT": 1}
    defines |= {"DEFERS": chain is not None, "IS_GPU": not traits.is_emulated}
    if chain is not None:
        defines |= {"HAS_CHAIN": chain != "x", "ROUNDED_CHAIN(x, p)": chain}
    tiles, args = call.tiled_args(a, weights, tile.height, tile.width)
    groups = min(tiles, traits.compute_units)
    buffers = call.buffers(a, weights) | {"scales": None, "zeros": None}  # packed weights hold these
    arguments = [*buffers.values(), _maps(call, a.matrix, weights.matrix, tile), args, matrix_struct(qparams)]
    items = (defines["CONSUMERS"] + (not traits.is_emulated)) * _WARPGROUP
    program = call.program("gemm_pipelined.cl", **defines)
    return [Launch(program, "gemm_pipelined", groups, arguments, items, reads_early=_EARLY_ARGUMENTS)]


def _ranked_tiles(problem: Problem[Gemm], traits: Traits) -> list[Tile]:
    call = GemmCall(problem)
    require(call.arithmetic == "hopper", "is for the hopper rule")
    is_fit = traits.is_emulated or (traits.arch.accumulate == "hopper" and traits.arch.local_memory)
    require(is_fit, "needs the rounding and the local memory of sm_90")
    require(call.depth and call.batches, "there is nothing to multiply")
    if traits.is_emulated:  # few programs, which between them reach all the code
        return [Tile(32, 64, 4), Tile(144, 256)] if call.code_bits else [Tile(32, 80, 2), Tile(128, 96)]
    tiles = CODE_TILES if call.code_bits else FLOAT_TILES
    return sorted(tiles, key=lambda tile: cycles(call, tile, _is_transposed(call), traits.compute_units))


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    return launches_with(_ranked_tiles(problem, traits)[0], problem, traits)


def _other_tiles(problem: Problem[Gemm], traits: Traits) -> dict[str, Launcher]:
    return {tile.name: partial(launches_with, tile) for tile in _ranked_tiles(problem, traits)[1 : 1 + _OTHER_TILES]}


def _dequantizes_for_few_rows(problem: Problem[Gemm], traits: Traits) -> str | None:
    """There `tensor_chain` or `tensor_decode` is faster, with several work-groups on each multiprocessor."""
    call = GemmCall(problem)
    is_narrow = not call.offsets and call.rows > 8 and call.tiles(32, 64) <= 2 * traits.compute_units
    is_slow = call.code_bits and not is_narrow and not has_many_rows(problem, traits)
    return "has too few rows for these compressed weights" if is_slow else None


PIPELINED = Variant("pipelined", _launches, _dequantizes_for_few_rows, Feature.WGMMA, lacks_room, tiles=_other_tiles)
