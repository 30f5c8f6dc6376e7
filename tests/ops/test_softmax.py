import numpy as np
import pytest

from layouts import ArgumentError, ArgumentTypeError
from tests.helpers import fuzz, raw_bytes


@pytest.mark.slow
def test_fuzz():
    assert {"short", "long", "general"} <= fuzz("softmax", 0, 20)


def test_large_and_infinite_logits(ops):
    x = np.float32([[1e30, 1e30, -np.inf], [0, np.nan, 0], [0, np.inf, 0], [-np.inf] * 3])
    result = ops.softmax(x)
    assert result[0].tolist() == [0.5, 0.5, 0]
    assert np.all(result[1:].view(np.uint32) == 0x7FFFFFFF)


def test_a_row_has_the_same_bits_alone_and_in_a_batch(ops):
    x = np.random.default_rng(0).standard_normal((40, 3000), np.float32)
    assert raw_bytes(ops.softmax(x)[33]) == raw_bytes(ops.softmax(x[33]))


def test_bad_arguments_are_refused(ops):
    with pytest.raises(ArgumentTypeError, match="x is i32"):
        ops.softmax(np.ones(2, np.int32))
    with pytest.raises(ArgumentError, match="axis 1 is out of range"):
        ops.softmax(np.ones(2, np.float32), 1)
