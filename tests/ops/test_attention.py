import numpy as np
import pytest
import torch

import gpu
import refimpl
import samebits
from gpu.arch import HOPPER
from gpu.runtime.choice import choose
from gpu.runtime.launch import Scratch, Traits
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import NUMPY
from opspec.op import describe
from opspec.ops.attention import Attention
from refimpl.ops.attention import definition
from tests.helpers import assert_valid, dirty
from validation.cases.case import Case
from validation.cases.values import Data
from validation.checks.invariance import variance
from validation.checks.trial import Trial

H100 = Traits(True, 132, 48 * 1024, 1024, HOPPER, 4096)


def operands(batch=2, heads=4, key_heads=2, queries=9, keys=300, depth=32, width=24, dtype="f32"):
    shapes = (batch, heads, queries, depth), (batch, key_heads, keys, depth), (batch, key_heads, keys, width)
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(NUMPY[dtype]) for shape in shapes]


def torch_attention(q, k, v, mask=None, **options):
    q, k, v = (torch.from_numpy(x.astype(np.float64)) for x in (q, k, v))
    if mask is not None:
        mask = torch.from_numpy(mask if mask.dtype == bool else mask.astype(np.float64))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options).numpy()


@pytest.mark.parametrize(
    ("dtype", "accumulate", "error"),
    [("f32", "fma", 1e-6), ("bf16", "fma", 1e-6), ("f16", "hopper", 2e-4), ("bf16", "hopper", 1.5e-3)],
)
def test_it_means_what_torch_means(dtype, accumulate, error):
    q, k, v = operands(dtype=dtype)
    added = np.random.default_rng(1).standard_normal((4, 1, 300)).astype(np.float32)
    distance = np.arange(291, 300)[:, None] - np.arange(300)
    for ours, theirs in [
        ({}, {}),
        ({"scale": 0.05, "mask": added}, {"scale": 0.05, "mask": added}),
        ({"mask": added > -1}, {"mask": added > -1}),
        ({"causal": True}, {"mask": distance >= 0}),
        ({"causal": True, "window": 70}, {"mask": (distance >= 0) & (distance < 70)}),
        ({"causal": True, "align": "start"}, {"is_causal": True}),
    ]:
        result = refimpl.attention(q, k, v, accumulate=accumulate, dtype="f32", **ours)
        expected = torch_attention(q, k, v, **theirs)
        assert np.linalg.norm(result - expected) < error * np.linalg.norm(expected) * 1.5, ours


@pytest.mark.parametrize(
    ("rounding", "top", "error"),
    [(definition.F32, 2, 2**-22), (definition.F16, 2**15, 2**-11 + 2**-13), (definition.BF16, 2, 2**-8 + 2**-13)],
)
def test_weights_are_powers_of_two_to_their_precision(rounding, top, error):
    scores = -np.linspace(0, 20, 2001, dtype=np.float32)
    weights = [definition.weight(rounding, np.float32(0), x) for x in scores]
    assert np.abs(weights / (top * np.exp2(scores.astype(np.float64))) - 1).max() < error
    assert definition.weight(rounding, definition.LEAST_LEVEL, definition.UNSEEN) == 0


@pytest.mark.parametrize(("dtype", "accumulate"), [("f32", "fma"), ("bf16", "hopper")])
def test_prefill_chunks_and_decoding_from_a_cache_agree(dtype, accumulate):
    q, k, v = operands(1, queries=530, keys=530, dtype=dtype)
    options = {"causal": True, "accumulate": accumulate, "dtype": "f32"}
    whole = refimpl.attention(q, k, v, **options)
    for start, stop in [(0, 1), (63, 65), (100, 300), (255, 256), (256, 257), (529, 530)]:
        caches = [np.full((2, 2, 600, x.shape[3]), np.nan, x.dtype) for x in (k, v)]
        for cache, x in zip(caches, (k, v), strict=True):
            cache[1, :, :stop] = x[0, :, :stop]
        queries = np.full((2, 4, stop - start + 3, 32), np.nan, q.dtype)
        queries[1, :, : stop - start] = q[0, :, start:stop]
        part = refimpl.attention(queries, *caches, lengths=[0, stop], query_lengths=[1, stop - start], **options)
        assert part[1, :, :-3].tobytes() == whole[0, :, start:stop].tobytes()
        assert not part[0].any()
        assert not part[1, :, -3:].any()


