import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gpu
import refimpl
from gpu.arch import HOPPER, nvidia
from gpu.ops.gemm.gemm_pipelined import PIPELINED, launches_with
from gpu.ops.gemm.gemm_pipelined_tiling import Tile
from gpu.runtime.choice import Choice, choose, launches_of
from gpu.runtime.launch import Packed, Traits
from gpu.runtime.plan import GpuPlan
from layouts import ArgumentError, ArgumentTypeError, Layout
from layouts.dtypes import NUMPY
from opspec import Affine, CompressedWeights, Relu, RoundTo, compress_weights
from opspec.op import describe
from opspec.ops.grouped_gemm import GroupedGemm
from opspec.ops.matmul import Matmul
from refimpl.ops.gemm import definition
from tests.helpers import assert_valid, dirty, fuzz
from validation.cases.case import Case
from validation.cases.values import Data

H100 = Traits(is_gpu=True, compute_units=132, local_memory=49152, max_group=1024, arch=HOPPER)
CODE_TYPES = ("u4", "i4", "u8", "i8")


def normal(shape, dtype="f32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(NUMPY[dtype])


def codes(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).view(NUMPY[dtype])


def test_an_empty_expert_and_spare_rows(ops):
    a, weights = np.float32([[1], [2], [3], [9]]), np.float32([10, np.nan, 100]).reshape(3, 1, 1)
    assert ops.grouped_gemm(a, weights, [2, 2, 3]).ravel().tolist() == [10, 20, 300, 0]


def test_spare_rows_skip_the_bias_and_the_post_ops():
    ones = np.ones((1, 1, 1), np.float32)
    result = refimpl.grouped_gemm(np.float32([[1], [2]]), ones, [1], ones[0], post=[Affine(2, 5)])
    assert result.ravel().tolist() == [9, 0]


def test_offsets_on_the_device_are_clamped():
    a, weights = np.float32([[1], [2], [3], [9]]), np.float32([10, 20, 30, 40]).reshape(4, 1, 1)
    offsets = gpu.to_device(np.int64([-5, 2, 1, 2**40]))
    assert np.asarray(gpu.grouped_gemm(a, weights, offsets)).ravel().tolist() == [20, 40, 120, 360]


def test_an_expert_past_32_bit_offsets(ops):
    """Untouched pages of zeros cost no memory."""
    if ops is gpu.backend and not ops.device.traits.is_gpu:
        pytest.skip("a copy on a CPU device takes 3 GiB; `samebits-validate --huge` has this case")
    weights, a = np.zeros((3, 32768, 32768), np.int8), np.ones((1, 32768), np.int8)
    weights[2, 0, :3], weights[2, -1, -1] = 5, -7
    result = ops.grouped_gemm(a, weights, [0, 0, 1])
    assert (result[0, 0], result[0, -1], np.count_nonzero(result)) == (15, -7, 2)


def test_integer_sums_neither_saturate_nor_round(ops):
    a, b = np.full((1, 30001), 255, np.uint8), np.full((30001, 1), 127, np.int8)
    assert ops.matmul(a, b).item() == 255 * 127 * 30001


@pytest.mark.parametrize(("dtype", "accumulate"), [("f32", "fma"), ("f16", "hopper"), ("bf16", "hopper")])
def test_k_ascends_in_one_chain(dtype, accumulate):
    a, b = normal((2, 531), dtype), normal((3, 531), dtype, 1)
    op = Matmul(accumulate=accumulate, transpose_b=True)
    (expected,) = definition.evaluate(describe(op, [Layout(x.shape, dtype) for x in (a, b)], dtype="f32"), [a, b])
    result = refimpl.matmul(a, b, transpose_b=True, accumulate=accumulate, dtype="f32")
    assert result.tobytes() == expected.tobytes()


def test_a_zero_sum_is_positive(ops):
    assert ops.matmul(np.float32([1e-30]), np.float32([-1e-30])).tobytes() == bytes(4)


@pytest.mark.parametrize(
    ("a", "b"),
    [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 4, 5), (5,)), ((2, 1, 4, 5), (3, 5, 2)), ((4, 0), (0, 3)), ((0, 5), (5, 3))],
)
def test_shapes_follow_numpy(ops, a, b):
    a, b = np.rint(normal(a) * 9), np.rint(normal(b, seed=1) * 9)
    result = ops.matmul(a, b)
    assert result.shape == np.shape(a @ b) and np.array_equal(result, a @ b)


