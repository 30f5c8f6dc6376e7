import numpy as np
import pytest

from layouts import ArgumentError
from tests.helpers import fuzz


@pytest.mark.slow
@pytest.mark.parametrize("op", ["transpose", "expand", "tile"])
def test_fuzz(op):
    assert "general" in fuzz(op, 0, 20)


@pytest.mark.parametrize(
    ("op", "argument", "message"),
    [
        ("transpose", (0,), "list each once"),
        ("transpose", (0, -2), "names an axis twice"),
        ("expand", (4,), "do not broadcast"),
        ("expand", (-1, 3), "shape must be at least 0"),
        ("expand", (1,) * 7, "rank 7"),
        ("tile", (2**40, 2**40), "too large to allocate"),
    ],
)
def test_bad_arguments_are_refused(ops, op, argument, message):
    with pytest.raises(ArgumentError, match=message):
        getattr(ops, op)(np.ones((2, 3), np.float32), argument)
