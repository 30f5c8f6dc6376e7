import pytest

import gpu
import refimpl


@pytest.fixture(params=["cpu", "gpu"])
def ops(request):
    """Each backend in turn."""
    return refimpl.backend if request.param == "cpu" else gpu.backend


@pytest.fixture
def with_unproven(monkeypatch):
    """Automatic choice may take any variant, on a GPU too."""
    monkeypatch.setenv("SAMEBITS_UNPROVEN", "1")
