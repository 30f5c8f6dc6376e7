"""The variant of matmul and grouped GEMM for 16-bit float activations on sm_90."""

import math
from functools import partial
from typing import Any

from gpu.arch import Feature
from gpu.ops.gemm.gemm import GemmCall, Operand, matrix_struct
from gpu.ops.gemm.gemm_pipelined_tiling import CODE_TILES, FLOAT_TILES, LINE_BYTES, PANEL, STRIP_ROWS, Tile, cycles
from gpu.ops.gemm.gemm_tensor import Fragments, has_many_rows, lacks_room
from gpu.runtime.launch import Launch, Launcher, Scratch, Traits, Variant, groups_for, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import Matrix

_WARPGROUP = 128
_MAP_BYTES = 128
_MAPPED_BYTES = 1 << 34  # MATRIX_STEPS of tensor_map.h, of 16 bytes each
_MOST_STAGES = 16
_STAGE_BYTES = 32 * 1024  # small tiles take several panels, up to this
_OTHER_TILES = 6


def _is_transposed(call: GemmCall) -> bool:
    """Whether the weights lie as aligned runs of columns."""
    weights = call.weights
    starts = weights.base, *(axis.stride for axis in (*weights.axes[:-2], weights.columns))
    return not call.code_bits and weights.is_strided and weights.rows.stride == 1 and math.gcd(8, *starts) == 8


def _weights(call: GemmCall, traits: Traits) -> tuple[Operand, Matrix, dict[str, Any]]:
    """The weights as the kernel reads them, the place of their scales, and their macros."""
    if call.code_bits:
        fragments = Fragments(call, traits)
        defines = {"TRANSPOSED": False, "STAGE_GROUPS": fragments.stage_groups, "ZERO_POINTS": fragments.zero_points}
        return *fragments.operand(), defines
    is_transposed = _is_transposed(call)
    weights = Operand.of(call.weights) if is_transposed else call.aligned_weights()
    return weights, Operand.of(None).matrix, {"TRANSPOSED": is_transposed}


def _tile_defines(call: GemmCall, tile: Tile, is_transposed: bool, traits: Traits) -> dict[str, Any]:
    pingpong, strips = tile.pingpong and not traits.is_emulated, groups_for(tile.height, STRIP_ROWS)
    consumers = 1 if tile.pingpong else min(strips, 2)  # that share a tile
    strips //= consumers
    consumers *= 1 + pingpong
    panel_bytes, sums = (tile.height + tile.width) * LINE_BYTES, tile.width // 2
    panels = 1 if traits.is_emulated else tile.panels or max(1, min(4, _STAGE_BYTES // panel_bytes))
    chunk = math.gcd(tile.width, 64 if strips * sums <= 128 else 32)
    staging = max(consumers * STRIP_ROWS * chunk * 4, STRIP_ROWS * LINE_BYTES)
    room = (traits.arch.local_memory or 0) - 1024 - staging
    names = ", ".join(f"%{number}" for number in range(sums))
    return {
        "HEIGHT": tile.height,
        "WIDTH": tile.width,
        "PANELS": panels,
        "STAGES": 1 if traits.is_emulated else min(_MOST_STAGES, room // (panels * panel_bytes)),
        "CONSUMERS": consumers,
        "STRIPS": strips,
        "PINGPONG": pingpong,
        "CHUNK": chunk,
        "MAPS": tile.maps,
        "CLUSTER": tile.cluster,
        "RESIDENT": 1,
        "WGMMA_SHAPE": f'"m64n{tile.width}k16"',
        "WGMMA_ARGUMENTS": f'"{{{names}}}, %{sums}, %{sums + 1}, 1, 1, 1, 0, {int(is_transposed)}"',
        "WGMMA_SUMS": ", ".join(f"SUMS_4({first})" for first in range(0, sums, 4)),
        "IS_GPU": not traits.is_emulated,
    }


def launches_with(tile: Tile, problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    a, (weights, qparams, defines) = call.aligned_activations(), _weights(call, traits)
    tiles, args = call.tiled_args(a, weights, tile.cluster * tile.height, tile.width)
    defines |= _tile_defines(call, tile, defines["TRANSPOSED"], traits)
    groups = min(tiles, max(traits.compute_units // tile.cluster, 1)) * tile.cluster
    buffers = call.buffers(a, weights) | {"scales": None, "zeros": None}  # packed weights hold these
    maps = Scratch((2 * groups + 1) * _MAP_BYTES) if tile.maps else None
    arguments = [*buffers.values(), maps, args, matrix_struct(qparams)]
    items = (defines["CONSUMERS"] + (not traits.is_emulated)) * _WARPGROUP
    return [Launch(call.program("gemm_pipelined.cl", **defines), "gemm_pipelined", groups, arguments, items)]


def _ranked_tiles(problem: Problem[Gemm], traits: Traits) -> list[Tile]:
    call = GemmCall(problem)
    require(call.arithmetic == "hopper", "is for the hopper rule")
    is_fit = traits.is_emulated or (traits.arch.accumulate == "hopper" and traits.arch.local_memory)
    require(is_fit, "needs the rounding and the local memory of sm_90")
    require(call.depth and call.batches, "there is nothing to multiply")
    require(not call.code_bits or call.group_size % 32 == 0, "groups of weights are not a multiple of 32 long")
    if traits.is_emulated:  # few programs, which between them reach all the code
        width, maps = (128, False) if call.code_bits else (64, not _is_transposed(call))
        other_maps = not maps and not call.code_bits
        return [Tile(32, width, maps), Tile(128, 128, other_maps, 1 + other_maps, pingpong=True)]
    # A packed copy may be eight times as large as its operand.
    can_map = 8 * max(each.nbytes for each in problem.inputs) < _MAPPED_BYTES
    tiles = [
        tile
        for tile in (CODE_TILES if call.code_bits else FLOAT_TILES)
        if (can_map or not tile.maps) and (tile.width % PANEL == 0 or not _is_transposed(call))
    ]
    return sorted(tiles, key=lambda tile: cycles(call, tile, traits.compute_units))


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    return launches_with(_ranked_tiles(problem, traits)[0], problem, traits)


def _other_tiles(problem: Problem[Gemm], traits: Traits) -> dict[str, Launcher]:
    return {tile.name: partial(launches_with, tile) for tile in _ranked_tiles(problem, traits)[1 : 1 + _OTHER_TILES]}


def _dequantizes_for_few_rows(problem: Problem[Gemm], traits: Traits) -> str | None:
    is_slow = GemmCall(problem).code_bits and not has_many_rows(problem, traits)
    return "has too few rows to dequantize through local memory" if is_slow else None


PIPELINED = Variant("pipelined", _launches, _dequantizes_for_few_rows, Feature.WGMMA, lacks_room, tiles=_other_tiles)
