"""Reorder's variants. The kernels are those of `transform`."""

from collections.abc import Callable

from gpu.arch import Feature
from gpu.include.addressing import UNUSED_AXIS
from gpu.ops.movement import transform_blocks
from gpu.ops.movement.transform import Terms, Transform
from gpu.runtime.launch import Input, Launch, Traits, Variant, also_for_nvidia
from opspec.op import Problem
from opspec.ops.reorder import Reorder, conversion, mean_axes

_PAST_THE_CACHE = 100 << 20  # bytes; twice an H100's L2


def _transform(problem: Problem[Reorder]) -> Transform:
    x, terms = problem.inputs[0], None
    if len(problem.inputs) > 1:
        mean = problem.inputs[1]
        own = mean_axes(x, mean)
        base = sum(axis.offset(0) for index, axis in enumerate(mean.axes) if index not in own.values())
        terms = Terms(Input(1), 1, [mean.axes[own[a]] if a in own else UNUSED_AXIS for a in range(x.rank)], base)
    return Transform(problem, x, problem.output, conversion(problem), terms)


def _by(kernel: Callable[[Transform, Traits], Launch]) -> Callable[[Problem[Reorder], Traits], list[Launch]]:
    return lambda problem, traits: [kernel(_transform(problem), traits)]


def _may_stay_in_cache(problem: Problem[Reorder], traits: Traits) -> str | None:
    return "its result may stay in the cache" if problem.output.nbytes < _PAST_THE_CACHE else None


def _blocks_are_slow(problem: Problem[Reorder], traits: Traits) -> str | None:
    return transform_blocks.is_slow(problem, problem.inputs[0].axes, not _may_stay_in_cache(problem, traits))


def _lacks_hints(traits: Traits) -> str | None:
    return "without an H100's cache hints it is to_packs" if traits.is_emulated else None


VARIANTS = (
    Variant(
        "table",
        lambda problem, traits: _transform(problem).table(traits),
        slow_when=lambda problem, _: _transform(problem).table_is_slow(),
    ),
    *also_for_nvidia(Variant("blocks", transform_blocks.launches, slow_when=_blocks_are_slow)),
    Variant("runs", _by(Transform.runs)),
    Variant("packs", _by(Transform.packs)),
    Variant("hinted_to_packs", _by(Transform.to_packs), _may_stay_in_cache, Feature.CACHE_HINTS, _lacks_hints),
    Variant("to_packs", _by(Transform.to_packs)),
    Variant("from_packs", _by(Transform.from_packs)),
    Variant("general", _by(Transform.general)),
)
