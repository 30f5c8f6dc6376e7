"""Which kernel a convolution gets, and a quick slice of validation for the portable ones."""

import pytest

import gpu
from gpu.arch import HOPPER
from gpu.runtime.choice import choose
from gpu.runtime.launch import Scratch, Traits
from layouts import Layout
from opspec import Affine, Quantize
from opspec.op import describe
from opspec.ops.conv import Conv
from opspec.ops.deconv import Deconv
from validation.cases.dice import Dice
from validation.checks.variants import families_of, judge
from validation.runner.subject import REFERENCE

H100 = Traits(is_gpu=True, compute_units=132, local_memory=49152, max_group=1024, arch=HOPPER)
OTHER_GPU = Traits(is_gpu=True, compute_units=32, local_memory=32768, max_group=256)

# op, input features, shape of the weights, options
LAYERS = {
    **{f"first layer of {n}": (Conv, n, (32, n, 3, 3, 3), {"pads": 1}) for n in (1, 2, 3, 4)},
    **{f"last layer of {n}": (Conv, 32, (n, 32, 1, 1, 1), {}) for n in (2, 3, 4)},
    "24 to 40 features": (Conv, 24, (40, 24, 3, 3, 3), {"pads": 1}),
    "40 to 24 features": (Conv, 40, (24, 40, 3, 3, 3), {"pads": 1}),
    "stride 2": (Conv, 32, (64, 32, 3, 3, 3), {"pads": 1, "strides": 2}),
    "anisotropic": (Conv, 32, (32, 32, 1, 3, 3), {"pads": [0, 1, 1], "strides": (1, 2, 2)}),
    "depthwise": (Conv, 40, (40, 1, 3, 3, 3), {"pads": 1, "groups": 40}),
    "dilated depthwise": (Conv, 40, (40, 1, 3, 3, 3), {"dilations": 2, "groups": 40}),
    "deconv": (Deconv, 64, (64, 32, 2, 2, 2), {"strides": 2}),
    "overlapping deconv": (Deconv, 24, (24, 40, 4, 4, 4), {"strides": 2, "pads": 1}),
}


@pytest.mark.parametrize("traits", [H100, OTHER_GPU], ids=["h100", "other"])
@pytest.mark.parametrize(("dtype", "accumulate"), [("i8", "fma"), ("f16", "hopper"), ("f16", "fma"), ("f32", "fma")])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_layers_of_real_networks_get_a_fast_kernel_with_or_without_quantize(layer, dtype, accumulate, traits):
    op_type, features, weight_shape, options = LAYERS[layer]
    for format in ("plain", "b_fs_zyx_fsv16"):
        inputs = [Layout((1, features, 32, 32, 32), dtype, format), Layout(weight_shape, dtype)]
        op = op_type(accumulate=accumulate, **options)
        bare = choose(describe(op, inputs), traits)
        fused = choose(describe(op, inputs, post=[Affine(0.1), Quantize(0.1)], format="b_fs_zyx_fsv32"), traits)
        assert bare.variant == fused.variant != "general"
        assert not any(isinstance(argument, Scratch) for launch in fused.launches for argument in launch.arguments)


def test_the_general_kernel_comes_with_reasons():
    problem = describe(Conv(), [Layout((1, 32, 8), "i8"), Layout((32, 32, 1), "i8")], dtype="i64")
    choice = choose(problem, OTHER_GPU)
    assert choice.variant == "general"
    assert choice.declined["narrow_tiled"] == "the output is 64-bit"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "family"),
    [
        ("tiled", 0),
        ("tiled", 2),
        ("narrow_tiled", 1),
        ("direct", 4),
        ("direct", 5),
        ("depthwise", 6),
        ("depthwise_rows", 7),
        ("general", 3),
        *((REFERENCE, family) for family in range(8)),
    ],
)
def test_fuzz(variant, family):
    faults = []
    for op in ("conv", "deconv"):
        for number in range(6):
            case = families_of(op, 0)[family](Dice(0, op, family, number))
            faults += [verdict.fault for verdict in judge(case, gpu.backend, only=variant)]
    assert faults and not any(faults), faults
