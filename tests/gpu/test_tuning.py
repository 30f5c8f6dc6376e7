"""Choice by measurement. The kernels really run, but a table says how long they took."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import gpu
import refimpl
import samebits
from gpu.ops.conv import conv_mma_tiling
from gpu.ops.conv.conv_mma import TENSOR_CORES
from gpu.ops.gemm import matmul
from gpu.runtime import tuning
from gpu.runtime.choice import launches_of, tiles_of
from gpu.runtime.launch import Output, Scratch
from gpu.runtime.tuning_records import TuningRecords, Winner
from layouts import ArgumentError, ArgumentTypeError, Layout
from opspec.op import describe
from opspec.ops.conv import Conv
from tests.gpu.test_conv_variants import H100
from tests.gpu.test_cuda_driver import A
from tests.graph_helpers import graph_of, normal
from validation.cases.case import Case
from validation.cases.values import Data
from validation.checks import variants

X, W = normal(5, 24), normal(24, 16, seed=1)
STREAMED, TILED, GENERAL = (next(v for v in matmul.VARIANTS if v.name == n) for n in ("streamed", "tiled", "general"))


@pytest.fixture
def times(monkeypatch, tmp_path):
    """Seconds by variant and tile. Under "timed" it collects the candidates."""
    table = {("streamed", ""): 1.0, ("tiled", ""): 1.5, "timed": []}

    def sample(candidate):
        table["timed"].append(name := (candidate.plan.variant, candidate.plan.tile))
        return table[name]

    monkeypatch.setattr(tuning._Candidate, "sample", sample)
    monkeypatch.setattr("gpu.runtime.tuning_records._folder", lambda: tmp_path / "tuning")
    monkeypatch.setattr(matmul, "VARIANTS", (STREAMED, TILED, GENERAL))
    monkeypatch.setattr(gpu.backend.device.tuning_records, "_found", {})
    return table


def offer(monkeypatch, **tiles):
    monkeypatch.setattr(matmul, "VARIANTS", (replace(STREAMED, tiles=lambda *_: tiles), TILED, GENERAL))


def without_writing(problem, traits):
    (launch,) = STREAMED.launches(problem, traits)
    spare = Scratch(problem.output.nbytes)
    return [replace(launch, arguments=[spare if isinstance(a, Output) else a for a in launch.arguments])]


def plan_of(ops=None, x=X):
    with gpu.trace() as plans:
        assert np.asarray((ops or gpu.on()).matmul(x, W)).tobytes() == refimpl.matmul(x, W).tobytes()
    return plans[0]


def in_a_new_process():
    gpu.backend.device.tuning_records._found.clear()
    return plan_of()


def test_the_winner_serves_later_calls_and_processes(times):
    ops, times["tiled", ""] = gpu.on(), 0.9
    assert ops.tune([plan_of(ops)])
    assert plan_of(ops).variant == in_a_new_process().variant == "tiled"
    times["timed"].clear()
    assert not ops.tune([plan_of(ops)], 5)
    assert not times["timed"]
    assert plan_of(gpu.on(variants={"matmul": "streamed"})).variant == plan_of(x=X[:4]).variant == "streamed"


def test_a_gain_within_the_noise_changes_nothing(times):
    times["tiled", ""] = 0.99
    assert not gpu.tune([plan_of()], 5)
    assert (in_a_new_process().variant, plan_of().is_tuned) == ("streamed", True)


def test_a_model_takes_the_fastest_tile_and_keeps_its_bits(times, monkeypatch):
    offer(monkeypatch, slow=STREAMED.launches, fast=TILED.launches)
    times |= {("streamed", "slow"): 1.2, ("streamed", "fast"): 0.5}
    monkeypatch.setattr("gpu.runtime.specialize.source_of", lambda program: "")  # spares the builds
    model = samebits.load(graph_of(lambda g, x: g.matmul(x, W), X.shape), "gpu")
    for _ in range(25):
        model.run(X)
    assert not times["timed"]
    model.specialize(tuning_seconds=5)
    assert "chosen by measurement, with the tile fast" in model.plan().rows[0].notes
    assert model.run(X)["y"].tobytes() == refimpl.matmul(X, W).tobytes()


def test_builds_and_time_are_bounded(times, monkeypatch):
    offer(monkeypatch, **{str(number): STREAMED.launches for number in range(20)})
    times |= {("streamed", str(number)): 1.0 for number in range(20)}
    monkeypatch.setattr(tuning, "monotonic", partial(next, iter([0, 1, 9, 10, 11])))
    small, large = plan_of(x=X[:2]), plan_of()
    gpu.tune([small, large], 5)
    assert len(set(times["timed"])) == tuning.MOST_CANDIDATES
    assert (small.is_tuned, large.is_tuned) == (False, True)
    gpu.tune([small, large], 5)
    assert small.is_tuned


def test_a_tile_with_other_bits_never_wins_and_fails_validation(times, monkeypatch):
    offer(monkeypatch, wrong=without_writing)
    times["streamed", "wrong"] = 0.1
    with pytest.warns(RuntimeWarning, match="streamed wrong and streamed differ"):
        assert not gpu.tune([plan_of()], 5)
    monkeypatch.setattr(variants, "_CASES_FOR_A_TILE", 1)
    (verdict,) = variants.judge(Case(plan_of().problem, (Data("normal", 0), Data("normal", 1))), gpu.on(), "streamed")
    assert verdict.fault.startswith("with the tile wrong, in output 0")


@pytest.mark.parametrize(
    "change",
    [b"", b"\xff\xfe{", b"[" * 9000, b"[1]", {"key": "0"}, {"variant": "general"}, {"variant": 3}, {"tile": "gone"}],
    ids=lambda change: str(change)[:24],
)
def test_a_damaged_record_is_ignored_and_replaced(times, tmp_path, change):
    times["tiled", ""] = 0.5
    gpu.tune([plan_of()], 5)
    (path,) = (tmp_path / "tuning").iterdir()
    whole = path.read_bytes()
    path.write_bytes(change if isinstance(change, bytes) else json.dumps(json.loads(whole) | change).encode())
    assert (in_a_new_process().variant, plan_of().is_tuned) == ("streamed", False)
    gpu.tune([plan_of()], 5)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("other", [{"name": "another GPU"}, {"version": "another driver"}])
def test_a_record_is_for_one_device_and_driver(times, monkeypatch, other):
    driver, problem = gpu.backend.device.driver, plan_of().problem
    TuningRecords(driver).put(problem, False, Winner("tiled", ""))
    assert (TuningRecords(driver).get(problem, False), TuningRecords(driver).get(problem, True)) == (
        ("tiled", ""),
        None,
    )
    monkeypatch.setattr(driver, "description", driver.description._replace(**other))
    assert TuningRecords(driver).get(problem, False) is None


def test_readers_see_whole_records_while_others_write(times, tmp_path):
    driver, problem = gpu.backend.device.driver, plan_of().problem

    def write_and_read(length):
        TuningRecords(driver).put(problem, False, Winner("tiled", "x" * length))
        return TuningRecords(driver).get(problem, False)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, range(200)))
    assert len(list((tmp_path / "tuning").iterdir())) == 1


def test_without_a_folder_the_winner_lasts_for_the_process(times, tmp_path):
    (tmp_path / "tuning").touch()
    times["tiled", ""] = 0.5
    assert gpu.tune([plan_of()], 5)
    assert (plan_of().variant, in_a_new_process().variant) == ("tiled", "streamed")


def test_nothing_is_timed_in_a_capture(cupy, monkeypatch, tmp_path):
    monkeypatch.setattr("gpu.runtime.tuning_records._folder", lambda: tmp_path)
    ops = gpu.on("cuda:0")
    plan = plan_of(ops)
    with cupy.on_stream(A), cupy.api.capturing(A) as graph:
        ops.tune([plan], 5)
    assert not graph.work
    assert not list(tmp_path.iterdir())
    ops.tune([plan], 5)  # by the real clock
    assert plan_of(ops).is_tuned


def test_bad_arguments_are_named():
    for seconds in (-1, float("nan"), "5", True):
        with pytest.raises(ArgumentError, match="tuning_seconds must be a number of 0 or more"):
            samebits.load(graph_of(lambda g, x: g.matmul(x, W), X.shape), "cpu").specialize(tuning_seconds=seconds)
    with pytest.raises(ArgumentTypeError, match="list of plans"):
        gpu.tune([X])


def test_a_convolution_on_an_h100_offers_every_tile_size():
    inputs = [Layout((32, 512, 7, 7), "f16", "b_fs_yx_fsv16"), Layout((512, 512, 3, 3), "f16")]
    problem = describe(Conv(pads=1, accumulate="hopper"), inputs)
    offered = [TENSOR_CORES, *tiles_of(TENSOR_CORES, problem, H100).values()]
    macros = [dict(launches_of(each, problem, H100)[0].program.defines) for each in offered]
    built = {tuple(int(each[name]) for name in ("COLUMNS", "WARPGROUPS", "BLOCKS", "RESIDENT")) for each in macros}
    assert built == set(conv_mma_tiling.KERNELS)
