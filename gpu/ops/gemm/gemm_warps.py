"""Products of 16-bit floats by mma.sync, for GPUs that follow the hopper rule but have no wgmma."""

from gpu.arch import Feature
from gpu.ops.gemm.gemm import LONGEST_ROW, GemmCall
from gpu.runtime.launch import Launch, Traits, Variant, lacks_hopper_rule, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_SIDE = 64  # of a warp's square


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    require(call.arithmetic == "hopper" and not call.code_bits, "it is not a hopper sum over float weights")
    a, weights = call.aligned_activations(), call.aligned_weights()
    is_near = max(call.depth, a.matrix.rows.stride, weights.matrix.rows.stride) < LONGEST_ROW
    require(is_near, "its rows are too long, or lie too far apart")
    height, width, stages = (64, 128, 2) if traits.is_emulated else (128, 256, 4)
    groups, args = call.tiled_args(a, weights, height, width)
    program = call.program("gemm_warps.cl", IS_GPU=not traits.is_emulated, HEIGHT=height, WIDTH=width, STAGES=stages)
    items = height // _SIDE * (width // _SIDE) * 32
    return [Launch(program, "gemm_warps", groups, [*call.buffers(a, weights).values(), args], items)]


def _has_wgmma(_: Problem[Gemm], traits: Traits) -> str | None:
    return "wgmma is faster" if Feature.WGMMA in traits.arch.features else None


WARP_TILES = Variant("warp_tiles", _launches, _has_wgmma, Feature.MMA, lacks_hopper_rule)
