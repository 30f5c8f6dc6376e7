"""The harness must notice each kind of fault, and say where it is."""

import dataclasses
import re

import numpy as np
import pytest

import gpu
import gpu.ops.movement.reorder
import refimpl.ops.movement.reorder
from gpu.drivers.opencl.driver import OpenclDriver
from gpu.runtime.device import Device
from gpu.runtime.launch import Declined, Variant
from layouts import ArgumentError, Layout
from opspec import Quantize
from opspec.op import describe
from opspec.ops.reorder import Reorder
from validation import cli
from validation.cases.case import Case, from_replay_string, to_replay_string
from validation.cases.dice import Dice
from validation.cases.values import Data
from validation.checks.variants import families_of, judge
from validation.ops import op_names
from validation.runner import batch
from validation.runner.campaign import Campaign, Settings
from validation.runner.subject import REFERENCE

CASE = Case(
    describe(Reorder(), [Layout((2, 5, 2, 3), "f16")], format="b_fs_yx_fsv16", padding=[0, 0, 1, 0]), (Data("normal"),)
)
STORE = "store_bits(DST, y, offset_of(&to, &index), bits);"


def run_batch(count):
    total = batch.Tally()
    for tally in batch.Batch("reorder", 9, range(count), 0, None).tallies(lambda _: None):
        total.add(tally)
    return total


@pytest.fixture
def with_fault(monkeypatch):
    """A backend whose general kernel has its store replaced."""

    def build(faulty):
        source_of = gpu.runtime.programs.source_of
        monkeypatch.setattr(
            gpu.runtime.programs, "source_of", lambda program: source_of(program).replace(STORE, faulty)
        )
        return gpu.on(Device(OpenclDriver(gpu.backend.device.driver.queue)))

    return build


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (f"if (flat == 17) bits = 0x3C00; {STORE}", "first logical index [0, 1, 0, 1] (offset 65): expected"),
        (f"if (is_inside(&index, &shape)) {STORE}", "the tail lane at [0, 5, 0, 0]"),
        (f"{STORE} y[0] = 0;", "the padding at [0, 0, -1, 0]"),
        (f"{STORE} y[-1] = 0;", "before the start of output 0"),
        (f"{STORE} ((global uchar *)x)[120] = 0;", "input 0 or its guards were changed"),
    ],
)
def test_faults_in_a_kernel(with_fault, faulty, message):
    (verdict,) = judge(CASE, with_fault(faulty), "general")
    assert message in verdict.fault


def test_a_failure_is_shrunk_and_replays(with_fault, monkeypatch, capsys):
    faulty = with_fault(f"if (is_inside(&index, &shape)) {STORE}")
    monkeypatch.setattr(gpu.ops.movement.reorder, "VARIANTS", gpu.ops.movement.reorder.VARIANTS[-1:])
    monkeypatch.setattr(gpu, "on", lambda device: faulty)
    failure, _ = run_batch(12).failures
    assert from_replay_string(failure.replay).problem.output.count <= 2
    assert cli.main(["--jobs", "0", "--replay", failure.replay]) == 1
    assert "tail lane" in capsys.readouterr().out


def test_the_log_of_a_run_that_is_killed_has_told_of_its_failures(with_fault, monkeypatch, capsys):
    faulty = with_fault(f"if (is_inside(&index, &shape)) {STORE}")
    monkeypatch.setattr(gpu.ops.movement.reorder, "VARIANTS", gpu.ops.movement.reorder.VARIANTS[-1:])
    monkeypatch.setattr(gpu, "on", lambda device: faulty)
    monkeypatch.setattr(cli, "_LOG_SECONDS", 0)
    monkeypatch.setattr(cli, "_SHOW_SECONDS", 0)
    assert cli.main(["--jobs", "0", "--replay", to_replay_string(CASE)]) == 1
    assert re.search(r"1 of 1 cases; failed checks: [1-9]", capsys.readouterr().out)


def test_the_oracle_catches_a_wrong_reference(monkeypatch):
    monkeypatch.setattr(
        refimpl.ops.movement.reorder, "Transform", _with_a_larger_scale(refimpl.ops.movement.reorder.Transform)
    )
    case = Case(describe(Reorder(), [Layout((900,), "f32")], post=Quantize(0.02)), (Data("normal"),))
    (verdict,) = judge(case, gpu.backend, REFERENCE)
    assert "the oracle allows" in verdict.fault


def _with_a_larger_scale(transform):
    return lambda problem, **rest: transform(dataclasses.replace(problem, post=(Quantize(0.02002),)), **rest)


def test_a_variant_that_is_never_reached_fails_the_run(monkeypatch):
    def declines(problem, traits):
        raise Declined("never")

    general = gpu.ops.movement.reorder.VARIANTS[-1]
    variants = Variant("shy", declines), Variant("absent", declines, unsupported=lambda traits: "no"), general
    monkeypatch.setattr(gpu.ops.movement.reorder, "VARIANTS", variants)
    campaign = Campaign(Settings(["reorder"], cases=5), gpu.backend.device.traits)
    campaign.tallies["reorder"].add(run_batch(8))
    assert campaign.short_of_cases("reorder") == ["shy"]
    assert not campaign.passed


@pytest.mark.parametrize("op", op_names())
def test_every_case_survives_its_replay_string(op):
    for number, family in enumerate(families_of(op, 0)):
        case = family(Dice(number))
        string = to_replay_string(case)
        assert from_replay_string(f" '{string[:40]}\r\n  {string[40:]}'\n") == case == family(Dice(number))
        assert all(
            a.tobytes() == b.tobytes() for a, b in zip(case.inputs(), from_replay_string(string).inputs(), strict=True)
        )


@pytest.mark.parametrize("string", ["", "sb9-abc", to_replay_string(CASE)[:-9], "sb1-" + "A" * 50])
def test_damaged_replay_strings(string):
    with pytest.raises(ArgumentError, match="replay string"):
        from_replay_string(string)


def test_a_replay_string_cannot_smuggle_in_a_wrong_output():
    small = dataclasses.replace(CASE.problem, outputs=(Layout((1, 1, 1, 1), "f16"),))
    with pytest.raises(ArgumentError, match="out has shape"):
        from_replay_string(to_replay_string(Case(small, CASE.data)))


def test_stored_values_do_not_change():
    assert Case(CASE.problem, (Data("ties", 7),)).inputs()[0].reshape(-1)[:4].tolist() == [3.5, -1, 0, 1]
    assert np.isnan(Case(describe(Reorder(), [Layout((9000,), "f32")]), (Data("hostile", 1),)).inputs()[0]).any()
