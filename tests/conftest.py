from pathlib import Path

import pytest

import gpu
import refimpl

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(params=["cpu", "gpu"])
def ops(request):
    """Each backend in turn."""
    return refimpl.backend if request.param == "cpu" else gpu.backend


@pytest.fixture
def shared_file():
    """Finds a model or a data file that lies beside the checkout, or skips the test."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{name} is not in a folder named shared beside the checkout")
        return SHARED / name

    return find
