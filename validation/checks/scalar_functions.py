"""Each function of `opspec.scalar_functions` in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from layouts.dtypes import Array


class ScalarOracle(NamedTuple):
    function: Callable[..., Array]
    is_monotonic: bool = True  # in its first argument; otherwise the ends of an interval do not bound it
    floor: float = 0.0  # an absolute error that is allowed besides


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """x * gate(x), with its limit at minus infinity."""
    return lambda x: np.asarray(np.maximum(x, -1e300) * gate(x))


SCALAR_ORACLES = {
    "divide": ScalarOracle(np.divide),
    "erf": ScalarOracle(special.erf),
    "exp": ScalarOracle(np.exp),
    "sigmoid": ScalarOracle(special.expit, floor=2.0**-127),  # exp overflows where the true result is below that
    "sqrt": ScalarOracle(np.sqrt),
    "cos": ScalarOracle(np.cos, False),
    "elu": ScalarOracle(lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), False),
    "gelu": ScalarOracle(_gated(special.ndtr), False, 2.0**-25),
    "gelu_tanh": ScalarOracle(
        _gated(lambda x: special.expit((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))), False, 2.0**-24
    ),
    "hard_swish": ScalarOracle(_gated(lambda x: np.clip(x + 3, 0, 6) / 6), False),
    "log": ScalarOracle(np.log),
    "mish": ScalarOracle(_gated(lambda x: np.tanh(np.logaddexp(0, x))), False, 2.0**-142),  # exp(x) is subnormal first
    "pow": ScalarOracle(np.power, False),
    "sin": ScalarOracle(np.sin, False),
    "softplus": ScalarOracle(lambda x: np.logaddexp(0, x)),
    "tanh": ScalarOracle(np.tanh),
}
