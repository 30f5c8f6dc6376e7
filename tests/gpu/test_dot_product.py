"""INT8 on the dot product of bytes. Off a GPU it runs on the plain body of that instruction."""

import numpy as np
import pytest

import gpu
from gpu.arch import DotProduct
from gpu.ops.conv.conv_dot import DOT_PRODUCT
from gpu.runtime.choice import Choice, choose, launches_of
from gpu.runtime.plan import GpuPlan
from layouts import Layout
from opspec.op import describe
from opspec.ops.conv import Conv
from opspec.ops.matmul import Matmul
from tests.gpu.test_conv_variants import LAYERS, OTHER_GPU
from validation.cases.case import Case
from validation.cases.values import Data
from validation.checks.trial import Trial

RADEON = OTHER_GPU._replace(dot_product=DotProduct.AMD)


def layer_problem(layer):
    op_type, features, weight_shape, options = LAYERS[layer]
    inputs = [Layout((1, features, 32, 32, 32), "u8", "b_fs_zyx_fsv32"), Layout(weight_shape, "i8")]
    return describe(op_type(**options), inputs)


@pytest.mark.parametrize(
    "problem",
    [
        *map(layer_problem, ("24 to 40 features", "stride 2", "deconv")),
        describe(Matmul(), [Layout((1024, 1024), "u8"), Layout((1024, 1024), "i8")]),
    ],
)
def test_it_is_chosen_only_where_the_device_has_the_instruction(problem):
    choice = choose(problem, RADEON)
    assert choice.variant == "dot_product"
    assert dict(choice.launches[-1].program.defines)["DP4A"] == "3"
    assert "no instruction" in choose(problem, OTHER_GPU).declined["dot_product"]


def test_an_image_networks_first_layer_takes_it_too():
    problem = describe(Conv(strides=2, pads=1), [Layout((1, 3, 64, 64), "u8"), Layout((16, 3, 3, 3), "i8")])
    assert (choose(problem, RADEON).variant, choose(problem, OTHER_GPU).variant) == ("stem", "direct")


def test_weights_that_need_nine_bits_are_left_to_sums_of_floats():
    problem = describe(Conv(weight_zero_point=1), [Layout((1, 32, 64), "u8"), Layout((32, 32, 1), "i8")])
    assert "nine bits" in choose(problem, RADEON).declined["dot_product"]


def test_the_tile_of_two_fetches_that_a_full_gpu_takes():
    inputs = [Layout((2, 56, 3, 9, 11), "u8", "b_fs_zyx_fsv32"), Layout((29, 56, 1, 3, 3), "i8")]
    problem, device = describe(Conv(pads=1, zero_point=7), inputs), gpu.backend.device
    launches = launches_of(DOT_PRODUCT, problem, device.traits._replace(compute_units=1))
    assert dict(launches[0].program.defines)["FETCHES"] == "2"
    trial = Trial(Case(problem, (Data("bits", 1), Data("bits", 2))))
    assert trial.check_plan(GpuPlan(device, problem, Choice(DOT_PRODUCT.name, launches, {}))) is None


def test_zero_points_come_off_the_longest_sum_exactly():
    a, b = np.full((2, 33_155), 255, np.uint8), np.full((33_155, 3), -128, np.int8)
    result = gpu.on(variants={"matmul": "dot_product"}).matmul(a, b, zero_point=1, weight_zero_point=[0, 127, -128])
    assert np.array_equal(result, 254 * 33_155 * np.int64([[-128, -255, 0]] * 2))
