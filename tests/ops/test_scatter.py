import numpy as np
import pytest
import torch

import refimpl
from layouts import ArgumentError, ArgumentTypeError
from tests.graph_helpers import normal
from tests.helpers import fuzz


@pytest.mark.slow
def test_fuzz():
    assert "general" in fuzz("scatter", 0, 8)


@pytest.mark.parametrize(("ours", "theirs"), [("sum", "sum"), ("product", "prod"), ("max", "amax"), ("min", "amin")])
def test_it_means_what_torch_does(ours, theirs):
    x, updates, indices = normal(4, 5), normal(3, 9, seed=1), np.random.default_rng(0).integers(0, 5, (3, 9))
    expected = torch.from_numpy(x).scatter_reduce(1, torch.from_numpy(indices), torch.from_numpy(updates), theirs)
    result = refimpl.scatter(x, indices, updates, axis=1, elements=True, reduction=ours)
    np.testing.assert_allclose(result, expected, 1e-6)


def test_repeated_indices_act_in_their_order(ops):
    x, indices = np.zeros(2, np.float32), np.tile([0, 1], 3000)
    updates = normal(6000) * np.float32(1e4)
    expected = np.add.accumulate(updates.reshape(-1, 2))[-1]
    assert np.array_equal(ops.scatter(x, indices, updates, reduction="sum"), expected)
    assert np.array_equal(ops.scatter(x, indices, updates), updates[-2:])


def test_bad_calls_are_explained():
    x, indices = normal(4, 3), np.int64([1, 2])
    with pytest.raises(ArgumentError, match=r"these indices need \[2, 3\]"):
        refimpl.scatter(x, indices, normal(2, 4))
    with pytest.raises(ArgumentTypeError, match="updates is f16"):
        refimpl.scatter(x, indices, normal(2, 3, dtype=np.float16))
    with pytest.raises(ArgumentError, match="empty along axis 0"):
        refimpl.scatter(x[:0], indices, normal(2, 3))
