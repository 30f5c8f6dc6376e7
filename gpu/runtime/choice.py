"""Chooses a variant for a problem."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpu.arch import PORTABLE, Feature
from gpu.runtime.launch import Declined, Launch, Packed, Program, Traits, Variant, require
from gpu.runtime.stages import joined
from layouts import ArgumentError
from opspec.integer_clamps import stages_of
from opspec.op import OP_TYPES, Problem

_SMALL_PACKED_BYTES = 1 << 28


class Choice(NamedTuple):
    variant: str
    launches: Sequence[Launch]
    declined: dict[str, str]
    tile: str = ""  # one of `Variant.tiles`, in place of the variant's own choice
    is_tuned: bool = False  # whether a measurement chose it


def variants_of(op_name: str) -> Sequence[Variant]:
    variants = importlib.import_module(f"gpu.ops.{OP_TYPES[op_name].implementation}").VARIANTS
    return [variant for variant in variants if variant.only_for in (None, op_name)]


def choose(
    problem: Problem[Any], traits: Traits, forced: str | None = None, unfit: Mapping[str, str] | None = None
) -> Choice:
    """The first variant that suits the problem, or the forced one. `unfit` has those to pass over, with the reasons."""
    variants = variants_of(problem.op.name)
    if forced is not None:
        variants = [variant for variant in variants if variant.name == forced]
        if not variants:
            names = ", ".join(variant.name for variant in variants_of(problem.op.name))
            raise ArgumentError(f"there is no variant {forced!r}; use one of {names}")
    if not any(layout.count for layout in problem.outputs):
        return Choice(variants[-1].name, (), {})
    declined: dict[str, str] = {}
    for variant in variants:
        try:
            if unfit and variant.name in unfit:
                raise Declined(unfit[variant.name])
            if forced is None:
                require(variant.needs in (None, *traits.arch.features), "needs NVIDIA instructions")
                reason = variant.slow_when and variant.slow_when(problem, traits)
                require(not reason, str(reason))
            return Choice(variant.name, launches_of(variant, problem, traits), declined)
        except Declined as reason:
            declined[variant.name] = str(reason)
    reasons = "; ".join(f"{name}: {reason}" for name, reason in declined.items())
    raise ArgumentError(f"{'the forced' if forced else 'every'} variant declines {problem} ({reasons})")


def traits_for(variant: Variant, traits: Traits) -> Traits:
    """A variant sees the architecture, in `traits.arch` and in the macro PTX, only if it needs one of its features."""
    return traits if variant.needs in traits.arch.features else traits._replace(arch=PORTABLE)


def why_unsupported(variant: Variant, traits: Traits) -> str | None:
    return variant.unsupported(traits_for(variant, traits)) if variant.unsupported else None


def tiles_of(variant: Variant, problem: Problem[Any], traits: Traits) -> dict[str, Variant]:
    """The variant with each of its other tiles, by name."""
    if variant.tiles is None or why_unsupported(variant, traits):
        return {}
    stages = stages_of(problem)
    offered = variant.tiles(stages[0].problem if stages else problem, traits_for(variant, traits))
    return {name: replace(variant, launches=launcher) for name, launcher in offered.items()}


def launches_of(variant: Variant, problem: Problem[Any], traits: Traits) -> Sequence[Launch]:
    if reason := why_unsupported(variant, traits):
        raise Declined(reason)
    if stages := stages_of(problem):
        later = [choose(stage.problem, traits).launches for stage in stages[1:]]
        return joined(stages, [launches_of(variant, stages[0].problem, traits), *later])
    arch = traits_for(variant, traits).arch
    launches = variant.launches(problem, traits_for(variant, traits))
    for launch in launches:
        packed = [argument for argument in launch.arguments if isinstance(argument, Packed)]
        for each in (launch, *(made for form in packed for made in form.launches)):
            require(each.group_size <= traits.max_group, f"needs work-groups of {each.group_size}")
            require(
                each.argument_bytes <= traits.argument_bytes, "its arguments take more bytes than the device allows"
            )
        for form in packed:
            room = max(_SMALL_PACKED_BYTES, 8 * problem.inputs[form.source].nbytes)
            require(form.nbytes <= room, "its packed copy of an operand would be large, and mostly padding")
    if not arch.ptx:
        return launches
    macros = {"PTX": arch.ptx} | ({} if Feature.WGMMA in arch.features else {"WGMMA": 0})
    return [
        replace(each, program=Program.of(each.program.file, dict(each.program.defines) | macros)) for each in launches
    ]