def test_the_fuzzer_notices_a_row_that_changes_when_alone():
    problem = describe(Attention(causal=True), [Layout((2, 2, 6, 8), "f32")] * 3)
    trial = Trial(Case(problem, tuple(Data("normal", seed) for seed in range(3))))
    assert variance(problem, trial.values, trial.results) is None
    trial.results[0].view(np.uint32)[1, 0, 5, 2] ^= 1
    assert "of sequence 1 alone, 1 of" in variance(problem, trial.values, trial.results)


def test_only_what_a_query_sees_can_make_it_nan(ops):
    q, k, v = operands(1, 1, 1, 70, 70)
    clean = ops.attention(q, k, v, causal=True)
    v[..., 40, 3], k[..., 66, 0] = np.inf, np.nan
    clean[..., 40:, 3] = clean[..., 66:, :] = np.nan
    np.testing.assert_array_equal(ops.attention(q, k, v, causal=True), clean)


def test_the_least_finite_mask_on_every_key_gives_the_mean():
    q, k, v = operands(heads=2)
    mask = np.full(300, np.finfo(np.float32).min)
    np.testing.assert_allclose(refimpl.attention(q, k, v, mask=mask)[:, :, 0], v.mean(2), atol=1e-6)
    assert not refimpl.attention(q, k, v, mask=mask + -np.inf).any()


def test_lengths_are_clamped_and_views_need_no_copy(ops):
    q, k, v = operands(queries=70)
    expected = ops.attention(q, k, v, causal=True, lengths=[300, 0])
    cache = [dirty(x, "byfx", [(0, 0), (1, 0), (0, 40), (0, 0)]) for x in (k, v)]
    result = ops.attention(dirty(q, "byfx"), *cache, causal=True, lengths=[2**40, -5], query_lengths=[71, 70])
    assert result.format == "byfx"
    assert np.asarray(result).tobytes() == expected.tobytes()
    assert not expected[1].any()


def test_a_graph_takes_it_with_a_boolean_mask():
    q, k, v = operands()
    mask, graph = np.arange(300) % 3 > 0, samebits.Graph()
    inputs = {"q": q, "k": k, "v": v}
    graph.output(
        "y", graph.attention(*(graph.input(n, x.shape) for n, x in inputs.items()), mask=mask, lengths=[9, 99])
    )
    expected = refimpl.attention(q, k, v, mask=mask, lengths=[9, 99])
    assert samebits.load(graph, "cpu").run(inputs)["y"].tobytes() == expected.tobytes()


def case_of(dtype, accumulate, q, keys, width, mask=None, kinds=("normal",) * 3, **options):
    inputs = [Layout(shape, dtype) for shape in (q, (q[0], 1, keys, q[3]), (q[0], 1, keys, width))]
    data = [Data(kind, seed) for seed, kind in enumerate(kinds)]
    if mask:
        inputs, data = [*inputs, Layout((q[2], keys), mask)], [*data, Data("ties", 5)]
    op = Attention(accumulate=accumulate, given=("mask",) * bool(mask), **options)
    return Case(describe(op, inputs, dtype="f32"), tuple(data))


def test_portable_kernels_give_the_reference_bits():
    assert {"split", "general"} <= assert_valid(case_of("f32", "fma", (2, 3, 2, 70), 600, 20, scale=3.0))
    hostile = ("normal", "normal", "hostile")
    assert "general" in assert_valid(
        case_of("f32", "fma", (1, 3, 90, 7), 330, 20, None, hostile, causal=True, window=40)
    )


def test_tensor_kernels_give_the_reference_bits():
    hostile = ("normal", "normal", "hostile")
    reached = assert_valid(case_of("f16", "hopper", (1, 2, 3, 24), 600, 21, "u8", scale=4.0))
    assert {"tensor_decode", "tensor_prefill", "split", "general"} <= reached
    assert_valid(case_of("f16", "hopper", (1, 2, 75, 24), 300, 21, "u8", hostile, causal=True, window=9))


