"""The definition of each function in `opspec.scalar_functions`, under its name. Constants are wrapped to stay f32."""

import numpy as np

from refimpl.arithmetic.scalars import exp as exp
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.scalars import sigmoid as sigmoid
from refimpl.runtime.jit import jit


@jit
def divide(a: f32, b: f32) -> f32:
    return a / b


@jit
def sqrt(x: f32) -> f32:
    return np.sqrt(x)
