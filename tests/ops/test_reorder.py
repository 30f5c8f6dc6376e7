import numpy as np
import pytest

import gpu
from layouts import Tensor
from layouts.dtypes import NUMPY, as_bits
from tests.helpers import dirty, fuzz


def test_output_padding_is_left_alone(ops):
    joint = ops.resident(Tensor.from_array(np.ones((1, 48, 2, 2, 2), np.int8), "b_fs_zyx_fsv16"))
    ops.reorder(Tensor.from_array(np.full((1, 32, 2, 2, 2), 2, np.int8), "b_fs_zyx_fsv32"), out=joint.view(1, 16, 48))
    assert (np.asarray(joint)[:, :16] == 1).all()
    assert (np.asarray(joint)[:, 16:] == 2).all()


def test_tail_lanes_of_a_recycled_buffer_are_zeroed(ops):
    x = dirty(np.arange(1, 35, dtype=np.float32).reshape(1, 17, 1, 2), "b_fs_yx_fsv16")
    ops.resident(Tensor.from_array(np.full(40, np.nan, np.float32)))  # goes straight back to the pool
    recycled = ops.resident(dirty(np.full((1, 17, 1, 2), np.nan, np.float32), "b_fs_yx_fsv4"))
    for result in (ops.reorder(x, "b_fs_yx_fsv4"), ops.reorder(x, out=recycled)):
        assert result.raw().size == 40
        assert result.raw()[32:].tolist() == [33, 0, 0, 0, 34, 0, 0, 0]


def test_a_copy_keeps_every_bit_and_a_conversion_gives_one_nan(ops):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(2, 32, 32, 32)
    assert np.array_equal(as_bits(np.asarray(ops.reorder(every, "b_fs_yx_fsv16"))), as_bits(every))
    wide = ops.reorder(every, dtype="f32")
    assert np.array_equal(wide, every.astype(np.float32), equal_nan=True)
    assert set(as_bits(wide)[np.isnan(every)]) == {0x7FFFFFFF}


@pytest.mark.parametrize(
    ("values", "source", "target", "saturate", "expected"),
    [
        ([1.9, -1.9, 300, -np.inf, np.nan], "f32", "i8", True, [1, -1, 127, -128, 0]),
        ([3e9, -3e9, 1e19, np.nan], "f32", "i32", True, [2**31 - 1, -(2**31), 2**31 - 1, 0]),
        ([2**53 + 1, -1, 257], "i64", "u8", True, [255, 0, 255]),
        ([2**53 + 1, -1, 257], "i64", "u8", False, [1, 255, 1]),
        ([2**24 + 1, -(2**31)], "i32", "i64", True, [2**24 + 1, -(2**31)]),
        ([65519, 65520, 2.0**-25, 2049], "f32", "f16", True, [65504, np.inf, 0, 2048]),
    ],
)
def test_conversions(ops, values, source, target, saturate, expected):
    assert ops.reorder(np.array(values, NUMPY[source]), dtype=target, saturate=saturate).tolist() == expected


def test_mean_per_feature_or_as_a_tensor(ops):
    x = np.arange(24, dtype=np.uint8).reshape(2, 3, 2, 2)
    assert np.array_equal(ops.reorder(x, mean=[1, 2, 3.5], dtype="f32"), x - np.float32([1, 2, 3.5])[:, None, None])
    assert np.array_equal(ops.reorder(x, mean=x[:1], dtype="f32"), x - x[:1])
    with pytest.raises(ValueError, match=r"reorder: mean has shape \[2\]"):
        ops.reorder(x, mean=[1, 2])


@pytest.mark.parametrize(
    ("source", "target", "variant"),
    [
        ("bfyx", "b_fs_yx_fsv16", "to_packs"),
        ("b_fs_yx_fsv16", "bfyx", "from_packs"),
        ("b_fs_yx_fsv16", "b_fs_yx_fsv32", "packs"),
        ("bfyx", "bfyx", "runs"),
    ],
)
def test_one_fast_program_serves_every_shape(source, target, variant):
    with gpu.trace() as plans:
        for shape in ((1, 3, 5, 7), (2, 40, 33, 9), (3, 17, 63, 63)):
            gpu.reorder(Tensor.zeros(shape, "f16", source, [0, 0, shape[0] - 1, 0]), target)
    assert {plan.variant for plan in plans} == {variant}
    assert len({plan.launches[0].program for plan in plans}) == 1


@pytest.mark.slow
def test_fuzz_reaches_every_variant():
    reached = fuzz("reorder", 9, 60) | fuzz("reorder", 16, 40)
    assert reached >= {"table", "runs", "packs", "to_packs", "from_packs", "general"}