def test_padding_and_tail_lanes_are_never_read(ops):
    a, b = normal((1, 3, 4, 5)), normal((1, 3, 5, 2), seed=1)
    result = ops.matmul(dirty(a, "b_fs_yx_fsv16", 1), dirty(b, padding=3))
    assert np.asarray(result).tobytes() == refimpl.matmul(a, b).tobytes()


def test_zero_points_of_each_column(ops):
    a, b, zeros = codes((7, 33), "u8"), codes((33, 3), "i8", 1), [-128, 0, 127]
    expected = (a.astype(int) - 200) @ (b.astype(int) - zeros)
    assert np.array_equal(ops.matmul(a, b, zero_point=200, weight_zero_point=zeros), expected)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("code_type", CODE_TYPES)
def test_compressed_weights_give_the_bits_of_their_values(code_type, symmetric):
    a, weights = normal((9, 300), "f16"), normal((2, 5, 300), "f16", 1)
    weights[0, 0] = 0
    small = compress_weights(weights, code_type, 20, symmetric=symmetric)
    restored = small.decompress()
    step = abs(np.repeat(small.scales, 20, -1).astype(float))
    assert np.all(abs(restored.astype(float) - weights) <= 1.2 * step)
    assert np.median(abs(restored.astype(float) - weights)) < 0.3 * np.median(step)
    for accumulate in ("fma", "hopper"):
        results = [refimpl.grouped_gemm(a, w, [4, 9], accumulate=accumulate) for w in (small, restored)]
        assert results[0].tobytes() == results[1].tobytes()


def test_the_even_code_is_the_low_nibble():
    weights = CompressedWeights(np.uint8([[0xF1, 0x87]]), np.float32([[2, -1]]), None, "i4")
    assert weights.decompress().tolist() == [[2, -2, -7, 8]]


def test_groups_of_exact_sums_combine_in_order():
    weights = CompressedWeights(np.int8([[1, 1, 1]]), np.float32([[2**24, 1, -(2**24)]]), None, "i8")
    assert refimpl.matmul(np.int8([1, 1, 1]), weights, transpose_b=True).tolist() == [0]


def test_a_token_has_the_same_bits_alone_and_among_thousands():
    a, weights = normal((4097, 32)), gpu.prepare(normal((2, 130, 32), seed=1))
    with gpu.trace() as plans:
        alone, together = gpu.grouped_gemm(a[4000:4001], weights, [0, 1]), gpu.grouped_gemm(a, weights, [7, 4097])
    assert plans[0].variant != plans[1].variant
    assert alone.tobytes() == together[4000].tobytes()


def test_prepared_codes_with_other_scales_are_packed_again():
    ops, a = gpu.on(variants={"matmul": "tensor_decode"}), normal((2, 64), "f16")
    first = ops.prepare(compress_weights(normal((3, 64), "f16", 1)))
    second = CompressedWeights(first.codes, ops.prepare(-np.asarray(first.scales)), first.zero_points)
    results = [ops.matmul(a, each, transpose_b=True, accumulate="hopper") for each in (first, second, first)]
    expected = refimpl.matmul(a, first.decompress(), transpose_b=True, accumulate="hopper")
    assert results[0].tobytes() == (-results[1]).tobytes() == results[2].tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("code_type", "group", "rows", "tiles_per_unit"), [("u4", 16, 8, 1), ("i8", 48, 1, 4), ("i4", 48, 3, 7)]
)
def test_long_chains_go_round_rings_of_every_depth(code_type, group, rows, tiles_per_unit):
    ops, random = gpu.on(variants={"matmul": "tensor_chain"}), np.random.default_rng(0)
    if ops.device.traits.is_gpu and ops.device.traits.arch.accumulate != "hopper":
        pytest.skip("the tensor cores follow another rule")
    columns, depth = 32 * tiles_per_unit * ops.device.traits.compute_units - 5, 48 * 51
    a, weights = (random.standard_normal((count, depth), np.float32).astype(np.float16) for count in (rows, columns))
    operands, options = (a, compress_weights(weights, code_type, group)), {"transpose_b": True, "accumulate": "hopper"}
    assert ops.matmul(*operands, **options).tobytes() == refimpl.matmul(*operands, **options).tobytes()


