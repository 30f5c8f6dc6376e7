"""Pad's variants: the elementwise kernels on a subscript."""

from gpu.ops.elementwise import elementwise
from gpu.runtime.launch import Variant
from opspec.ops.pad import as_elementwise

VARIANTS = (
    Variant("runs", lambda problem, traits: elementwise.runs(as_elementwise(problem), traits)),
    Variant("general", lambda problem, traits: elementwise.general(as_elementwise(problem), traits)),
)
