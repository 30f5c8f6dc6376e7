"""By default a GPU gets no variant that has passed validation only on CPU drivers."""

import pytest

from gpu.arch import HOPPER, nvidia
from gpu.runtime import tuning, unproven
from gpu.runtime.choice import choose, variants_of
from tests.gpu.test_probes import H100
from validation.proof.main_problems import MAIN_PROBLEMS


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv(unproven.SETTING, raising=False)


@pytest.mark.parametrize(
    ("name", "arch", "usual", "held_back"),
    [
        ("matmul, bf16 hopper", HOPPER, "tensor_prefill", "pipelined"),
        ("matmul, bf16 hopper", nvidia(120), "tiled", "tensor_prefill"),
        ("conv, INT8, 64 features", nvidia(86), "tiled", "tensor_cores"),
        ("conv, INT8, 64 features", nvidia(75), "tiled", "dot_product"),
    ],
)
def test_it_runs_only_when_forced_or_let_in(monkeypatch, name, arch, usual, held_back):
    problem, traits = MAIN_PROBLEMS[name], H100._replace(arch=arch)
    choice = choose(problem, traits)
    assert (choice.variant, choice.declined[held_back]) == (usual, unproven.REASON)
    assert held_back not in [each.name for each in tuning._runnable(problem, traits)]
    assert choose(problem, traits, held_back).variant == held_back
    monkeypatch.setenv(unproven.SETTING, "1")
    assert choose(problem, traits).variant == held_back


def test_every_name_is_a_variant():
    for op, names in unproven._NAMES_BY_OP.items():
        assert set(names) <= {each.name for each in variants_of(op)}
