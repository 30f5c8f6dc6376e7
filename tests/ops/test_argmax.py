import numpy as np
import pytest

import refimpl
from layouts import ArgumentError
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert "general" in fuzz("argmax", 1, 4)


@pytest.mark.parametrize("largest", [True, False])
def test_nan_wins_and_zeros_tie(largest):
    x = np.float32([[1, np.nan, -np.inf, np.nan], [0.0, -0.0, 0.0, -0.0]])
    assert refimpl.argmax(x, largest=largest).tolist() == [1, 0]
    assert refimpl.argmax(x, largest=largest, last=True).tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
def test_the_ends_of_an_integer_type_keep_their_order(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low + 1, high - 1, low, high], dtype)
    assert (refimpl.argmax(x, largest=False), refimpl.argmax(x)) == (2, 3)


def test_an_empty_row_is_refused():
    with pytest.raises(ArgumentError, match="empty along axis 1"):
        refimpl.argmax(np.zeros((2, 0), np.float32))
