import numpy as np
import pytest

from layouts import ArgumentError, ArgumentTypeError
from tests.helpers import dirty, fuzz, raw_bytes

FSV16 = "b_fs_yx_fsv16"
X = np.arange(2 * 20 * 4 * 9, dtype=np.uint16).view(np.float16).reshape(2, 20, 4, 9)


@pytest.mark.parametrize(
    ("bounds", "masks", "index"),
    [
        (([0, 16], [2, 99]), {}, np.s_[:, 16:]),
        (([0, 0, 3, -1], [2, 0, 0, 0], [1, 3, -2, -1]), {"end_mask": [0, 1, 0, 1]}, np.s_[:, ::3, 3:0:-2, ::-1]),
        (([5, 0], [1, 0], [1, -1]), {"begin_mask": [1, 1], "end_mask": [0, 1]}, np.s_[:1, ::-1]),
        (([0, 2], [0, 7]), {"ellipsis_mask": [1]}, np.s_[..., 2:7]),
        (([-1, 0, 17], [0, 0, 0]), {"shrink_axis_mask": [1, 0, 1], "new_axis_mask": [0, 1]}, np.s_[-1, None, 17]),
        (([1, 19, 2, -4], [0] * 4), {"shrink_axis_mask": [1] * 4}, np.s_[1, 19, 2, -4]),
        (([0, 9], [2, 3]), {}, np.s_[:, 9:3]),
        (([2**63 - 1], [-(2**63)], [-(2**63)]), {}, np.s_[1:]),
    ],
)
def test_masks_spell_numpy_indexing(ops, bounds, masks, index):
    result = np.asarray(ops.strided_slice(dirty(X, FSV16, [0, 0, 1, 1]), *bounds, **masks))
    assert (result.shape, result.tobytes()) == (X[index].shape, X[index].tobytes())


def test_a_begin_far_below_zero_clamps_to_the_first_element(ops):
    assert ops.strided_slice(X[0, 0, 0], [-99], [-99], [-1]).tobytes() == X[0, 0, 0, :1].tobytes()


def test_writes_into_a_part_of_a_padded_tensor(ops):
    expected = np.ones((2, 40, 2, 5), np.float16)
    joint = ops.resident(dirty(expected, FSV16, [0, 0, 1, 1]))
    ops.strided_slice(dirty(X, FSV16), [0] * 4, X.shape, [1, 1, 2, 2], out=joint.view(1, 16, 36))
    expected[:, 16:36] = X[:, :, ::2, ::2]
    assert raw_bytes(joint) == raw_bytes(dirty(expected, FSV16, [0, 0, 1, 1]))


@pytest.mark.parametrize(
    ("bounds", "masks", "message"),
    [
        (([0], [1], [0]), {}, "holds a zero"),
        (([0, 0], [1]), {}, "have 2, 1 and 2 entries"),
        (([0.5], [1]), {}, "begin must be an integer"),
        (([0] * 5, [1] * 5), {}, "indexes 5 axes but x has 4"),
        (([2], [3]), {"shrink_axis_mask": [1]}, "outside axis 0 of length 2"),
        (([0], [1]), {"shrink_axis_mask": [1], "new_axis_mask": [1]}, "contradict each other at position 0"),
        (([1], [2]), {"shrink_axis_mask": [1], "begin_mask": [1]}, "contradict each other at position 0"),
        (([0, 0], [1, 1]), {"ellipsis_mask": [1, 1]}, "more than one position"),
        (([0], [1]), {"end_mask": 5}, "end_mask must be a list"),
        (([0], [1]), {"end_mask": [0, 1]}, "marks a position past"),
        (([0] * 3, [1] * 3), {"new_axis_mask": [1] * 3}, "rank 7 is more than the limit"),
    ],
)
def test_bad_arguments_are_refused(ops, bounds, masks, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=f"^strided_slice: .*{message}"):
        ops.strided_slice(X, *bounds, **masks)


@pytest.mark.slow
def test_fuzz():
    assert fuzz("strided_slice", 0, 25) >= {"packs", "view", "lanes", "general"}
