"""The functions on f32 that are both names in expressions and, through `Apply`, post-ops.

A row needs a body of its name in `refimpl/arithmetic/scalar_functions.py`, which is its definition, `float_NAME` in
`gpu/include/scalar_functions.h`, and an oracle in `validation/checks/scalar_functions.py`. The rest follows.
The longer bodies are in `transcendentals.py` and `transcendentals.h` beside those.
"""

from typing import NamedTuple


class ScalarFunction(NamedTuple):
    arity: int  # 1 or 2
    ulps: float  # the greatest error against float64, in units in the last place of f32


SCALAR_FUNCTIONS = {
    "divide": ScalarFunction(2, 0.5),
    "erf": ScalarFunction(1, 2),
    "exp": ScalarFunction(1, 2),
    "sigmoid": ScalarFunction(1, 4),
    "sqrt": ScalarFunction(1, 0.5),
    "cos": ScalarFunction(1, 4),
    "elu": ScalarFunction(2, 4),
    "gelu": ScalarFunction(1, 4),
    "gelu_tanh": ScalarFunction(1, 4),
    "hard_swish": ScalarFunction(1, 4),
    "log": ScalarFunction(1, 4),
    "mish": ScalarFunction(1, 4),
    "pow": ScalarFunction(2, 16),
    "sin": ScalarFunction(1, 4),
    "softplus": ScalarFunction(1, 4),
    "tanh": ScalarFunction(1, 4),
}