def test_many_spans_fold_to_the_reference_bits():
    q, k, v = operands(2, 3, 1, 1, 4700, 24, 21)
    v[0, 0, 50] = v[1, 0, 300] = np.inf  # before the window, and past the length
    v[0, 0, 4000, 3] = np.nan
    options = {"causal": True, "window": 4500, "lengths": np.int32([4690, 300]), "scale": 3.0}
    y = gpu.on(variants={"attention": "split"}).attention(q, k, v, **options)
    assert y.tobytes() == refimpl.attention(q, k, v, **options).tobytes()
    assert np.isnan(y).sum() == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="an emulation would take minutes")
@pytest.mark.parametrize("depth", [32, 64, 80, 96, 128, 192, 256])
@pytest.mark.parametrize("queries", [1, 150])
def test_common_head_sizes_on_a_gpu(depth, queries):
    q, k, v = operands(20, 8, 2, queries, 700, depth, depth, "bf16")
    options = {"causal": True, "lengths": np.arange(700, 0, -35), "accumulate": "hopper"}
    assert gpu.attention(q, k, v, **options).tobytes() == refimpl.attention(q, k, v, **options).tobytes()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_decoding_prefetches_with_lengths_of_either_width(dtype):
    q, k, v = operands(3, 4, 1, 1, 700, 128, 128, "f16")
    options = {"lengths": np.array([700, 3, 0], dtype), "query_lengths": np.ones(3, dtype), "accumulate": "hopper"}
    y = gpu.on(variants={"attention": "tensor_single"}).attention(q, k, v, **options)
    assert y.tobytes() == refimpl.attention(q, k, v, **options).tobytes()


@pytest.mark.parametrize(
    ("q", "cache", "accumulate", "variant"),
    [
        ((1, 32, 8192, 128), (1, 8, 8192, 128), "hopper", "tensor_ring"),
        ((1, 32, 1, 128), (1, 8, 32768, 128), "hopper", "tensor_single"),
        ((1, 16, 2, 128), (1, 8, 32768, 128), "hopper", "tensor_decode"),
        ((1, 32, 8192, 128), (1, 8, 8192, 128), "fma", "general"),
        ((1, 32, 1, 128), (1, 8, 32768, 128), "fma", "spans"),
    ],
)
def test_an_h100_splits_only_decoding_and_takes_little_scratch(q, cache, accumulate, variant):
    inputs = [Layout(shape, "bf16") for shape in (q, cache, cache)]
    choice = choose(describe(Attention(causal=True, accumulate=accumulate), inputs), H100)
    scratch = {each for launch in choice.launches for each in launch.arguments if isinstance(each, Scratch)}
    assert choice.variant == variant
    assert choice.launches[0].groups >= H100.compute_units
    assert sum(each.nbytes for each in scratch) < inputs[1].nbytes / 16


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.zeros((2, 3, 9, 32), "f4")}, ArgumentError, "G, must divide"),
        ({"q": np.zeros((4, 9, 32), "f4")}, ArgumentError, r"give \[B, H, T, D\]"),
        ({"v": np.zeros((2, 2, 299, 8), "f4")}, ArgumentError, r"give \[B, H, T, D\]"),
        ({"mask": np.zeros((9, 299), bool)}, ArgumentError, "broadcasts to"),
        ({"mask": np.zeros(300, np.int64)}, ArgumentTypeError, "mask is i64"),
        ({"lengths": [1]}, ArgumentError, r"lengths has shape \[1\]"),
        ({"lengths": np.zeros(2)}, ArgumentTypeError, "lengths"),
        ({"query_lengths": [1.0, 2.0]}, ArgumentTypeError, "query_lengths is f32"),
        ({"window": 0}, ArgumentError, "window"),
        ({"scale": float("nan")}, ArgumentError, "scale"),
        ({"accumulate": "hopper"}, ArgumentTypeError, "both f16 or both bf16"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        refimpl.attention(**dict(zip("qkv", operands(), strict=True)) | change)
