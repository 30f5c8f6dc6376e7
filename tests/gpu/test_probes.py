"""Vendor instructions are trusted only once they have given the recorded bits."""

import hashlib

import numpy as np
import pytest

import gpu
import refimpl
from gpu.arch import HOPPER, PORTABLE, DotProduct, Feature
from gpu.drivers.opencl import discovery
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime import devices, probes, trust
from gpu.runtime.device import Device
from gpu.runtime.launch import Traits
from layouts.dtypes import NUMPY
from samebits.cli.commands import main

H100 = Traits(True, 132, 48 * 1024, 1024, HOPPER, dot_product=DotProduct.NVIDIA)
PROBES = {probe.name: probe for probe in probes.probes_for(H100)}


@pytest.fixture(autouse=True)
def empty_records(monkeypatch, tmp_path):
    monkeypatch.setattr(trust, "cache_folder", lambda: tmp_path)


def emulated_results(name):
    device, probe = gpu.on("cpu").device, PROBES[name].emulated()
    results = probes.results_of(probe, device.driver, device.programs)
    assert hashlib.sha256(results).hexdigest()[:32] == probes.RECORDED[f"{probe.kernel} {probe.dtype}"]
    return results


@pytest.mark.parametrize("dtype", ["u8", "f16", "bf16"])
def test_the_recorded_sums_of_tensor_cores_are_the_references(dtype):
    a, b = (each.view(NUMPY[dtype]) for each in probes.factors_of(dtype))
    if dtype == "u8":
        expected = a.astype(np.int32) @ b.view(np.int8).T.astype(np.int32)
    else:
        expected = refimpl.matmul(a, b, transpose_b=True, accumulate="hopper", dtype="f32")
    sums = emulated_results(f"wgmma on {dtype.replace('u8', 'bytes')}")[:, :4]
    by_row = sums.reshape(4, 8, 4, 2, 2).transpose(0, 3, 1, 2, 4)  # warp, half, row, pair of columns, column
    assert by_row.tobytes() == expected.tobytes()


def test_the_recorded_dot_products_are_numpys():
    words = probes.operands_of("u8").view(np.uint32)[:512].reshape(128, 4)
    results = emulated_results("the dot product of bytes")
    for i in range(8):
        a, b = (words[:, [k]].copy().view(np.uint8 if i >> k & 1 else np.int8).astype(np.int64) for k in (0, 1))
        start = words[:, 2] if i < 4 else 2**31 - 1 + words[:, 3] % 2
        assert np.array_equal(results[:, i], ((a * b).sum(1) + start) % 2**32)


def test_the_recorded_reciprocals_are_correctly_rounded():
    significands = np.arange(0x3F800000, 0x40000000, dtype=np.uint32).view(np.float32)
    expected = (1 / significands).view(np.uint32).reshape(-1, 128).sum(0, dtype=np.uint32)
    assert np.array_equal(emulated_results("the estimate of a reciprocal")[:, 0], expected)


def test_the_recorded_copies_are_copies():
    words = probes.operands_of("u8").view(np.uint32)
    assert np.array_equal(emulated_results("cache hints")[:, :4].reshape(-1), words[:512])
    assert np.array_equal(emulated_results("227 KB of local memory")[::-1, :2].T.reshape(-1), words[:256])


@pytest.mark.parametrize(
    ("failed", "features", "accumulate"),
    [
        ("wgmma on bf16", {Feature.MMA, Feature.CACHE_HINTS}, "hopper"),
        ("mma.sync on f16", set(Feature), None),
        ("mma.sync on bytes", {Feature.CACHE_HINTS}, "hopper"),
        ("the estimate of a reciprocal", set(), "hopper"),
    ],
)
def test_a_failed_probe_takes_away_only_what_rests_on_it(failed, features, accumulate):
    arch = PROBES[failed].without(H100).arch
    assert (arch.features, arch.accumulate) == (features, accumulate)


@pytest.fixture
def claims_dot_product(monkeypatch):
    """The CPU's driver claims Arm's instruction. Returns the probes that run, whose fault a test may set."""
    describe, runs = discovery.describe, []

    def claim(fault=None):
        def fault_of(probe, *rest):
            runs.append(probe.name)
            return probes.fault_of(probe, *rest) if fault is None else fault

        monkeypatch.setattr(trust, "fault_of", fault_of)
        return runs

    claiming = lambda listed: describe(listed)._replace(dot_product=DotProduct.ARM)  # noqa: E731
    monkeypatch.setattr("gpu.drivers.opencl.driver.describe", claiming)
    monkeypatch.setattr(devices, "_opened", {})
    return claim


def new_device():
    return Device(OpenclDriver(discovery.devices_named("cpu")[0]))


def test_a_verdict_is_remembered_unless_its_record_is_damaged(claims_dot_product, tmp_path):
    runs = claims_dot_product("")
    assert new_device().traits.dot_product == new_device().traits.dot_product == DotProduct.ARM
    assert len(runs) == 1
    for damage in (b"", b"[1]", b'{"the dot product of bytes": 0}', b"\xff"):
        next(tmp_path.rglob("*.json")).write_bytes(damage)
        new_device()
    assert len(runs) == 5


def test_wrong_bits_are_remembered_and_devices_says_so_and_tries_again(claims_dot_product, capsys):
    runs = claims_dot_product("its results differ")
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="does not use the dot product of bytes.*its results differ"):
            assert not new_device().traits.dot_product
    assert len(runs) == 1
    main(["devices"])
    assert "does not use the dot product of bytes: its results differ" in capsys.readouterr().out
    claims_dot_product("")
    main(["devices"])
    assert "ok, with the dot product of bytes" in capsys.readouterr().out
    assert new_device().traits.dot_product


def test_an_instruction_that_does_not_build_is_not_used_and_is_tried_again(claims_dot_product):
    runs = claims_dot_product()
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="probes.cl does not build"):
            assert not new_device().traits.dot_product
    assert len(runs) == 2


def test_the_portable_pose_has_the_least_limits_and_says_that_it_is_one(monkeypatch):
    monkeypatch.setenv("SAMEBITS_POSE", "portable")
    device = new_device()
    assert (device.traits.arch, device.traits.local_memory, device.traits.max_group) == (PORTABLE, 32768, 256)
    assert device.title == f"{device.name} posing as portable"


def test_an_unknown_pose_is_refused(monkeypatch):
    monkeypatch.setenv("SAMEBITS_POSE", "sm_1")
    with pytest.raises(gpu.DeviceError, match="SAMEBITS_POSE is 'sm_1'; use one of portable"):
        new_device()
