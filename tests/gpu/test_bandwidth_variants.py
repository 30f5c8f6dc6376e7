"""The kernels that are bound by memory: who gets them, and the forms that only a GPU's traits select."""

import numpy as np
import pytest

import gpu
import refimpl
from gpu.arch import nvidia
from gpu.runtime.choice import choose
from gpu.runtime.plan import GpuPlan
from layouts import Layout
from opspec import Affine, LeakyRelu
from opspec.op import describe
from opspec.ops.conv import Conv
from opspec.ops.max_pool import MaxPool
from opspec.ops.mvn import Mvn
from opspec.ops.reorder import Reorder
from opspec.ops.softmax import Softmax
from opspec.ops.transpose import Transpose
from tests.gpu.test_conv_variants import H100, OTHER_GPU
from validation.cases.case import Case
from validation.cases.values import Data
from validation.checks.trial import Trial


def plain(op, shape, dtype="f16", **options):
    return describe(op, [Layout(shape, dtype)], **options)


def depthwise(shape, dtype, accumulate="fma", format="b_fs_yx_fsv16"):
    op = Conv(pads=1, groups=shape[1], accumulate=accumulate)
    return describe(op, [Layout(shape, dtype, format), Layout((shape[1], 1, 3, 3), dtype)])


def fault(problem, variant, is_gpu=True):
    device = gpu.on("cpu").device
    choice = choose(problem, OTHER_GPU._replace(is_gpu=is_gpu, compute_units=1), variant)
    case = Case(problem, tuple(Data("normal", seed) for seed in range(len(problem.inputs))))
    return Trial(case).check_plan(GpuPlan(device, problem, choice))


@pytest.mark.parametrize(
    ("problem", "on_h100", "elsewhere"),
    [
        (plain(Softmax(-1), (8, 12, 197, 197)), "paired_rows", "rows"),
        (plain(Softmax(1), (1, 4, 64, 64, 64), "f32"), "rows", "rows"),
        (plain(Softmax(1), (1, 150, 64, 64), "f32"), "long", "long"),
        (plain(Transpose((0, 2, 1)), (8, 197, 768)), "nvidia_tiles", "tiles"),
        (plain(Transpose((0, 2, 3, 1)), (8, 3, 224, 224)), "lanes", "lanes"),
        (plain(Transpose((0, 2, 1, 3)), (8, 197, 12, 64)), "nvidia_blocks", "blocks"),
        (plain(Reorder(), (2, 320, 5, 7, 6), format="b_fs_zyx_fsv16"), "nvidia_blocks", "blocks"),
        (plain(Reorder(), (2, 32, 128, 128, 128), format="b_fs_zyx_fsv16"), "hinted_to_packs", "to_packs"),
        (plain(Mvn((2, 3, 4)), (2, 128, 32, 32, 32)), "nvidia_rows", "runs"),
        (plain(Mvn((1,)), (4096, 7168)), "nvidia_rows", "rows"),
        (plain(Mvn((2, 3)), (2, 320, 7, 7)), "nvidia_rows", "rows"),
        (describe(MaxPool(3, 2, 1), [Layout((8, 64, 56, 56), "f16", "b_fs_yx_fsv16")]), "nvidia_windows", "windows"),
        (depthwise((8, 96, 28, 28), "f16", "hopper"), "tensor_strips", "depthwise_rows"),
        (depthwise((8, 96, 28, 28), "i8"), "depthwise_strips", "depthwise_strips"),
        (depthwise((8, 96, 28, 28), "f32", format="plain"), "depthwise_rows", "depthwise_rows"),
    ],
    ids=str,
)
def test_choice(problem, on_h100, elsewhere):
    assert [choose(problem, traits).variant for traits in (H100, OTHER_GPU)] == [on_h100, elsewhere]


def test_tensor_cores_with_another_rule_take_no_strips():
    choice = choose(depthwise((8, 96, 28, 28), "f16", "hopper"), H100._replace(arch=nvidia(86)))
    assert choice.declined["tensor_strips"] == "its tensor cores round differently"


@pytest.mark.parametrize(("shape", "axis"), [((70, 50), 1), ((3, 5, 70), 1)])
def test_softmax_with_its_width_compiled_in(shape, axis):
    assert fault(plain(Softmax(axis), shape), "rows") is None


def test_softmax_rounds_subnormal_exponentials_and_quotients_as_the_reference():
    x = np.random.default_rng(0).uniform(-106, -60, (64, 1024)).astype(np.float32)
    x[:, :8] = np.random.default_rng(1).uniform(-1, 0, (64, 8))
    assert np.asarray(gpu.on(variants={"softmax": "rows"}).softmax(x)).tobytes() == refimpl.softmax(x).tobytes()


def test_layer_norm_whose_parameters_start_inside_a_word():
    scales = np.linspace(-2, 2, 4100)
    problem = plain(Mvn((1,)), (3, 4100), post=[Affine(scales, scales[::-1]), LeakyRelu(0.1)])
    assert fault(problem, "rows", is_gpu=False) is None


def test_a_long_strip_with_its_step_compiled_in():
    assert fault(depthwise((4, 32, 23, 31), "f32"), "depthwise_strips") is None
