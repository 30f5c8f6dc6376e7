"""Concat's variants: one of `transform`'s kernels for each input."""

from collections.abc import Callable
from functools import partial

from gpu.ops.movement.transform import Transform
from gpu.runtime.launch import Input, Launch, Traits, Variant
from opspec.op import Problem
from opspec.ops.concat import Concat, parts
from opspec.ops.reorder import conversion


def _each(
    kernel: Callable[[Transform, Traits], list[Launch]], problem: Problem[Concat], traits: Traits
) -> list[Launch]:
    return [
        launch
        for number, part in parts(problem)
        for launch in kernel(
            Transform(part, part.inputs[0], part.output, conversion(part), source=Input(number)), traits
        )
    ]


VARIANTS = (
    Variant("parts", partial(_each, Transform.with_table_if_faster)),
    Variant("general", partial(_each, lambda transform, traits: [transform.general(traits)])),
)
