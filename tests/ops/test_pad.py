import numpy as np
import pytest
import torch

import refimpl
from layouts import ArgumentError, ArgumentTypeError
from tests.graph_helpers import normal
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert {"runs", "general"} <= set().union(*(fuzz("pad", family, 8) for family in range(2)))


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_border_may_be_wider_than_the_tensor(mode, size):
    x = normal(size, 3)
    assert np.array_equal(refimpl.pad(x, [(7, 12), (0, 4)], mode=mode), np.pad(x, [(7, 12), (0, 4)], mode))


def test_negative_pads_cut_as_in_torch():
    x = normal(3, 4)
    expected = torch.nn.functional.pad(torch.from_numpy(x), (-1, 2, 2, -2), value=-np.inf)
    assert np.array_equal(refimpl.pad(x, [(2, -2), (-1, 2)], value=-np.inf), expected)


def test_an_empty_tensor_gets_a_border_of_exact_integers():
    assert refimpl.pad(np.zeros(0, np.int64), 1, value=2**62 + 1).tolist() == [2**62 + 1] * 2


def test_bad_calls_are_explained():
    x = np.zeros(3, np.uint8)
    for pads, options, message in (
        ([(-2, -2)], {}, "leave nothing"),
        ([(-3, 1)], {"mode": "edge"}, "leave nothing"),
        ([1, 1], {}, "1 .lower, upper. pairs"),
        (1, {"value": 256}, "u8 cannot hold"),
        (1, {"value": np.nan}, "u8 cannot hold"),
        (1, {"mode": "mirror"}, "mode must be one of"),
    ):
        with pytest.raises(ArgumentError, match=message):
            refimpl.pad(x, pads, **options)
    with pytest.raises(ArgumentTypeError, match="value must be a number"):
        refimpl.pad(x, 1, value="0")
