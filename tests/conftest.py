import signal

import pytest

import gpu
import refimpl
from gpu.drivers.cuda import loader
from tests.gpu import fake_cuda

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that build many programs on the device")


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return item.get_closest_marker("slow") and parameters.get("ops") != "cpu"

    if not config.getoption("slow"):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]


@pytest.fixture(params=["cpu", "gpu"])
def ops(request):
    """Each backend in turn."""
    return refimpl.backend if request.param == "cpu" else gpu.backend


@pytest.fixture(scope="module")
def installed():
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield fake_cuda.install(monkeypatch)
    loader.cuda.cache_clear()


@pytest.fixture
def cupy(installed):
    """The fake of CuPy, over a fake of CUDA that lasts for a module."""
    yield installed
    installed.api.cuCtxSynchronize()
    assert installed.api.contexts == []
