"""Which device is opened, and what happens at a device's limits."""

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from gpu.drivers.opencl import discovery, pocl_wheel
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime import devices
from gpu.runtime.choice import choose, variants_of
from gpu.runtime.device import Device
from gpu.runtime.launch import Traits
from layouts import ArgumentError, Layout
from opspec.op import describe
from opspec.ops.reorder import Reorder
from samebits.runtime.targets import target_of
from tests.gpu.test_runtime import python
from validation.cases.dice import Dice
from validation.checks.variants import all_launches, families_of
from validation.ops import op_names
from validation.proof.cases import accepted

X = np.random.default_rng(0).standard_normal((1, 31, 7, 9), np.float32)


def new_device():
    return Device(OpenclDriver(gpu.list_devices()[0]))


def test_auto_survives_a_damaged_pocl_cache(tmp_path):
    python("import gpu; gpu.on('cpu')", POCL_CACHE_DIR=str(tmp_path), PYOPENCL_NO_CACHE="1")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    code = "import samebits; print(samebits.backend().reorder([1, 2]))"
    assert python(code, POCL_CACHE_DIR=str(tmp_path), PYOPENCL_NO_CACHE="1") == "[1 2]\n"


ON_AN_UNKNOWN_PROCESSOR = """
import ctypes, gpu, numpy as np
from gpu.drivers.opencl import pocl_wheel
device = next(each for each in gpu.list_devices() if each.platform.version == pocl_wheel.WHEEL_VERSION)
record = ctypes.c_char_p.from_address(device.int_ptr + pocl_wheel.LLVM_CPU_OFFSET)
assert device.version.endswith(f"-gnu-{record.value.decode()}")
name = ctypes.create_string_buffer(b"generic")
record.value = ctypes.addressof(name)
pocl_wheel._UNKNOWN_PROCESSOR = device.version  # which does not follow the record
print(gpu.on(device).elementwise("x0 * 2", np.float32([1, 2])))
"""


def test_the_pocl_wheel_builds_on_a_processor_that_its_llvm_does_not_know(tmp_path):
    if all(device.platform.version != pocl_wheel.WHEEL_VERSION for device in gpu.list_devices()):
        pytest.skip("PoCL's wheel is not installed")
    assert python(ON_AN_UNKNOWN_PROCESSOR, POCL_CACHE_DIR=str(tmp_path), PYOPENCL_NO_CACHE="1") == "[2. 4.]\n"


def test_auto_says_why_it_passed_a_gpu_over(monkeypatch):
    def refuse(driver, programs):
        raise gpu.DeviceError("it flushes f32 subnormals")

    monkeypatch.setattr(discovery, "is_gpu", lambda device: True)
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setattr("gpu.runtime.device.self_test", refuse)
    with pytest.warns(RuntimeWarning, match="not on the GPU.*flushes f32 subnormals"):
        assert samebits.backend() is refimpl.backend


@pytest.mark.parametrize(
    ("usage", "reason"), [((64, 0), "work-groups of 256, not 64"), ((256, 1 << 30), "local memory")]
)
def test_a_variant_whose_kernel_is_past_the_limits_declines(monkeypatch, usage, reason):
    device = new_device()
    monkeypatch.setattr(device.driver, "resources", lambda _, name: (256, 0) if name.endswith("general") else usage)
    with gpu.trace() as plans:
        result = gpu.on(device).reorder(X, "byxf")
    assert np.array_equal(result, X)
    assert plans[0].variant == "general"
    assert reason in plans[0].declined["to_packs"]
    with pytest.raises(ArgumentError, match=reason):
        gpu.on(device, variants={"reorder": "to_packs"}).reorder(X, "byxf")


def test_a_watched_tensor_is_judged_once_at_the_next_read():
    def judge(values):
        if values.any():
            raise ArgumentError(f"found {values.tolist()}")

    ops = gpu.on(new_device())
    for values in ([0, 0], [3, 4], [5, 6]):
        target_of(ops).watch(ops.to_device(values), judge)
    with pytest.raises(ArgumentError, match=r"found \[3, 4\]"):
        ops.to_device(X).raw()
    with pytest.raises(ArgumentError, match=r"found \[5, 6\]"):
        ops.synchronize()
    assert np.array_equal(ops.to_device(X), X)


@pytest.mark.parametrize("op", op_names())
def test_every_launch_fits_the_argument_bytes_that_opencl_promises(op):
    roomy = Traits(is_gpu=True, compute_units=32, local_memory=1 << 18, max_group=1024, argument_bytes=4096)
    cases = [draw(Dice(0, op, family, n)) for family, draw in enumerate(families_of(op, 0)) for n in range(2)]
    choices = [choice for variant in variants_of(op) for _, choice in accepted(cases, variant.name, roomy)]
    assert max(launch.argument_bytes for choice in choices for launch in all_launches(choice)) <= 1024


def test_a_variant_with_too_many_argument_bytes_declines():
    problem = describe(Reorder(), [Layout((3, 5), "f32")])
    with pytest.raises(ArgumentError, match="more bytes than the device allows"):
        choose(problem, Traits(is_gpu=True, compute_units=1, local_memory=1 << 15, max_group=256, argument_bytes=16))
