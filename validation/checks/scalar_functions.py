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


SCALAR_ORACLES = {
    "divide": ScalarOracle(np.divide),
    "erf": ScalarOracle(special.erf),
    "exp": ScalarOracle(np.exp),
    "sigmoid": ScalarOracle(special.expit, floor=2.0**-127),  # exp overflows where the true result is below that
    "sqrt": ScalarOracle(np.sqrt),
}
