"""The variants of attention."""

from gpu.ops.attention import attention_tensor
from gpu.ops.attention.attention_call import AttentionCall, Tiling
from gpu.runtime.launch import GROUP, Launch, Traits, Variant
from opspec.op import Problem
from opspec.ops.attention import Attention

_TILE_ROWS = 64


def _split(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    rows, width = 4 if call.rows <= 4 else 8, 64 if call.width <= 64 else 128
    tiling = Tiling(
        rows, width, GROUP, call.splits_for(rows, width, (8 if traits.is_gpu else 2) * traits.compute_units)
    )
    return call.launches("attention_tiled", tiling, {"ACROSS": 64, "CHUNK": 64}, traits)


def _general(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    tiling = Tiling(_TILE_ROWS, 64 if call.width <= 64 else 128, GROUP)
    return call.launches("attention_tiled", tiling, {"ACROSS": 16, "CHUNK": 32}, traits)


def _fills_tiles(problem: Problem[Attention], traits: Traits) -> str | None:
    call = AttentionCall(problem)
    is_large = call.rows > _TILE_ROWS // 4 and call.tiles(_TILE_ROWS, 128) >= traits.compute_units
    return "has enough queries for large tiles" if is_large else None


VARIANTS = (
    attention_tensor.DECODE,
    attention_tensor.PREFILL,
    Variant("split", _split, _fills_tiles),
    Variant("general", _general),
)
