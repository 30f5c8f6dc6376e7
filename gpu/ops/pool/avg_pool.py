"""Average pooling's variants. The last two share one kernel, on packs of features or on single elements."""

from gpu.ops.pool.pool import pack_size, pool_launches
from gpu.ops.pool.pool_windows import WINDOWS
from gpu.runtime.launch import Launch, Traits, Variant
from opspec.op import Problem
from opspec.ops.avg_pool import AvgPool


def _packs(problem: Problem[AvgPool], traits: Traits) -> list[Launch]:
    most = 4 if problem.inputs[0].dtype == "f32" or problem.output.dtype == "i64" else 8  # 16-byte loads of floats
    return pool_launches(problem, traits, pack_size(problem, most), WITH_PADS=problem.op.count_include_pad)


def _general(problem: Problem[AvgPool], traits: Traits) -> list[Launch]:
    return pool_launches(problem, traits, WITH_PADS=problem.op.count_include_pad)


VARIANTS = (*WINDOWS, Variant("packs", _packs), Variant("general", _general))
