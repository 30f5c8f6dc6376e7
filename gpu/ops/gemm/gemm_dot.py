"""Products of 8-bit operands on the dot product of bytes, for GPUs whose tensor cores we cannot use."""

from gpu.ops.gemm.gemm import GemmCall
from gpu.runtime.launch import Launch, Traits, Variant, lacks_dot_product, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_SIDE = 128


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    require(call.arithmetic in ("integer", "scaled") and call.code_bits == 8, "an operand is not 8-bit")
    require(call.groups == 1, "a row of weights has several scales")
    a, weights = call.aligned_activations(), call.aligned_weights()
    groups, args = call.tiled_args(a, weights, _SIDE, _SIDE)
    program = call.program("gemm_dot.cl", DP4A=traits.dot_product, IS_GPU=traits.is_gpu, RESIDENT=2)
    return [Launch(program, "gemm_dot", groups, [*call.buffers(a, weights).values(), args])]


DOT_PRODUCT = Variant("dot_product", _launches, slow_when=lacks_dot_product)
