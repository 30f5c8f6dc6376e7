"""The tensor-core variant for compressed weights whose time is that of one chain of sums."""

from gpu.arch import Feature
from gpu.ops.gemm.gemm import GemmCall, matrix_struct
from gpu.ops.gemm.gemm_tensor import BLOCK, Fragments
from gpu.runtime.launch import Launch, Traits, Variant, lacks_hopper_rule, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_HEIGHT = 8
_RESIDENT = {4: 3, 8: 2}  # the work-groups that share a compute unit, by the bits of a code


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    fragments = Fragments(call, traits)
    require(fragments.dequantizes, "it is for float activations and compressed weights")
    require(call.depth % 16 == 0, "K is not a multiple of 16")
    a, (weights, qparams) = call.aligned_activations(), fragments.operand()
    groups, args = call.tiled_args(a, weights, _HEIGHT, BLOCK)
    # A work-group that has a compute unit to itself hides more of its chain behind more warps.
    warps, turn_stages = (2, 1) if traits.is_emulated else (8 if groups <= traits.compute_units else 4, 2)
    program = call.program(
        "gemm_relay.cl",
        ZERO_POINTS=fragments.zero_points,
        STAGE_GROUPS=fragments.stage_groups,
        IS_GPU=not traits.is_emulated,
        WARPS=warps,
        TURN_STAGES=turn_stages,
    )
    buffers = call.buffers(a, weights) | {"scales": None, "zeros": None}  # the packed weights hold these
    arguments = [*buffers.values(), args, matrix_struct(qparams)]
    early = () if call.offsets else (list(buffers).index("weights"),)
    return [Launch(program, "gemm_relay", groups, arguments, 32 * warps, early)]


def _has_many_tiles(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    is_full = call.code_bits and call.tiles(_HEIGHT, BLOCK) > _RESIDENT[call.code_bits] * traits.compute_units
    return "has enough tiles to fill the device with whole chains" if is_full else None


RELAY = Variant("tensor_relay", _launches, _has_many_tiles, Feature.MMA, lacks_hopper_rule)
