"""The tensor-core convolution. Off an H100 it runs on the portable bodies of its instructions."""

import numpy as np
import pytest

import gpu
import refimpl
from gpu.drivers.ptx import for_sm_90a
from gpu.ops.conv import conv_im2col_tiling, conv_mma_tiling
from gpu.ops.conv.conv_im2col import TENSOR_IM2COL
from gpu.ops.conv.conv_mma import TENSOR_CORES
from gpu.runtime.choice import Choice, choose, launches_of
from gpu.runtime.plan import GpuPlan
from layouts import ArgumentError, Layout
from opspec.op import describe
from opspec.ops.conv import Conv
from opspec.ops.deconv import Deconv
from tests.gpu.test_conv_variants import H100, LAYERS
from validation.cases.case import Case
from validation.cases.values import Data
from validation.checks.trial import Trial


@pytest.fixture
def forced():
    if reason := TENSOR_CORES.unsupported(gpu.backend.device.traits):
        pytest.skip(reason)
    return gpu.on(variants={"conv": "tensor_cores", "deconv": "tensor_cores"})


def byte_problem(op, shape, weight_shape):
    format = "b_fs_zyx_fsv32" if len(shape) == 5 else "b_fs_yx_fsv32"
    return describe(op, [Layout(shape, "u8", format), Layout(weight_shape, "i8")])


@pytest.mark.slow
@pytest.mark.parametrize("kernel", conv_mma_tiling.KERNELS, ids=lambda kernel: "-".join(map(str, kernel)))
def test_each_tile_size_with_many_tiles_and_stages_for_a_work_group(kernel, forced, monkeypatch):
    monkeypatch.setattr(conv_mma_tiling, "KERNELS", (kernel,))
    monkeypatch.setattr(conv_mma_tiling, "EMULATED_KERNELS", (kernel,))
    for problem in (
        byte_problem(Conv(pads=1, zero_point=7), (2, 150, 3, 19, 21), (40, 150, 1, 3, 3)),
        byte_problem(Conv(zero_point=7), (1, 700, 40, 41), (24, 700, 1, 1)),
        byte_problem(Deconv(strides=2), (2, 40, 5, 9, 17), (40, 24, 2, 2, 2)),
    ):
        launches = launches_of(TENSOR_CORES, problem, forced.device.traits._replace(compute_units=1))
        trial = Trial(Case(problem, (Data("bits", 1), Data("bits", 2))))
        assert trial.check_plan(GpuPlan(forced.device, problem, Choice(TENSOR_CORES.name, launches, {}))) is None


@pytest.mark.slow
@pytest.mark.parametrize("kernel", conv_im2col_tiling.KERNELS, ids=lambda kernel: "-".join(map(str, kernel)))
def test_each_im2col_tile_with_many_tiles_and_stages_for_a_work_group(kernel, forced, monkeypatch):
    monkeypatch.setattr(conv_im2col_tiling, "KERNELS", (kernel,))
    monkeypatch.setattr(conv_im2col_tiling, "EMULATED_KERNELS", (kernel,))
    for problem in (
        byte_problem(Conv(pads=1, strides=2, zero_point=7), (3, 250, 27, 21), (40, 250, 3, 3)),
        byte_problem(Conv(zero_point=7), (2, 1700, 20, 21), (24, 1700, 1, 1)),
        byte_problem(Deconv(strides=2), (2, 64, 5, 9, 7), (64, 24, 2, 2, 2)),
    ):
        launches = launches_of(TENSOR_IM2COL, problem, forced.device.traits._replace(compute_units=1))
        trial = Trial(Case(problem, (Data("bits", 1), Data("bits", 2))))
        assert trial.check_plan(GpuPlan(forced.device, problem, Choice(TENSOR_IM2COL.name, launches, {}))) is None


