"""The tensor-core variant for compressed weights whose time is that of one chain of sums."""

from gpu.arch import Feature
from gpu.ops.gemm.gemm import GemmCall, matrix_struct
from gpu.ops.gemm.gemm_tensor import BLOCK, Fragments, ring_room
from gpu.runtime.launch import Launch, Traits, Variant, groups_for, lacks_hopper_rule, require
from opspec.op import Problem
from opspec.ops.matmul import Gemm

_HEIGHT = 8
_ITEMS = 96
_CHUNK_STAGES = 4
_SLOTS = (8, 4, 3)
_RESERVED_BYTES = 1024  # of local memory, for each work-group
_MOST_REREADING = 3  # work-groups on a compute unit, where several tiles read the same weights


def _slots(fragments: Fragments, traits: Traits, resident: int) -> int | None:
    """The deepest ring with which so many work-groups share a compute unit."""
    stage = fragments.block_bytes + fragments.stage_groups * fragments.qparams_bytes + _HEIGHT * 128
    slot, room = _CHUNK_STAGES * stage + _HEIGHT * 16, ring_room(traits)
    return next((each for each in _SLOTS if resident * (each * slot + _RESERVED_BYTES) <= room + _RESERVED_BYTES), None)


def _resident(call: GemmCall, traits: Traits) -> int:
    return groups_for(call.tiles(_HEIGHT, BLOCK), traits.compute_units)


def _launches(problem: Problem[Gemm], traits: Traits) -> list[Launch]:
    call = GemmCall(problem)
    fragments = Fragments(call, traits)
    require(fragments.dequantizes, "it is for float activations and compressed weights")
    a, (weights, qparams) = call.aligned_activations(), fragments.operand()
    groups, args = call.tiled_args(a, weights, _HEIGHT, BLOCK)
    slots = None if traits.is_emulated else _slots(fragments, traits, _resident(call, traits))
    program = call.program(
        "gemm_chain.cl",
        ZERO_POINTS=fragments.zero_points,
        STAGE_GROUPS=fragments.stage_groups,
        IS_GPU=not traits.is_emulated,
        CHUNK_STAGES=1 if traits.is_emulated else _CHUNK_STAGES,  # so that small problems go round the ring
        SLOTS=slots or _SLOTS[-1],
    )
    buffers = call.buffers(a, weights) | {"scales": None, "zeros": None}  # the packed weights hold these
    arguments = [*buffers.values(), args, matrix_struct(qparams)]
    early = () if call.offsets else (list(buffers).index("weights"),)
    return [Launch(program, "gemm_chain", groups, arguments, _ITEMS, early)]


def _has_many_tiles(problem: Problem[Gemm], traits: Traits) -> str | None:
    call = GemmCall(problem)
    resident = _resident(call, traits)
    if call.rows_each > _HEIGHT and resident > _MOST_REREADING:
        return "has enough rows for taller tiles"
    return None if _slots(Fragments(call, traits), traits, resident) else "has more tiles than the device holds at once"


CHAIN = Variant("tensor_chain", _launches, _has_many_tiles, Feature.MMA, lacks_hopper_rule)
