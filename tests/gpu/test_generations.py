"""What each of NVIDIA's generations gets, and which can pose as which."""

import numpy as np
import pytest

import gpu
from gpu.arch import GENERATIONS, PORTABLE, nvidia
from gpu.drivers.poses import posed
from gpu.drivers.ptx import with_dynamic_tile
from gpu.ops.attention import attention_tensor
from gpu.ops.conv.conv_strips import TENSOR_STRIPS
from gpu.ops.gemm.gemm_chain import CHAIN
from gpu.ops.gemm.gemm_tensor import PREFILL
from gpu.runtime.choice import Choice, choose, launches_of, why_unsupported
from gpu.runtime.plan import GpuPlan
from layouts import Layout
from opspec.op import describe
from opspec.ops.matmul import Matmul
from tests.gpu.test_probes import H100
from validation.proof.main_problems import MAIN_PROBLEMS


def macros(name, capability, variant=None):
    choice = choose(MAIN_PROBLEMS[name], H100._replace(arch=nvidia(capability)), variant)
    return dict(choice.launches[-1].program.defines)


@pytest.mark.parametrize("capability", [80, 86, 89, 100, 120])
def test_int8_takes_mma_sync_within_the_generations_local_memory(capability):
    conv, product = macros("conv, INT8, 64 features", capability), macros("matmul, INT8", capability)
    assert (conv["PTX"], conv["WGMMA"]) == (product["PTX"], product["WGMMA"]) == (str(capability), "0")
    assert 48 * 1024 < int(conv["STAGE_MEMORY"]) * int(conv["RESIDENT"]) < GENERATIONS[capability].local_memory
    assert product["HEIGHT"] == "128"


@pytest.mark.parametrize("name", ["conv, f16 hopper", "matmul, bf16 hopper", "attention, prefill, hopper"])
@pytest.mark.parametrize(("capability", "is_native"), [(75, False), (80, False), (89, False), (100, True), (120, True)])
def test_only_blackwell_joins_hopper_in_its_rule(name, capability, is_native):
    assert ("PTX" in macros(name, capability)) == is_native


@pytest.mark.parametrize(("capability", "is_supported"), [(80, False), (86, False), (90, True), (120, True)])
def test_validation_expects_the_float_variants_only_where_they_can_run(capability, is_supported):
    traits = H100._replace(arch=nvidia(capability))
    variants = [attention_tensor.SINGLE, attention_tensor.DECODE, attention_tensor.PREFILL, TENSOR_STRIPS, CHAIN]
    assert {why_unsupported(variant, traits) is None for variant in variants} == {is_supported}


def test_turing_takes_the_dot_product_and_an_unknown_generation_the_least_local_memory():
    assert macros("conv, INT8, 64 features", 75)["DP4A"] == "1"
    assert int(macros("conv, INT8, 64 features", 110, "tensor_cores")["STAGE_MEMORY"]) < 48 * 1024
    ring = macros("conv, INT8, 64 features", 110, "tensor_im2col")
    step_bytes = 32 * (64 * int(ring["WARPGROUPS"]) + int(ring["COLUMNS"]))
    assert int(ring["STAGES"]) * int(ring["STEPS"]) * step_bytes < 48 * 1024


def test_a_short_ring_of_stages_is_refilled_in_time():
    ops, random = gpu.backend, np.random.default_rng(0)
    a, b = random.integers(-128, 128, (2, 40, 900), np.int8)
    problem = describe(Matmul(transpose_b=True), [Layout(a.shape, "i8")] * 2)
    launches = launches_of(PREFILL, problem, ops.device.traits._replace(arch=PORTABLE, local_memory=48 * 1024))
    assert dict(launches[-1].program.defines)["STAGES"] == "3"
    result = GpuPlan(ops.device, problem, Choice(PREFILL.name, launches, {})).results([*map(gpu.to_device, (a, b))])
    assert np.array_equal(result, a.astype(np.int32) @ b.T.astype(np.int32))


@pytest.mark.parametrize(
    ("own", "pose", "can"),
    [
        (90, 86, True),
        (90, 120, True),
        (90, 100, True),
        (86, 80, False),
        (80, 86, False),
        (120, 90, False),
        (0, 86, False),
    ],
)
def test_a_pose_needs_the_instructions_and_the_local_memory(monkeypatch, own, pose, can):
    device = gpu.on("cpu").device.driver.description._replace(arch=nvidia(own) if own else PORTABLE)
    monkeypatch.setenv("SAMEBITS_POSE", f" SM_{pose}")
    if can:
        assert posed(device).arch is GENERATIONS[pose]
    else:
        with pytest.raises(gpu.DeviceError, match="lacks that one's instructions or local memory"):
            posed(device)


def test_only_a_large_tile_becomes_dynamic():
    head, small = b".target sm_86\n.address_size 64\n", b"\t.shared .align 16 .b8 k_$_tables[4096];\n"
    ptx = head + b".entry k()\n{\n%s" + small + b"}"
    assert with_dynamic_tile(ptx % b"") == (ptx % b"", 0)
    edited, nbytes = with_dynamic_tile(ptx % b"\t.shared .align 1024 .b8 k_$_ring[98304];")
    assert (edited, nbytes) == (
        (ptx % b"").replace(head, head + b".extern .shared .align 1024 .b8 k_$_ring[];\n"),
        98304,
    )