@pytest.mark.parametrize(
    ("rows", "accumulate", "sm", "variant"),
    [
        (8, "hopper", 90, "tensor_chain"),
        (16, "hopper", 90, "tensor_chain"),
        (64, "hopper", 90, "tensor_decode"),
        (32768, "hopper", 90, "pipelined"),
        (256, "fma", 90, "streamed"),
        (32768, "hopper", 80, "tiled"),
    ],
)
def test_the_choice_of_variant(rows, accumulate, sm, variant):
    shapes = {(rows, 2048): "bf16", (128, 1536, 1024): "u8", (128,): "i32", (128, 1536, 16): "bf16"}
    problem = describe(GroupedGemm(accumulate=accumulate, code_type="i4"), [Layout(*each) for each in shapes.items()])
    assert choose(problem, H100._replace(arch=nvidia(sm))).variant == variant


@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("rows", [1, 32, 200, 4096])
def test_an_h100_reads_16_bit_weights_where_they_lie_with_most_of_its_multiprocessors(rows, transpose_b):
    inputs = [Layout((rows, 8192), "bf16"), Layout((8192, 8192), "bf16")]
    (launch,) = choose(describe(Matmul(accumulate="hopper", transpose_b=transpose_b), inputs), H100).launches
    assert not any(isinstance(each, Packed) for each in launch.arguments)
    assert 0.75 * H100.compute_units < launch.groups <= H100.compute_units


def with_tile(tile, problem, *arrays):
    device = gpu.on().device
    launches = launches_of(replace(PIPELINED, launches=partial(launches_with, tile)), problem, device.traits)
    plan = GpuPlan(device, problem, Choice("pipelined", launches, {}))
    return np.asarray(plan.results([gpu.to_device(each) for each in arrays]))


def test_results_that_wait_in_registers_get_their_post_ops_and_residual():
    """The tiles make more than one band, and have more chunks than local memory holds."""
    shapes = (3100, 24), (24, 200), (200,), (3100, 200)
    arrays = [normal(shape, "f16", seed) for seed, shape in enumerate(shapes)]
    post = RoundTo("f16"), Affine(0.5, normal(200)), RoundTo("f16")
    layouts = [Layout(shape, "f16") for shape in shapes]
    problem = describe(Matmul(accumulate="hopper", residual_at=3), layouts, post=post)
    expected = refimpl.matmul(*arrays[:3], residual=arrays[3], post=post, accumulate="hopper")
    assert with_tile(Tile(192, 192), problem, *arrays).tobytes() == expected.tobytes()


def test_experts_share_their_rows_among_tiles_of_two_heights():
    a, offsets = normal((730, 64), "bf16"), np.cumsum([129, 273, 300, 20], dtype=np.int32)
    weights = compress_weights(normal((4, 40, 64)), "i8", group_size=32, symmetric=True, dtype="bf16")
    arrays = a, weights.parts[0], offsets, weights.parts[1]
    layouts = [Layout(each.shape, each.dtype) for each in arrays]
    problem = describe(GroupedGemm(accumulate="hopper", code_type="i8"), layouts)
    expected = refimpl.grouped_gemm(a, weights, offsets, accumulate="hopper")
    assert with_tile(Tile(144, 256), problem, *arrays).tobytes() == expected.tobytes()


