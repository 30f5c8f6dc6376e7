"""A kernel that cannot be specialized stays in use, and the plan says why."""

import numpy as np
import pytest

import gpu
import samebits
from gpu.include.addressing import divisor
from gpu.runtime import specialize
from gpu.runtime.launch import Declined, Launch, Program
from tests.graph_helpers import graph_of

X = np.random.default_rng(0).standard_normal((5, 24), np.float32)


def product():
    return graph_of(lambda g, x: g.matmul(x, X.T.copy()), X.shape)


def does_not_build(*_):
    raise gpu.DeviceError("it does not build:\n  out of registers")


@pytest.mark.parametrize(
    ("name", "stand_in", "reason"),
    [
        ("GpuPlan", does_not_build, "it does not build: out of registers"),
        ("source_of", lambda program: "", "its kernel has no SPECIALIZABLE argument"),
        ("_JOBS_KEPT", 0, "more than 0 plans were waiting to be built"),
    ],
)
def test_a_failure_shows_in_the_plan(monkeypatch, name, stand_in, reason):
    monkeypatch.setattr(specialize, name, stand_in)
    model = samebits.load(product(), "gpu")
    model.specialize()
    assert model.run(X)["y"].tobytes() == samebits.load(product(), "cpu").run(X)["y"].tobytes()
    assert not any(row.is_specialized for row in model.plan().rows)
    assert f"not specialized: {reason}" in str(model.plan())


def test_two_arguments_of_one_type_are_refused(monkeypatch):
    monkeypatch.setattr(specialize, "source_of", lambda program: "SPECIALIZABLE(Divisor, a), SPECIALIZABLE(Divisor, b)")
    with pytest.raises(Declined, match="two arguments of type Divisor"):
        specialize.specialized(Launch(Program("any.cl", ()), "any", 1, [divisor(2), divisor(3)]))
