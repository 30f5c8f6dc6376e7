import numpy as np
import pytest

from layouts import ArgumentError
from tests.helpers import fuzz, raw_bytes


@pytest.mark.slow
@pytest.mark.parametrize("family", [0, 1, 3])
def test_fuzz(family):
    assert {"strided", "general"} <= fuzz("reduce", family, 15)


@pytest.mark.parametrize("length", [1, 7, 129, 2049, 70_001])
def test_a_sum_is_the_tree_of_neighbours_along_either_axis(ops, length):
    x = np.random.default_rng(length).standard_normal((17, length), np.float32)
    level = np.pad(x, [(0, 0), (0, (1 << length.bit_length()) - length)])
    while level.shape[1] > 1:
        level = level[:, ::2] + level[:, 1::2]
    assert raw_bytes(ops.reduce(x, "sum", 1)) == raw_bytes(ops.reduce(x.T, "sum", 0)) == level.tobytes()


def test_zeros_and_nans(ops):
    x = np.float32([[-0.0, 0.0], [-0.0, -0.0], [np.nan, np.inf]])
    assert ops.reduce(x, "max", 1).view(np.uint32).tolist() == [0, 1 << 31, 0x7FFFFFFF]
    assert ops.reduce(x, "sum", 1).view(np.uint32).tolist() == [0, 0, 0x7FFFFFFF]


def test_empty_groups(ops):
    x = np.ones((2, 0), np.float32)
    assert ops.reduce(x, "sum", 1).tolist() == [0, 0]
    assert ops.reduce(x, "max", 1).tolist() == [-np.inf, -np.inf]
    assert np.isnan(ops.reduce(x, "mean"))


def test_bad_arguments_are_refused(ops):
    with pytest.raises(ArgumentError, match="one of sum, mean, max, min"):
        ops.reduce(np.ones(2, np.float32), "product")
    with pytest.raises(ArgumentError, match="names an axis twice"):
        ops.reduce(np.ones(2, np.float32), "sum", (0, -1))