A, W = normal((4, 8)), normal((2, 3, 8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ops: ops.grouped_gemm(A, W, [3, 2]), r"grouped_gemm: offsets\[1\] is 2"),
        (lambda ops: ops.grouped_gemm(A, W, [3, 5]), "from 0 to M = 4"),
        (lambda ops: ops.grouped_gemm(A, W, [4]), "one end for each expert"),
        (lambda ops: ops.grouped_gemm(A, W, np.float32([1, 2])), "offsets is f32"),
        (lambda ops: ops.grouped_gemm(A, W[:, :, :7], [1, 2]), r"\[E, N, K\]"),
        (lambda ops: ops.grouped_gemm(A, W, [1, 2], A[0, :3]), r"bias has shape \[3\]"),
        (lambda ops: ops.grouped_gemm(A, W, [1, 2], accumulate="hopper"), "both f16 or both bf16"),
        (lambda ops: ops.grouped_gemm(A, W, [1, 2], zero_point=1), "for 8-bit activations"),
        (lambda ops: ops.grouped_gemm(A, compress_weights(W, dtype="f16"), [1, 2]), "scales.* f16"),
        (lambda ops: ops.matmul(A, A), "matmul: .*K is both 8 and 4"),
        (lambda ops: ops.matmul(W, normal((3, 8, 1))), "leading axes"),
        (lambda ops: ops.matmul(A, A.T, A), "broadcasts to"),
        (lambda ops: ops.matmul(A, A.T, residual=A[0, :4]), r"residual has shape \[4\]; the result needs \[4, 4\]"),
        (lambda ops: ops.matmul(A, A.T, residual=np.zeros((4, 4), np.int32)), "residual is i32"),
        (lambda ops: ops.matmul(A, A.T, residual_at=0), "without a residual"),
        (lambda ops: ops.matmul(A, A.T, residual=A[:, :4], residual_at=1), "at most 0"),
        (lambda ops: ops.matmul(A, compress_weights(A)), "transpose_b=True"),
        (lambda ops: ops.matmul(*[codes(40_000, "u8")] * 2), "could overflow i32"),
        (lambda ops: ops.matmul(*[codes(4, "i8")] * 2, weight_zero_point=128), "from -128 to 127"),
        (lambda ops: compress_weights(W, group_size=3), "does not divide K = 8"),
        (lambda ops: compress_weights(W * np.inf), "must be finite"),
        (lambda ops: CompressedWeights(codes((1, 2), "u8"), A[:1, :1], np.uint8([[16]])), "from 0 to 15"),
        (lambda ops: CompressedWeights(codes((1, 2), "u8"), A[:1, :1], refimpl.prepare(np.uint8([[16]]))), "0 to 15"),
    ],
)
def test_bad_arguments_are_named(ops, call, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        call(ops)


@pytest.mark.slow
def test_matmul_passes_validation():
    assert {"streamed", "tiled", "general"} <= fuzz("matmul", 0, 12)


@pytest.mark.slow
def test_grouped_gemm_passes_validation():
    assert {"pipelined", "tensor_decode", "tensor_prefill", "streamed", "tiled", "general"} <= fuzz(
        "grouped_gemm", 0, 6
    )


@pytest.mark.slow
def test_a_residual_passes_validation():
    assert {"pipelined", "tensor_decode", "tensor_prefill", "streamed", "tiled", "general"} <= fuzz("matmul", 4, 6)


def test_f32_activations_survive_the_barriers_of_the_streamed_kernel():
    """PoCL once lost them, in just this program."""
    a, b, x = normal((3, 48)), normal((48, 16), seed=1), normal((3, 16), seed=2)
    result = gpu.on(variants={"matmul": "streamed"}).matmul(a, b, residual=x)
    assert result.tobytes() == (refimpl.matmul(a, b) + x).tobytes()


def test_a_residual_joins_the_chain_where_it_is_told_to(ops):
    a, b, x = normal((2, 9, 20), "f16"), normal((20, 7), "f16", 1), normal((2, 9, 7), "f16", 2)
    rounded = ops.matmul(a, b, post=[Relu(), RoundTo("f16")], residual=dirty(x, padding=1))
    assert np.asarray(rounded).tobytes() == (refimpl.matmul(a, b, post=Relu()) + x).tobytes()
    block = np.maximum(refimpl.matmul(a, b, dtype="f32") + x, 0).astype(np.float16)
    assert ops.matmul(a, b, post=Relu(), residual=x, residual_at=0).tobytes() == block.tobytes()


def test_a_residual_takes_an_integer_sum_through_f32(ops):
    result = ops.matmul(np.int8([[3, 4]]), np.int8([[5], [6]]), np.int32([1]), residual=np.float32([[0.5]]))
    assert (result.dtype, result.item()) == (np.float32, 40.5)


def test_the_general_kernel_keeps_to_the_arguments_that_opencl_promises():
    problem = describe(Matmul(residual_at=0), [Layout((4, 4), "f32")] * 4)
    (launch,) = choose(problem, H100, "general").launches
    assert sum(len(each) if isinstance(each, bytes) else 8 for each in launch.arguments) <= 1024


def test_the_example_predicts_what_an_h100_gave():
    """The hash is that of torch.mm's result on an H100."""
    command = [sys.executable, "-m", "examples.predict_torch_mm"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("0dc0a2818fdb0a1ce2944c1e0d54fcfc")


@pytest.mark.parametrize(
    "shapes",
    [
        ((20_000_000, 3, 3), (20_000_000, 3, 3)),
        ((2_000_000_000, 1), (1, 1)),
        ((2**32, 1), (1, 1)),
        ((1, 1), (1, 2**32)),
    ],
)
def test_vast_thin_products_take_no_vast_copy(shapes):
    inputs = [Layout(shape, "i8") for shape in shapes]
    choice = choose(describe(Matmul(), inputs, dtype="i8"), H100)
    copies = [each for launch in choice.launches for each in launch.arguments if isinstance(each, Packed)]
    assert sum(each.nbytes for each in copies) <= 8 * sum(x.nbytes for x in inputs)


def test_the_oracle_allows_what_a_hopper_step_drops_beside_a_subnormal():
    a, b = (2.0**-24, 2.0**-24), (1024, 0.03)
    problem = describe(Matmul(accumulate="hopper"), [Layout((1, 2), "f16"), Layout((2, 1), "f16")], dtype="f32")
    assert_valid(Case(problem, (Data("given", given=a), Data("given", given=b))))


def test_prepared_codes_stay_read_only_beside_scales_that_change(ops):
    codes, scales, a = np.ones((4, 32), np.int8), np.ones((4, 1), np.float32), np.ones((1, 32), np.float32)
    weights = CompressedWeights(ops.prepare(codes), scales, code_type="i8")
    with pytest.raises(ArgumentError, match="read-only"):
        ops.reorder(codes, out=weights.codes)
    for scale in (1, 2):
        scales[...] = scale
        assert ops.matmul(a, weights, transpose_b=True).tolist() == [[32 * scale] * 4]


@pytest.mark.parametrize("residual_at", [0, 1])
def test_sums_that_wait_in_memory_survive_an_epilogue_that_could_be_vectorized(residual_at):
    """PoCL 3 lost them."""
    rng = np.random.default_rng(0)
    a, b, residual = (rng.standard_normal(shape, np.float32) for shape in ((40, 36), (36, 40), (40, 40)))
    options = {"residual": residual, "residual_at": residual_at, "post": Relu()}
    tiled = gpu.on(gpu.backend.device, variants={"matmul": "fma_tiles"})
    assert tiled.matmul(a, b, **options).tobytes() == refimpl.matmul(a, b, **options).tobytes()
