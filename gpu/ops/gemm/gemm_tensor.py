"""The tensor-core variants of matmul and grouped GEMM. Both use one packed form of the weights."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu.arch import Feature
from gpu.include.addressing import INDEX_LIMIT, divisor
from gpu.ops.gemm.gemm import GemmCall, Operand, dense_matrix, matrix_struct, packed_key
from gpu.runtime.launch import Input, Launch, Output, Packed, Traits, Variant, groups_for, lacks_hopper_rule, require
from layouts.dtypes import FLOATS, ITEMSIZE
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import Matrix

BLOCK = 32  # columns
_STAGE_BYTES = 128  # of a row of activations
_DEEP_RING = 226 * 1024  # the bytes of local memory that the large tiles need
_SHORT_RING = 96 * 1024  # and what they need with mma.sync


class Tile(NamedTuple):
    heights: tuple[int, ...]  # ascending
    warps: int
    stages: int  # at most


class Fragments:
    """The weights in the form of gemm_fragments.h."""

    def __init__(self, call: GemmCall, traits: Traits) -> None:
        self.call, is_float = call, call.a.dtype in FLOATS
        require(call.arithmetic != "fma", "tensor cores do not round as an fma chain does")
        follows_the_rule = not lacks_hopper_rule(traits)
        require(not is_float or follows_the_rule, "its tensor cores do not follow the hopper rule")
        require(call.depth and call.batches, "there is nothing to multiply")
        has_zeros, self.dequantizes = call.zeros.buffer is not None, is_float and call.scales is not None
        step = 16 if is_float else 32
        is_whole = call.group_size % step == 0 or not (self.dequantizes or call.has_many_groups)
        require(is_whole, f"groups of weights are not a multiple of {step} long")
        self.zero_points = self.dequantizes and has_zeros
        self.row_sums = not is_float and (has_zeros or call.code_type == "i4")
        # An emulation gains nothing from a second program that leaves these out.
        self.column_sums = not is_float and (call.op.zero_point != 0 or traits.is_emulated)
        depth = _STAGE_BYTES // ITEMSIZE[call.a.dtype]
        self.stages, self.block_bytes = groups_for(call.depth, depth), BLOCK * depth * call.weight_bits // 8
        self.stage_groups = depth // math.gcd(depth, call.group_size) if self.dequantizes else 0
        self.qparams_bytes = BLOCK * (4 if self.zero_points else 2) if self.dequantizes else 0

    def operand(self) -> tuple[Operand, Matrix]:
        """The packed weights, and where their quantization parameters lie in the same buffer."""
        call = self.call
        matrices = call.matrices(Operand.of(call.a), Operand.of(call.weights))
        batch, blocks = call.own_batch(call.weights), groups_for(call.columns, BLOCK)
        count = math.prod(batch) * blocks
        require(all(each.is_strided for name, each in matrices.items() if name != "a"), "a tensor is blocked")
        require(count * max(self.stages, call.groups) < INDEX_LIMIT, "an index needs more than 31 bits")
        fragments = dense_matrix("u8", (*batch, blocks, self.stages * self.block_bytes))
        start = count * self.stages * self.block_bytes
        qparams = dense_matrix("u8", (*batch, blocks, call.groups * self.qparams_bytes))._replace(base=start)

        program = call.weights_program("gemm_fragments.cl", ZERO_POINTS=self.zero_points)
        args = call.args(matrices, batch, 1, blocks)
        packing = Launch(
            program, "gemm_fragments", count * self.stages, [Input(1), Output(0), args, divisor(self.stages)]
        )
        launches = [packing]
        is_all_of_it = (
            call.code_bits
            and 8 * call.stored_weight_bytes == math.prod(batch) * call.columns * call.depth * call.code_bits
        )
        unpacking = (
            [replace(packing, kernel="gemm_codes", arguments=[Input(0), *packing.arguments[1:]])]
            if is_all_of_it
            else []
        )
        if self.dequantizes:
            entries = count * call.groups * BLOCK
            buffers = [Operand.of(call.scales).buffer, call.zeros.buffer, Output(0)]
            numbers = [args, divisor(call.groups), np.int64(start), np.int64(entries)]
            launches.append(Launch(program, "gemm_qparams", groups_for(entries), buffers + numbers))
        form = (
            ITEMSIZE[call.a.dtype],
            call.code_type,
            self.dequantizes and call.op.weight_zero_point,
            call.columns,
            call.depth,
        )
        key = packed_key("gemm_fragments", call.weights[1:], batch, form)
        nbytes = start + count * call.groups * self.qparams_bytes
        return Operand(Packed(1, key, nbytes, launches, unpacking), fragments), qparams

    def launches(self, tile: Tile, traits: Traits) -> list[Launch]:
        call, height = self.call, tile.heights[-1]
        slot = height * _STAGE_BYTES + tile.warps * (self.block_bytes + self.stage_groups * self.qparams_bytes)
        a, (weights, qparams) = call.aligned_activations(), self.operand()
        groups, args = call.tiled_args(a, weights, height, tile.warps * BLOCK)
        program = call.program(
            "gemm_tensor.cl",
            WEIGHT_OPERAND=(call.a if self.dequantizes else call.weights).dtype.upper(),
            ZERO_POINTS=self.zero_points,
            ROW_SUMS=self.row_sums,
            COLUMN_SUMS=self.column_sums,
            MANY_GROUPS=call.has_many_groups,
            IS_GPU=not traits.is_emulated,  # an emulation gains nothing from unrolling
            STAGE_GROUPS=self.stage_groups,
            HEIGHT=height,
            LOWER_HEIGHTS=" ".join(f"MULTIPLY_UP_TO({lower})" for lower in tile.heights[:-1]),
            WARPS=tile.warps,
            STAGES=min(tile.stages, ring_room(traits) // slot),
            **({"WGMMA": 0} if tile.warps < 4 else {}),  # it needs four warps
        )
        buffers = call.buffers(a, weights)
        if self.dequantizes:  # the packed weights hold these, and each buffer adds to a launch's time
            buffers |= {"scales": None, "zeros": None}
        arguments = [*buffers.values(), args, matrix_struct(qparams)]
        return [Launch(program, "gemm_tensor", groups, arguments, 32 * tile.warps)]


def _decode(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    # An expert with more rows than the tile has reads its weights twice, so leave room for the uneven ones.
    wanted = 0 if traits.is_emulated else call.rows_each * (1 if call.offsets is None else 2)
    height = next((each for each in (8, 16, 32) if each >= wanted), 64)
    # With few tiles the time is that of one chain. Narrow tiles spread better, and mma.sync has the shorter wait.
    is_sparse = not traits.is_emulated and height == 8 and call.tiles(height, 4 * BLOCK) < 2 * traits.compute_units
    has_room = _is_roomy(traits) or _has_large_warp_tiles(traits)
    tile = Tile((height,), 4, 5) if has_room and not is_sparse else Tile((min(height, 16),), 2, 7)
    return Fragments(call, traits).launches(tile, traits)


def _prefill(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    fragments = Fragments(GemmCall(problem), traits)
    if _has_large_warp_tiles(traits):
        height = 64 if fragments.call.has_many_groups or fragments.row_sums else 128
        return fragments.launches(Tile((height,), 8, 5), traits)
    # The tallest tile whose sums fit in registers. With 144, two tiles hold an expert that has a little over 256 rows.
    heights = (64,) if fragments.call.has_many_groups else (96,) if fragments.row_sums else (96, 128, 144)
    return fragments.launches(Tile(heights, 8, 6) if _is_roomy(traits) else Tile((32,), 2, 4), traits)


def has_many_rows(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    is_large = call.rows_each > 48 and 2 * call.tiles(128, 256) >= traits.compute_units
    return "has enough rows for large tiles" if is_large else None


def ring_room(traits: Traits) -> int:
    """The local memory for the ring, which leaves some for its alignment and for the portable bodies."""
    return (traits.arch.local_memory or traits.local_memory) - (8192 if traits.is_emulated else 1024)


def _has_large_warp_tiles(traits: Traits) -> bool:
    return not traits.is_emulated and Feature.WGMMA not in traits.arch.features and ring_room(traits) >= _SHORT_RING


def _is_roomy(traits: Traits) -> bool:
    return ring_room(traits) >= _DEEP_RING


def lacks_room(traits: Traits) -> str | None:
    return "needs 48 KB of local memory" if traits.local_memory < 48 * 1024 else None


DECODE = Variant("tensor_decode", _decode, has_many_rows, Feature.MMA, lacks_room)
PREFILL = Variant("tensor_prefill", _prefill, None, Feature.MMA, lacks_room)
