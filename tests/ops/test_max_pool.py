import numpy as np
import pytest

from layouts import ArgumentError
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert {"packs", "general"} <= set().union(*(fuzz("max_pool", family, 15) for family in range(3)))


def test_padding_takes_no_part(ops):
    x = np.float32([[[-5, -1, -3]]])
    assert ops.max_pool(x, 2, pads=[(2, 1)]).tolist() == [[[-np.inf, -5, -1, -1, -3]]]


def test_ceil_mode_drops_a_window_that_starts_past_the_input(ops):
    x = np.float32([[[1, 2, 3, 4, 5]]])
    assert ops.max_pool(x, 2, strides=2, ceil_mode=True).tolist() == [[[2, 4, 5]]]
    assert ops.max_pool(x, 1, strides=3, ceil_mode=True).tolist() == [[[1, 4]]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"kernel": 4}, "does not fit"),
        ({"kernel": 0}, "kernel must be at least 1"),
        ({"kernel": (1, 1, 1)}, "kernel has 3 values"),
        ({"kernel": 1, "pads": [1]}, "pads must be one integer or 2"),
        ({"kernel": 1, "strides": 2**70}, "must be below"),
    ],
)
def test_bad_arguments_are_refused(ops, keywords, message):
    with pytest.raises(ArgumentError, match=message):
        ops.max_pool(np.ones((1, 1, 3, 3), np.float32), **keywords)
