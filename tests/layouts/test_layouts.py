import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layouts import ArgumentError, ArgumentTypeError, Layout, Tensor
from layouts.dtypes import dtype_name
from layouts.layout import merged_axes

seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)

NAMES = ["bf{}", "b{}f", "{}fb", "b_fs_{}_fsv4", "b_fs_{}_fsv16", "bs_fs_{}_bsv2_fsv8", "fs_b_{}_fsv32", "bs_f_{}_bsv4"]


@st.composite
def layouts(draw):
    space = draw(st.sampled_from(["yx", "zyx"]))
    shape = [draw(st.integers(0, 3)), draw(st.integers(1, 20)), *(draw(st.integers(1, 3)) for _ in space)]
    padding = [(draw(st.integers(0, 5 if axis == 1 else 1)), draw(st.integers(0, 2))) for axis in range(len(shape))]
    return Layout(shape, "i32", draw(st.sampled_from(NAMES)).format(space), padding)


def numbered(layout):
    values = np.arange(1, layout.count + 1, dtype=np.int32).reshape(layout.shape)
    return values, Tensor.from_array(values, layout.format, layout.padding)


@pytest.mark.parametrize(
    ("format", "shape", "lower", "upper", "index", "offset", "size"),
    [
        ("bfyx", (2, 3, 4, 5), (0, 0, 1, 2), (0, 0, 1, 1), (1, 2, 3, 4), 278, 288),
        ("byxf", (2, 3, 4, 5), (0, 1, 0, 0), (0, 0, 0, 1), (1, 1, 2, 3), 158, 192),
        ("yxfb", (2, 3, 4, 5), (0, 0, 0, 0), (0, 0, 0, 0), (1, 2, 1, 3), 53, 120),
        ("b_fs_yx_fsv16", (2, 20, 3, 5), (0, 14, 1, 1), (0, 0, 1, 1), (1, 3, 0, 2), 2401, 3360),
        ("b_fs_zyx_fsv32", (1, 40, 2, 3, 4), (0, 0, 1, 0, 0), (0, 0, 0, 0, 2), (0, 35, 1, 2, 3), 3363, 3456),
        ("bs_fs_yx_bsv16_fsv32", (18, 33, 2, 2), (15, 0, 0, 0), (0, 0, 0, 0), (2, 32, 1, 0), 7200, 12288),
        ("fs_b_yx_fsv32", (3, 40, 2, 2), (0, 0, 0, 1), (0, 0, 0, 1), (2, 33, 1, 1), 1473, 1536),
    ],
)
def test_known_offsets(format, shape, lower, upper, index, offset, size):
    layout = Layout(shape, "f32", format, list(zip(lower, upper, strict=True)))
    assert (layout.offset(index), layout.size) == (offset, size)


def test_offsets_pass_32_bits():
    layout = Layout((3, 32, 8192, 8192), "u8", "b_fs_yx_fsv16")
    assert layout.offset((2, 31, 8191, 8191)) == layout.size - 1 == 3 * 2**31 - 1


@seeded
@given(layouts())
def test_each_element_has_its_own_place_and_the_rest_is_zero(layout):
    values, tensor = numbered(layout)
    assert all(tensor.raw()[layout.offset(index)] == values[index] for index in np.ndindex(layout.shape))
    assert np.count_nonzero(tensor.raw()) == layout.count
    assert np.array_equal(np.asarray(tensor), values)


@seeded
@given(layouts(), st.data())
def test_a_view_is_a_slice_of_the_same_buffer(layout, data):
    values, tensor = numbered(layout)
    axis = data.draw(st.integers(0, layout.rank - 1))
    cut = data.draw(st.integers(0, layout.shape[axis]))
    head, tail = tensor.view(axis, 0, cut), tensor.view(axis - layout.rank, cut, layout.shape[axis])
    assert np.array_equal(np.concatenate([np.asarray(head), np.asarray(tail)], axis), values)
    assert not head.layout.overlaps(tail.layout)
    assert head.layout.overlaps(layout) == (head.layout.count > 0)


def test_parts_of_an_image_are_apart_from_other_parts_of_its_flattened_form():
    flat, image = Layout((2, 3, 12), "f32"), Layout((2, 3, 3, 4), "f32")
    for features, start, stop, row in itertools.product([(0, 1), (1, 3)], (0, 3, 4), (5, 8, 9), range(3)):
        a, b = flat.view(1, *features).view(2, start, stop), image.view(1, 1, 2).view(2, row, row + 1)
        first, second = ({each.offset(index) for index in np.ndindex(each.shape)} for each in (a, b))
        assert a.overlaps(b) == b.overlaps(a) == bool(first & second)


@seeded
@given(layouts())
def test_merged_axes_walk_the_same_offsets(layout):
    walk = merged_axes(layout, range(layout.rank))
    if walk is not None and layout.count:
        steps = [
            sum(i * stride for i, (_, stride) in zip(at, walk, strict=True)) for at in np.ndindex(*(n for n, _ in walk))
        ]
        offsets = [layout.offset(index) for index in np.ndindex(layout.shape)]
        assert [offsets[0] + step for step in steps] == offsets


def test_layouts_are_values():
    layout = Layout([2, 3, 4, 5], np.float16, "plain", 1)
    assert {layout} == {Layout((2, 3, 4, 5), "f16", "bfyx", [(1, 1)] * 4), pickle.loads(pickle.dumps(layout))}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((1, 2, 3, 4), "f32", "nchw"), "unknown"),
        (((1, 2, 3, 4), "f32", "b_fs_yx"), "unknown"),
        (((1, 2, 3, 4), "f32", "bfyx_fsv16"), "unknown"),
        (((1, 2, 3, 4), "f32", "b_fs_yx_fsv12"), "power of two"),
        (((1, 2, 3, 4), "f32", "bfzyx"), "has 5 axes but the tensor has 4"),
        (((1,) * 7, "f32"), "limit of 6"),
        (((-1, 2), "f32"), "at least 0"),
        (((2, 2), "f32", "plain", [(1, 1)]), "2 .lower, upper. pairs"),
        (((2, 2), "f32", "plain", -1), "at least 0"),
        (((2**40, 2**40), "f32"), "too large"),
    ],
)
def test_bad_layouts_are_refused(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        Layout(*arguments)


def test_dtype_names():
    assert [dtype_name(d) for d in ("i8", np.int64, np.dtype(">f4"), "float16")] == ["i8", "i64", "f32", "f16"]
    for unsupported in ("i4", "f64", np.float64, None, bool, 3):
        with pytest.raises(ArgumentTypeError, match="not supported"):
            dtype_name(unsupported)


def test_a_buffer_must_fit_its_layout():
    with pytest.raises(ArgumentError, match="needs 16"):
        Tensor(Layout((1, 3, 1, 1), "f32", "b_fs_yx_fsv16"), np.zeros(3, np.float32))
