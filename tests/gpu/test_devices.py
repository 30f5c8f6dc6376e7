"""Which device is opened, and what happens at a device's limits."""

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from gpu.drivers.opencl import discovery
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime import devices
from gpu.runtime.device import Device
from layouts import ArgumentError
from samebits.runtime.targets import target_of
from tests.gpu.test_runtime import python

X = np.random.default_rng(0).standard_normal((1, 32, 8, 8), np.float32)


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
