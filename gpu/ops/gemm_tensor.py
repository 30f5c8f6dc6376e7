"""The tensor-core variants of matmul and grouped GEMM. Both use one packed form of the weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu.addressing import INDEX_LIMIT, divisor
from gpu.launch import Input, Launch, Output, Packed, Traits, groups_for, require
from gpu.ops.gemm import GemmCall, Operand, dense_matrix, matrix_struct, packed_key
from layouts.dtypes import FLOATS, ITEMSIZE
from opspec.op import Problem
from opspec.ops.matmul import Gemm
from opspec.ops.product import Matrix

CAPABILITIES = range(80, 130)

_BLOCK = 32  # columns
_STAGE_BYTES = 128  # of a row of activations
_DECODE_HEIGHTS = (8, 16, 32, 64)
_LOCAL_MEMORY_OF_SM_90 = 227 * 1024
TUNE: dict[str, Any] = {}


class Tile(NamedTuple):
    heights: tuple[int, ...]  # ascending
    warps: int
    stages: int  # at most


class Fragments:
    """The weights in the form of gemm_fragments.h."""

    def __init__(self, call: GemmCall, traits: Traits) -> None:
        self.call, is_float = call, call.a.dtype in FLOATS
        require(call.arithmetic != "fma", "tensor cores do not round as an fma chain does")
        require(not is_float or traits.sm in (0, 90), "only the tensor cores of sm_90 follow the hopper rule")
        require(call.depth and call.batches, "there is nothing to multiply")
        self.has_zeros, self.expands = call.zeros.buffer is not None, is_float and call.scales is not None
        is_plain = call.code_bits == 8 and call.groups == 1 and not self.has_zeros
        require(is_float or is_plain, "8-bit activations need 8-bit weights without zero points or groups")
        require(not self.expands or call.group_size % 16 == 0, "groups of weights are not a multiple of 16 long")
        depth = _STAGE_BYTES // ITEMSIZE[call.a.dtype]
        self.stages, self.block_bytes = groups_for(call.depth, depth), _BLOCK * depth * call.weight_bits // 8
        self.codings = depth // math.gcd(depth, call.group_size) if self.expands else 0
        self.coding_bytes = _BLOCK * (4 if self.has_zeros else 2) if self.expands else 0

    def operand(self) -> tuple[Operand, Matrix]:
        """The packed weights, and where their codings lie in the same buffer."""
        call = self.call
        matrices = call.matrices(Operand.of(call.a), Operand.of(call.weights))
        batch, blocks = call.own_batch(call.weights), groups_for(call.columns, _BLOCK)
        count = math.prod(batch) * blocks
        require(all(each.is_strided for each in matrices[1:]), "a tensor is blocked")
        require(count * max(self.stages, call.groups) < INDEX_LIMIT, "an index needs more than 31 bits")
        fragments = dense_matrix("u8", (*batch, blocks, self.stages * self.block_bytes))
        start = count * self.stages * self.block_bytes
        codings = dense_matrix("u8", (*batch, blocks, call.groups * self.coding_bytes))._replace(base=start)

        program = call.weights_program("gemm_fragments.cl", ZERO_POINTS=self.has_zeros)
        job = call.job(matrices, batch, 1, blocks)
        launches = [
            Launch(program, "gemm_fragments", count * self.stages, [Input(1), Output(0), job, divisor(self.stages)])
        ]
        if self.expands:
            entries = count * call.groups * _BLOCK
            buffers = [Operand.of(call.scales).buffer, call.zeros.buffer, Output(0)]
            numbers = [job, divisor(call.groups), np.int64(start), np.int64(entries)]
            launches.append(Launch(program, "gemm_codings", groups_for(entries), buffers + numbers))
        form = ITEMSIZE[call.a.dtype], call.code_type, self.expands, call.op.weight_zero_point, call.columns, call.depth
        key = packed_key("gemm_fragments", call.weights[1:], batch, form)
        return Operand(Packed(1, key, start + count * call.groups * self.coding_bytes, launches), fragments), codings

    def launches(self, tile: Tile, traits: Traits, **defines: Any) -> list[Launch]:
        tile = TUNE.get("tile", tile)
        defines |= TUNE.get("defines", {})
        call, height = self.call, tile.heights[-1]
        slot = height * _STAGE_BYTES + tile.warps * (self.block_bytes + self.codings * self.coding_bytes)
        stages = min(tile.stages, (_room(traits) - 1024) // slot)
        require(stages >= 3, "needs more local memory")
        a, (weights, codings) = call.aligned_activations(), self.operand()
        groups, job = call.tiled_job(a, weights, height, tile.warps * _BLOCK)
        program = call.program(
            "gemm_tensor.cl",
            WEIGHT_OPERAND=(call.a if self.expands else call.weights).dtype.upper(),
            ZERO_POINTS=self.has_zeros,
            A_ZERO_POINT=call.a.dtype not in FLOATS and (call.op.zero_point != 0 or not traits.sm),
            KEEPS_LOOPS=not traits.sm,
            CODINGS=self.codings,
            HEIGHT=height,
            LOWER_HEIGHTS=" ".join(f"MULTIPLY_UP_TO({lower})" for lower in tile.heights[:-1]),
            WARPS=tile.warps,
            STAGES=stages,
            **defines,
        )
        a_buffer, packed, offsets, scales, _, *rest = call.arguments(a, weights, job)
        arguments = [a_buffer, packed, offsets, None if self.expands else scales, *rest, matrix_struct(codings)]
        return [Launch(program, "gemm_tensor", groups, arguments, tile.warps * 32)]


def decode(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    # An expert with more rows than the tile has reads its weights twice, so leave room for the uneven ones.
    wanted = call.rows_each * (1 if call.offsets is None else 2)
    height = next((each for each in _DECODE_HEIGHTS if each >= wanted), _DECODE_HEIGHTS[-1]) if traits.sm else 8
    return Fragments(call, traits).launches(Tile((height,), 4, 5), traits)


def prefill(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    tile = Tile((96, 128, 144), 8, 6) if _room(traits) >= _LOCAL_MEMORY_OF_SM_90 else Tile((32,), 4, 4)
    return Fragments(GemmCall(problem), traits).launches(tile, traits)


def has_many_rows(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    tiles = call.batches * groups_for(math.ceil(call.rows_each), 128) * groups_for(call.columns, 256)
    return "has enough rows for large tiles" if call.rows_each > 48 and 2 * tiles >= traits.compute_units else None


def _room(traits: Traits) -> int:
    """The local memory for the ring. The H100 has far more than it reports, and the portable bodies take some."""
    return _LOCAL_MEMORY_OF_SM_90 if traits.sm == 90 else traits.local_memory - (0 if traits.sm else 3072)
