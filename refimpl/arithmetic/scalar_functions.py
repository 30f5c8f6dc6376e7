"""The definition of each function in `opspec.scalar_functions`, under its name. Constants are wrapped to stay f32."""

import numpy as np

from refimpl.arithmetic.intrinsics import fma, polynomial
from refimpl.arithmetic.scalars import exp as exp
from refimpl.arithmetic.scalars import f32
from refimpl.arithmetic.scalars import sigmoid as sigmoid
from refimpl.arithmetic.transcendentals import cos as cos
from refimpl.arithmetic.transcendentals import elu as elu
from refimpl.arithmetic.transcendentals import gelu as gelu
from refimpl.arithmetic.transcendentals import gelu_tanh as gelu_tanh
from refimpl.arithmetic.transcendentals import hard_swish as hard_swish
from refimpl.arithmetic.transcendentals import log as log
from refimpl.arithmetic.transcendentals import mish as mish
from refimpl.arithmetic.transcendentals import pow as pow
from refimpl.arithmetic.transcendentals import sin as sin
from refimpl.arithmetic.transcendentals import softplus as softplus
from refimpl.arithmetic.transcendentals import tanh as tanh
from refimpl.runtime.jit import jit

# Minimax fits, highest degree first.
_ERF_NEAR = tuple(
    np.array(
        [7.806903e-05, -7.997853e-04, 5.187162e-03, -2.6853347e-02, 1.1283579e-01, -3.7612626e-01, 1.2837917e-01], f32
    )
)
_ERF_FAR = (
    *np.array(
        [-9.12499e-06, 2.1040201e-05, 6.188935e-05, -2.788983e-04, 2.8650303e-04, 5.7036674e-04, -2.8181712e-03], f32
    ),
    *np.array([6.1032493e-03, -8.61532e-03, 8.353235e-03, -5.4466524e-03, 2.1780804e-03, -4.0693162e-04], f32),
)


@jit
def divide(a: f32, b: f32) -> f32:
    return a / b


@jit
def erf(x: f32) -> f32:
    """From |x| = 3.92 on, both erf and the far polynomial round to 1. A NaN takes the near one."""
    near = fma(x, polynomial(_ERF_NEAR, x * x), x)
    far = f32(1) + polynomial(_ERF_FAR, min(abs(x), f32(3.92)) - f32(2.5))
    return np.copysign(far, x) if abs(x) >= f32(1) else near


@jit
def sqrt(x: f32) -> f32:
    return np.sqrt(x)
