import numpy as np
import pytest
import torch

from layouts import ArgumentError, ArgumentTypeError
from tests.graph_helpers import normal
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert {"packs", "general"} <= set().union(*(fuzz("avg_pool", family, 10) for family in range(4)))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_it_means_what_torch_does(ops, ceil_mode, count_include_pad):
    x, options = normal(2, 3, 6, 8, 7), {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    expected = torch.nn.functional.avg_pool3d(torch.from_numpy(x), (3, 3, 2), 2, 1, **options)
    np.testing.assert_allclose(ops.avg_pool(x, (3, 3, 2), strides=2, pads=1, **options), expected, atol=1e-6)


def test_lines_are_summed_first(ops):
    assert ops.avg_pool(np.float32([[[[2**24, 0], [1, 1]]]]), 2).item() == (2**24 + 2) / 4
    assert ops.avg_pool(np.float32([[[[2**24, 1], [0, 1]]]]), 2).item() == 2**24 / 4


def test_a_window_in_the_pads_alone(ops):
    x = np.float32([[[6]]])
    assert np.array_equal(ops.avg_pool(x, 2, pads=[(2, 0)]), [[[np.nan, 6]]], equal_nan=True)
    assert ops.avg_pool(x, 2, pads=[(2, 0)], count_include_pad=True).tolist() == [[[0, 3]]]


def test_bytes_are_summed_exactly_or_refused(ops):
    x = np.full((1, 1, 65794), 255, np.uint8)
    assert ops.avg_pool(x, 65793).tolist() == [[[255.0, 255.0]]]
    with pytest.raises(ArgumentError, match="the limit is 65793"):
        ops.avg_pool(x, 65794)
    with pytest.raises(ArgumentTypeError, match="x is i32"):
        ops.avg_pool(x.astype(np.int32), 2)