@pytest.mark.parametrize(
    ("shape", "format", "weight_shape", "options", "variant"),
    [
        ((32, 1024, 14, 14), "b_fs_yx_fsv16", (256, 1024, 1, 1), {}, "tensor_im2col"),
        ((32, 256, 28, 28), "b_fs_yx_fsv16", (256, 256, 3, 3), {"pads": 1, "strides": 2}, "tensor_im2col"),
        ((32, 3, 224, 224), "bfyx", (768, 3, 16, 16), {"strides": 16}, "tensor_im2col"),
        ((32, 3, 224, 224), "bfyx", (64, 3, 7, 7), {"pads": 3, "strides": 2}, "tensor_cores"),
        ((8, 32, 160, 160), "b_fs_yx_fsv16", (32, 32, 3, 3), {"pads": 1}, "tensor_cores"),
    ],
)
def test_a_halo_is_taken_only_where_taps_share_inputs(shape, format, weight_shape, options, variant):
    inputs = [Layout(shape, "f16", format), Layout(weight_shape, "f16")]
    assert choose(describe(Conv(accumulate="hopper", **options), inputs), H100).variant == variant


@pytest.mark.parametrize(
    ("dtype", "zero_points"),
    [("i8", 0), ("i8", 5), ("i8", 127), ("i8", -128), ("i8", [-128, 127]), ("u8", 0), ("u8", 128), ("u8", [0, 255])],
)
def test_every_weight_less_its_zero_point_is_exact(dtype, zero_points, forced):
    weights = np.arange(512).astype(np.uint8).view(np.int8 if dtype == "i8" else np.uint8).reshape(2, 256, 1)
    x = np.eye(256, dtype=np.uint8)[None] * 255
    expected = (weights[..., 0].astype(int) - np.reshape(zero_points, (-1, 1))) @ (x[0].astype(int) - 3)
    assert np.array_equal(forced.conv(x, weights, zero_point=3, weight_zero_point=zero_points)[0], expected)


def test_prepared_weights_serve_calls_that_pack_them_differently(forced):
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 256, (1, 8, 9, 9), np.uint8), random.integers(-128, 128, (8, 8, 3, 3), np.int8)
    prepared = forced.prepare(weights)
    calls = [("conv", {}), ("conv", {"zero_point": 9}), ("conv", {"weight_zero_point": 2}), ("deconv", {})]
    for name, options in [*calls, ("deconv", {"strides": 2}), ("deconv", {"strides": 2, "pads": 1}), *calls]:
        result = getattr(forced, name)(x, prepared, **options)
        assert np.array_equal(result, getattr(refimpl, name)(x, weights, **options))


@pytest.mark.parametrize("side", [4, 128])
@pytest.mark.parametrize("dtype", ["i8", "f16", "bf16"])
@pytest.mark.parametrize("layer", [name for name in LAYERS if "depthwise" not in name])
def test_an_h100_takes_dense_layers_to_its_tensor_cores(layer, dtype, side):
    op_type, features, weight_shape, options = LAYERS[layer]
    inputs = [Layout((1, features, side, side, side), dtype, "b_fs_zyx_fsv16"), Layout(weight_shape, dtype)]
    chosen = choose(describe(op_type(accumulate="hopper", **options), inputs), H100).variant
    assert chosen in ("tensor_cores", "tensor_im2col")


def test_a_huge_batch_of_tiny_inputs_gets_no_table_of_tiles():
    choice = choose(describe(Conv(), [Layout((3_000_000, 8, 2), "i8"), Layout((8, 8, 1), "i8")]), H100)
    assert "many and tiny" in choice.declined["tensor_cores"]


def test_fma_never_runs_on_tensor_cores(forced):
    with pytest.raises(ArgumentError, match="do not round as"):
        forced.conv(np.ones((1, 16, 4), np.float16), np.ones((16, 16, 1), np.float16))


def test_ptx_is_retargeted_and_its_marked_instructions_let_in():
    ptx = b".target sm_90, texmode_independent\n.entry k()\n.reqntid 256, 1, 1\n{\n//sm_90a wgmma.fence;\n// a note\n}"
    assert for_sm_90a(ptx, 2) == (
        b".target sm_90a, texmode_independent\n.entry k()\n.reqntid 256, 1, 1\n.minnctapersm 2\n"
        b"{\nwgmma.fence;\n// a note\n}"
    )
