"""The tensor-core variant for compressed weights whose time is that of one chain of sums."""

from gpu.arch import Feature
from gpu.ops.gemm.gemm import GemmCall, matrix_struct
from gpu.ops.gemm.gemm_tensor import BLOCK, Fragments, ring_room
from gpu.runtime.launch import Launch, Traits, Variant, lacks_hopper_rule, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_HEIGHT = 8
_ITEMS = 96
_RESIDENT = {4: 4, 8: 4}  # the work-groups that share a compute unit, by the bits of a code


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    fragments = Fragments(call, traits)
    require(fragments.dequantizes, "it is for float activations and compressed weights")
    a, (weights, qparams) = call.aligned_activations(), fragments.operand()
    groups, args = call.tiled_args(a, weights, _HEIGHT, BLOCK)
    stages, slots = (1, 3) if traits.is_emulated else (4, 8 if groups <= 2 * traits.compute_units else 4)
    slot = stages * (fragments.block_bytes + fragments.stage_groups * fragments.qparams_bytes + _HEIGHT * 128) + 128
    program = call.program(
        "gemm_chain.cl",
        ZERO_POINTS=fragments.zero_points,
        STAGE_GROUPS=fragments.stage_groups,
        IS_GPU=not traits.is_emulated,
        CHUNK_STAGES=stages,
        SLOTS=min(slots, ring_room(traits) // slot),
    )
    buffers = call.buffers(a, weights) | {"scales": None, "zeros": None}  # the packed weights hold these
    arguments = [*buffers.values(), args, matrix_struct(qparams)]
    early = () if call.offsets else (list(buffers).index("weights"),)
    return [Launch(program, "gemm_chain", groups, arguments, _ITEMS, early)]


def _has_many_tiles(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    is_full = call.code_bits and call.tiles(_HEIGHT, BLOCK) > _RESIDENT[call.code_bits] * traits.compute_units
    return "has enough tiles to fill the device with whole chains" if is_full else None


CHAIN = Variant("tensor_chain", _launches, _has_many_tiles, Feature.MMA, lacks_hopper_rule)
