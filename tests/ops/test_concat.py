import numpy as np
import pytest

import refimpl
from layouts import ArgumentError, ArgumentTypeError
from opspec import Affine
from tests.helpers import dirty, fuzz, raw_bytes

FSV16 = "b_fs_yx_fsv16"


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


@pytest.mark.parametrize("space", [(3, 5), (1, 1), (17, 2)])
def test_partial_blocks(ops, space):
    a, b = values(2, 24, *space), values(2, 24, *space, seed=1)
    result = ops.concat([dirty(a, FSV16), dirty(b, FSV16)], 1)
    assert raw_bytes(result) == raw_bytes(refimpl.reorder(np.concatenate([a, b], 1), FSV16))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_mixed_formats_on_any_axis(ops, axis):
    parts = [values(2, 16, 3, 4, seed=seed) for seed in range(3)]
    result = ops.concat([dirty(parts[0], FSV16), parts[1], dirty(parts[2], "byxf", [0, 0, 1, 1])], axis)
    assert result.format == FSV16
    np.testing.assert_array_equal(result, np.concatenate(parts, axis))


def test_producers_write_in_place_with_a_batch(ops):
    first, second = (np.repeat(np.array(pair, np.float16), 16).reshape(2, 16, 1, 1) for pair in ((1, 2), (3, 4)))
    joint = ops.zeros((2, 32, 1, 1), "f16", FSV16)
    ops.reorder(first, out=joint.view(1, 0, 16))
    ops.reorder(second, out=joint.view(1, 16, 32))
    assert joint.raw().tolist() == np.repeat([1, 3, 2, 4], 16).tolist()
    assert raw_bytes(ops.concat([first, second], 1, format=FSV16)) == raw_bytes(joint)


def test_writes_into_a_part_of_a_padded_tensor(ops):
    a, b, expected = values(2, 8, 2, 3), values(2, 16, 2, 3, seed=1), np.ones((2, 50, 2, 3), np.float16)
    joint = ops.resident(dirty(expected, FSV16, [0, 0, 1, 1]))
    ops.concat([a, b], 1, out=joint.view(1, 16, 40))
    expected[:, 16:40] = np.concatenate([a, b], 1)
    assert raw_bytes(joint) == raw_bytes(dirty(expected, FSV16, [0, 0, 1, 1]))


def test_post_ops_follow_the_features_of_the_output(ops):
    parts = [np.ones((2, features), np.float32) for features in (2, 0, 3)]
    assert ops.concat(parts, 1, post=[Affine(np.arange(5))]).tolist() == [[0, 1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("tensors", "axis", "message"),
    [
        ([], 0, "tensors is empty"),
        (values(2, 3), 0, "tensors must be a list"),
        ([values(2, 3), values(3, 3)], 1, r"tensors\[1\] has shape \[3, 3\]"),
        ([values(2, 3), values(2)], 1, r"tensors\[1\] has shape \[2\]"),
        ([values(2), np.zeros(2, np.int8)], 0, r"tensors\[1\] is i8"),
        ([values(2)], 1, "axis 1 is out of range"),
    ],
)
def test_bad_arguments_are_refused(ops, tensors, axis, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"^concat: {message}"):
        ops.concat(tensors, axis)


@pytest.mark.slow
def test_fuzz():
    assert fuzz("concat", 0, 20) >= {"parts", "general"}
