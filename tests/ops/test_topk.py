import numpy as np
import pytest

import gpu
import refimpl
from gpu.runtime.choice import choose, variants_of
from gpu.runtime.launch import Scratch, Traits
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import DTYPES, NUMPY
from opspec.op import describe
from opspec.ops.topk import Topk
from tests.helpers import assert_valid, dirty, fuzz, raw_bytes
from validation.cases.case import Case
from validation.cases.values import Data

VARIANTS = [variant.name for variant in variants_of("topk")]
LARGE_GPU = Traits(is_gpu=True, compute_units=132, local_memory=49152, max_group=1024)
INF, NAN = np.inf, np.nan


def test_ties_go_to_the_lower_index_like_a_stable_sort(ops):
    x = (np.arange(8400) % 97).astype(np.float16)
    values, indices = ops.topk(x, 4097)
    assert indices[:3].tolist() == [96, 193, 290]
    assert indices.tolist() == np.argsort(-x, kind="stable")[:4097].tolist()
    assert values.tobytes() == x[indices].tobytes()


def test_an_all_nan_row_gives_its_first_indices(ops):
    values, indices = ops.topk(np.full(8, NAN, np.float16), 4)
    assert indices.tolist() == [0, 1, 2, 3]
    assert np.isnan(values).all()


@pytest.mark.parametrize("variant", [None, *VARIANTS])
@pytest.mark.parametrize(
    ("largest", "sort", "expected"),
    [
        (True, "value", [2, 5, 3, 7, 0, 1]),
        (True, "index", [0, 1, 2, 3, 5, 7]),
        (True, "none", [0, 1, 2, 3, 5, 7]),
        (False, "value", [4, 8, 9, 10, 11, 12]),
    ],
)
def test_zeros_are_equal_and_every_nan_is_above_infinity(variant, largest, sort, expected):
    x = np.array([-0.0, 0.0, NAN, INF, -INF, NAN, 0.0, 1, *[-1] * 120], np.float16)
    x.view(np.uint16)[[2, 5]] = 0xFC01, 0x7FFF
    if variant == "ranks" and sort != "value":
        pytest.skip("it only sorts by value")
    ops = gpu.on(variants={"topk": variant}) if variant else refimpl
    if variant == "best":
        expected = [2 if largest else 4]
    values, indices = ops.topk(x, len(expected), largest=largest, sort=sort)
    assert indices.tolist() == expected
    assert values.tobytes() == x[expected].tobytes()


def test_nan_comes_last_among_the_smallest(ops):
    assert ops.topk(np.array([NAN, INF, -NAN, 0.0, -0.0], np.float16), 5, largest=False)[1].tolist() == [3, 4, 1, 0, 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_extremes_of_each_dtype(ops, dtype):
    limits = np.iinfo(NUMPY[dtype]) if dtype[0] in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-INF, INF)
    x = np.array([low, high, 1, high, low], NUMPY[dtype])
    assert ops.topk(x, 5)[1].tolist() == [1, 3, 2, 0, 4]
    assert ops.topk(x, 5, largest=False)[1].tolist() == [0, 4, 2, 1, 3]


def test_it_means_what_torch_means(ops):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).permutation(2040).reshape(3, 170, 4).astype(np.float16)
    for largest in (True, False):
        expected = torch.topk(torch.from_numpy(x), 40, dim=1, largest=largest)
        for ours, theirs in zip(ops.topk(x, 40, axis=1, largest=largest, index_dtype=np.int64), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)


@pytest.mark.parametrize("axis", range(4))
def test_formats_and_dirty_padding_change_nothing(ops, axis):
    x = np.random.default_rng(1).integers(-3, 3, (6, 19, 7, 9)).astype(np.float16)
    results = ops.topk(dirty(x, "b_fs_yx_fsv16", [0, (3, 1), 1, 2]), 5, axis=axis)
    for result, plain in zip(results, refimpl.topk(x, 5, axis=axis), strict=True):
        assert raw_bytes(result) == raw_bytes(refimpl.reorder(plain, "b_fs_yx_fsv16"))


@pytest.mark.parametrize(("shape", "k"), [((3, 5), 0), ((0, 5), 2), ((3, 0), 0)])
def test_empty_results(ops, shape, k):
    values, indices = ops.topk(np.zeros(shape, np.float32), k)
    assert (values.shape, values.dtype, indices.shape, indices.dtype) == ((shape[0], k), "f4", (shape[0], k), "i4")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"k": 6}, ArgumentError, "k is 6.*use k <= 5"),
        ({"k": -1}, ArgumentError, "k must be at least 0"),
        ({"k": 2.0}, ArgumentTypeError, "k must be an integer"),
        ({"k": 1, "axis": 2}, ArgumentError, "axis 2 is out of range"),
        ({"k": 1, "sort": True}, ArgumentError, "sort must be one of value, index, none"),
        ({"k": 1, "largest": "max"}, ArgumentTypeError, "largest must be True or False"),
        ({"k": 1, "index_dtype": "u8"}, ArgumentError, "index_dtype must be one of i32, i64"),
    ],
)
def test_bad_arguments_are_named(ops, arguments, error, message):
    with pytest.raises(error, match=f"^topk: {message}"):
        ops.topk(np.zeros((2, 5), np.float32), **arguments)


def test_i32_indices_are_refused_where_they_would_wrap():
    with pytest.raises(ArgumentError, match='use "i64"'):
        describe(Topk(1), [Layout((2**31 + 1,), "u8")])


@pytest.mark.parametrize(
    ("shape", "k", "variant", "launches"),
    [
        ((32768, 128), 8, "short", 1),
        ((64, 1000), 1, "short", 1),
        ((1, 151_936), 1, "best", 2),
        ((1, 8400), 300, "radix", 1),
        ((32, 24_000), 300, "radix", 1),
        ((1, 672_000), 300, "pyramid", 2),
        ((64, 151_936), 50, "pyramid", 2),
        ((1, 1 << 24), 1024, "pyramid", 4),
        ((1, 8400), 4097, "large_k", 3),
        ((1, 1 << 24), 1 << 20, "general", 17),
    ],
)
def test_the_choice_on_a_large_gpu_and_its_scratch(shape, k, variant, launches):
    choice = choose(describe(Topk(k), [Layout(shape, "f16")]), LARGE_GPU)
    assert (choice.variant, len(choice.launches)) == (variant, launches)
    scratch = {each for launch in choice.launches for each in launch.arguments if isinstance(each, Scratch)}
    assert sum(each.nbytes for each in scratch) <= shape[0] * (shape[1] // 4 + 16 * k)


@pytest.mark.parametrize("kind", ["normal", "ties", "constant"])
@pytest.mark.parametrize(
    ("length", "k", "variant"),
    [(2_500_001, 700, "pyramid"), (4_500_001, 1, "best"), (40_003, 40_003, "large_k"), (300_000, 270_001, "general")],
)
def test_several_levels_and_several_merges(kind, length, k, variant):
    assert variant in assert_valid(Case(describe(Topk(k), [Layout((length,), "f16")]), (Data(kind, 1),)))


@pytest.mark.slow
def test_fuzzing_reaches_every_variant():
    assert fuzz("topk", 0, 25) >= set(VARIANTS)
