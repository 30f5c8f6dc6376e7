import numpy as np
import pytest

from layouts import ArgumentError, ArgumentTypeError
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert {"rows", "runs", "general"} <= set().union(*(fuzz("gather", family, 12) for family in range(3)))


@pytest.mark.parametrize("elements", [False, True])
def test_indices_out_of_range_are_clamped(ops, elements):
    indices = np.array([-1, -3, -4, 3, 2**62, -(2**63)])
    assert ops.gather(np.float32([10, 20, 30]), indices, elements=elements).tolist() == [30, 10, 10, 30, 30, 10]


def test_bad_arguments_are_refused(ops):
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ArgumentTypeError, match="indices is f32"):
        ops.gather(x, x)
    with pytest.raises(ArgumentError, match="no greater size"):
        ops.gather(x, np.zeros((1, 4), np.int32), elements=True)
    with pytest.raises(ArgumentError, match="empty along axis 0"):
        ops.gather(x[:0], np.zeros(1, np.int32))
    with pytest.raises(ArgumentError, match="axis 2 is out of range"):
        ops.gather(x, np.zeros(1, np.int32), axis=2)
