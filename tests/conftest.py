import signal

import pytest

import gpu
import refimpl

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored


@pytest.fixture(params=["cpu", "gpu"])
def ops(request):
    """Each backend in turn."""
    return refimpl.backend if request.param == "cpu" else gpu.backend


@pytest.fixture
def with_unproven(monkeypatch):
    """Automatic choice may take any variant, on a GPU too."""
    monkeypatch.setenv("SAMEBITS_UNPROVEN", "1")
