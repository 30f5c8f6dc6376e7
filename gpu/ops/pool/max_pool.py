"""Max pooling's variants. The last two share one kernel, on packs of features or on single elements."""

from gpu.ops.pool.pool import pack_size, pool_launches
from gpu.ops.pool.pool_windows import WINDOWS
from gpu.runtime.launch import Launch, Traits, Variant
from opspec.op import Problem
from opspec.ops.max_pool import MaxPool

_PACK = 4  # wider packs leave too few items for the small tensors that detectors pool


def _packs(problem: Problem[MaxPool], traits: Traits) -> list[Launch]:
    return pool_launches(problem, traits, pack_size(problem, _PACK))


VARIANTS = (*WINDOWS, Variant("packs", _packs), Variant("general", pool_launches))
