import pytest

import gpu
import refimpl


@pytest.fixture(params=["cpu", "gpu"])
def ops(request):
    """Each backend in turn."""
    return refimpl.backend if request.param == "cpu" else gpu.backend
