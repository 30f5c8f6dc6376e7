"""Argmax runs on the kernels of TopK and of elementwise expressions."""

from gpu.runtime.choice import choose
from gpu.runtime.launch import Launch, Traits, Variant
from gpu.runtime.stages import joined
from opspec.op import Problem
from opspec.ops.argmax import Argmax, as_stages


def _general(problem: Problem[Argmax], traits: Traits) -> list[Launch]:
    stages = as_stages(problem)
    return joined(stages, [choose(stage.problem, traits).launches for stage in stages])


VARIANTS = (Variant("general", _general),)
