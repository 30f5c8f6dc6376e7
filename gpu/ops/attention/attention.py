"""The variants of attention."""

from gpu.ops.attention import attention_tensor
from gpu.ops.attention.attention_call import AttentionCall, Tiling, has_runs
from gpu.runtime.launch import GROUP, Launch, Traits, Variant, require
from opspec.op import Problem
from opspec.ops.attention import Attention

_TILE_ROWS = 64


def _spans(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    require(problem.op.accumulate == "fma", "its sums are not chains of fma")
    for x in (call.layouts["k"], call.layouts["v"]):
        run = 16 // x.itemsize
        require(x.shape[-1] % run == 0 and has_runs(x, run), "the rows of k and v are not whole aligned vectors")
    # A span of wider values would not fit in registers.
    rows, width = 2 if call.rows <= 2 else 4, 64 if call.width <= 64 or call.layouts["v"].itemsize == 4 else 128
    return call.launches("attention_spans", _split_tiling(call, rows, width, traits), {}, traits)


def _split(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    rows, width = 4 if call.rows <= 4 else 8, 64 if call.width <= 64 else 128
    return call.launches(
        "attention_tiled", _split_tiling(call, rows, width, traits), {"ACROSS": 64, "CHUNK": 64}, traits
    )


def _split_tiling(call: AttentionCall, rows: int, width: int, traits: Traits) -> Tiling:
    return Tiling(rows, width, GROUP, call.splits_for(rows, width, (8 if traits.is_gpu else 2) * traits.compute_units))


def _general(problem: Problem[Attention], traits: Traits) -> list[Launch]:
    call = AttentionCall(problem)
    tiling = Tiling(_TILE_ROWS, 64 if call.width <= 64 else 128, GROUP)
    return call.launches("attention_tiled", tiling, {"ACROSS": 16, "CHUNK": 32}, traits)


def _fills_tiles(problem: Problem[Attention], traits: Traits) -> str | None:
    call = AttentionCall(problem)
    is_large = call.rows > _TILE_ROWS // 4 and call.tiles(_TILE_ROWS, 128) >= traits.compute_units
    return "has enough queries for large tiles" if is_large else None


VARIANTS = (
    attention_tensor.SINGLE,
    attention_tensor.DECODE,
    attention_tensor.RING,
    attention_tensor.PREFILL,
    Variant("spans", _spans, _fills_tiles),
    Variant("split", _split, _fills_tiles),
    Variant("general", _general),
)
