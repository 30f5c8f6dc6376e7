"""A variant that cannot be built or launched gives way to the next."""

import numpy as np
import pytest

import gpu
import samebits
from gpu.drivers.opencl.kernel import OpenclKernel
from gpu.runtime import devices, trust
from samebits.cli.commands import main
from tests.gpu.test_devices import X, new_device

PASSES_OVER = "passes over reorder/to_packs, which costs speed but changes no result"


@pytest.fixture
def device(monkeypatch, tmp_path):
    monkeypatch.setattr(trust, "cache_folder", lambda: tmp_path)
    return new_device()


def refuse_builds(monkeypatch, device, word):
    build = device.driver.build

    def refusing(source):
        if word in source.text:
            raise gpu.DeviceError("the compiler\ncrashed \x1b[31m")
        return build(source)

    monkeypatch.setattr(device.driver, "build", refusing)


def refuse_launches(monkeypatch, is_refused, status="OUT_OF_RESOURCES"):
    enqueue = OpenclKernel.enqueue

    def refusing(kernel):
        if is_refused(kernel._kernel.function_name):
            raise kernel._refused(status)
        enqueue(kernel)

    monkeypatch.setattr(OpenclKernel, "enqueue", refusing)


def test_after_a_failed_build_the_next_variant_runs_and_devices_says_why(device, monkeypatch, capsys):
    refuse_builds(monkeypatch, device, "void transform_transpose")
    with pytest.warns(RuntimeWarning, match=PASSES_OVER), gpu.trace() as plans:
        assert np.array_equal(gpu.on(device).reorder(X, "byxf"), X)
    assert "does not build" in plans[0].declined["to_packs"]
    with pytest.raises(gpu.DeviceError, match="does not build"):
        gpu.on(device, variants={"reorder": "to_packs"}).reorder(X, "byxf")
    monkeypatch.setattr(devices, "_opened", {})
    main(["devices"])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "pass over reorder/to_packs" in line)
    assert line.endswith("the compiler crashed [31m")


def test_if_every_variant_fails_the_error_is_raised_and_none_is_blamed(device, monkeypatch):
    refuse_builds(monkeypatch, device, "kernel")
    with pytest.raises(gpu.DeviceError, match="does not build"):
        gpu.on(device).reorder(X, "byxf")
    assert not device.trust.failures()


def test_after_a_refused_launch_the_next_variant_runs(device, monkeypatch):
    refuse_launches(monkeypatch, lambda name: not name.endswith("general"))
    ops = gpu.on(device)
    with pytest.warns(RuntimeWarning, match=PASSES_OVER), gpu.trace() as plans:
        assert np.array_equal(ops.reorder(X, "byxf"), X)
    assert plans[0].variant == "general"
    assert np.array_equal(ops.reorder(-X, "byxf"), -X)


def test_a_fault_of_the_device_is_not_laid_on_the_variant(device, monkeypatch):
    refuse_launches(monkeypatch, lambda name: not name.endswith("general"), "INVALID_COMMAND_QUEUE")
    with pytest.raises(gpu.DeviceError, match="INVALID_COMMAND_QUEUE"):
        gpu.on(device).reorder(X, "byxf")


def test_a_model_goes_on_from_the_step_whose_launch_was_refused(device, monkeypatch):
    weights = np.random.default_rng(0).standard_normal((X.shape[-1], 8), np.float32)
    graph = samebits.Graph()
    graph.output("y", graph.softmax(graph.matmul(graph.softmax(graph.input("x", X.shape, "f32")), weights)))
    expected = [samebits.load(graph, "cpu").run(x)["y"].tobytes() for x in (X, -X, 2 * X)]
    refuse_launches(monkeypatch, lambda name: name == "gemm_tiled")
    model = samebits.load(graph, gpu.on(device))
    with pytest.warns(RuntimeWarning, match="passes over matmul/tiled"):
        assert [model.run(x)["y"].tobytes() for x in (X, -X, 2 * X)] == expected
