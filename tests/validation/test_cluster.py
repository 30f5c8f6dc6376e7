"""Campaigns on a Dask cluster, whose workers come and go."""

import json
import shutil
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from distributed import Client

import gpu
import samebits
from examples.segment_on_cluster import read_volume, segment, segment_all
from tests.dask_cluster import Cluster
from tests.graph_helpers import graph_of, normal
from validation import cli
from validation.cases.case import from_replay_string
from validation.cluster.offers import Offer
from validation.cluster.share import Share
from validation.own.files import KernelFiles
from validation.reporting.outcome import Environment
from validation.runner.batch import Crash
from validation.runner.campaign import Settings

EXAMPLES = Path(__file__).parents[2] / "examples" / "own_kernel"
# Each file that is named kill-* lets the seventh call of one process kill its worker.
KERNELS = """
import os, pathlib, signal
import psutil
from validation.own import python_kernel

calls = []

@python_kernel("reorder")
def copies(problem, inputs, outputs):
    from helpers.copying import copy

    calls.append(problem)
    for token in pathlib.Path(FOLDER).glob("kill-*") if len(calls) == 7 else ():
        token.unlink()
        psutil.Process().parent().kill()
        os._exit(0)
    return copy(inputs[0])

@python_kernel("reorder")
def crashes(problem, inputs, outputs):
    os._exit(3)
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.end()


@pytest.fixture
def cluster(running, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield running
    running.end_workers()


def validate(*words):
    """The status, and the report."""
    status = cli.main([*map(str, words), "--json", "report.json"])
    return status, json.loads(Path("report.json").read_text() or "null")


def counts(outcome):
    return [(row["variant"], row["status"], row["cases"], row["failed"], row["programs"]) for row in outcome["rows"]]


def test_each_kind_of_device_gets_every_case(cluster, capsys):
    if not [each for each in gpu.list_devices() if "Portable" in each.platform.name]:
        pytest.skip("PoCL stands in for two kinds of device")
    first, second = cluster.add_workers({"POCL_DEVICES": "pthread"}, {"POCL_DEVICES": "basic"})
    shutil.copytree(EXAMPLES, "two kinds")
    options = "--kernel", "two kinds/to_fsv16.cl", "--cases", 10, "--device", "Portable"
    _, alone = validate(*options, "--jobs", 0)
    status, report = validate(*options, "--scheduler", cluster.address, "--junit=junit.xml", "--save-failures=saved")

    assert (status, report["version"], report["passed"], report["cases"]) == (1, 2, False, 2 * alone["cases"])
    assert [counts(each) for each in report["devices"]] == [counts(alone)] * 2
    assert sorted(name for each in report["devices"] for name in each["workers"]) == sorted([first, second])
    table = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["reorder", "to_fsv16_fixed", *[str(alone["rows"][1]["cases"])] * 2] in table
    suites = ElementTree.parse("junit.xml").findall("testsuite")
    assert [(each.get("tests"), each.get("failures")) for each in suites] == [("2", "1")] * 2
    for device in report["devices"]:
        assert from_replay_string(device["rows"][0]["failures"][0]["replay"]).problem.output.shape == (1, 1, 1, 1)
    bundles = list(Path("saved").iterdir())
    assert len({json.loads(each.read_text())["environment"]["device"] for each in bundles}) == 2
    assert validate("--jobs", 0, "--replay", bundles[0], "--kernel", "two kinds/to_fsv16.cl")[0] == 1

    listening = [each for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    with Client(cluster.address) as client:
        assert (listening, client.run_on_scheduler(lambda: "validation" in sys.modules)) == ([], False)


def test_nothing_is_lost_with_a_worker_or_with_all_of_them(cluster, tmp_path, capsys):
    Path("mine.py").write_text(KERNELS.replace("FOLDER", repr(str(tmp_path))))
    Path("helpers").mkdir()
    Path("helpers/copying.py").write_text("from .deeper import copy")
    Path("helpers/deeper.py").write_text("def copy(x):\n    return x")
    Path("private.py").write_text("")
    kernel = "--kernel", tmp_path / "mine.py"
    shipped = KernelFiles.of([f"{kernel[1]}:copies"]).contents
    assert sorted(shipped) == ["helpers/copying.py", "helpers/deeper.py", "mine.py"]

    options = *kernel, "--scheduler", cluster.address, "--cases", 25, "--wait", 2
    Path("kill-1").touch()
    cluster.add_workers({})
    status, report = validate(*options)
    assert (status, report["interrupted"], report["devices"][0]["rows"][0]["cases"]) == (2, True, 5)
    assert "no worker has had host for 2 s" in capsys.readouterr().err
    assert validate(*options) == (2, report)
    assert "holds an unfinished campaign" in capsys.readouterr().err

    Path("kill-2").touch()
    cluster.add_workers({}, {})
    status, report = validate(*options, "--resume", "report.json")
    (device,) = report["devices"]
    copies, crashes = device["rows"]
    assert not Path("kill-2").exists()
    assert "its cases will run elsewhere" in capsys.readouterr().out
    assert (status, report["interrupted"], copies["status"], copies["cases"]) == (1, False, "passed", 25)
    assert sum(device["workers"].values()) == device["cases"] == 25 + crashes["cases"]
    assert "exited with status 3" in crashes["failures"][0]["fault"]
    assert from_replay_string(crashes["failures"][0]["replay"]).problem.op.name == "reorder"


def test_another_version_is_refused(cluster, capsys):
    (address,) = cluster.add_workers({"PRETEND_VERSION": "0.0.9"})
    assert validate("--scheduler", cluster.address, "--ops", "reorder") == (2, None)
    assert f"{address}: it has samebits 0.0.9" in capsys.readouterr().err


def test_a_device_that_cannot_be_opened_has_not_passed(cluster, capsys):
    _, broken, bare = cluster.add_workers({}, {"SAMEBITS_POSE": "none such"}, {"PYOPENCL_CTX": "none such"})
    options = "--kernel", f"{EXAMPLES / 'to_fsv16.cl'}:to_fsv16_fixed", "--cases", 3, "--junit", "junit.xml"
    status, report = validate(*options, "--scheduler", cluster.address)
    assert (status, report["passed"], {each["passed"] for each in report["devices"]}) == (2, False, {True})
    assert {each.partition(": ")[0] for each in report["unopened"]} == {broken}
    assert [each.partition(": ")[0] for each in report["left_out"]] == [bare]
    assert "no mismatch; NOT CHECKED" in capsys.readouterr().out
    assert "none such" in ElementTree.parse("junit.xml").find("testsuite/testcase/error").get("message")
    assert validate("--resume", "report.json") == (2, report)


def test_the_example_gives_the_hashes_of_this_process(cluster, capsys):
    cluster.add_workers({})
    model = samebits.load(graph_of(lambda g, x: g.concat([x, x], 1), (1, 1, None, None, None)), "cpu")
    volumes = {Path(f"{seed}.npy"): normal(4, 8, 4, seed=seed) for seed in range(4)}
    for path, volume in volumes.items():
        np.save(path, volume)
    Path("empty.npy").touch()
    expected = [f"{segment(model, volume)[1]}  {path}" for path, volume in volumes.items()]
    with Client(cluster.address) as client:
        assert segment_all(client, model, [Path("empty.npy"), *volumes], Path()) == 1
    printed = capsys.readouterr()
    assert sorted(printed.out.splitlines()) == sorted(expected)
    assert "empty.npy cannot be read" in printed.err
    assert np.load("3.npy.labels.npy").shape == (4, 8, 4)


@pytest.mark.parametrize("crash", [None, Crash("signal 9", None, is_from_outside=True)])
def test_a_case_that_keeps_taking_its_worker_down_fails(crash):
    settings = Settings([f"{EXAMPLES / 'numpy_mvn.py'}:numpy_mvn"])
    share, sizes = Share(Offer(Environment.of(None, 0, (1, 1)), None, None), settings, None), []
    share.plan()
    while taken := share.take("seat"):
        job, part = taken
        sizes.append(len(part.numbers))
        share.finish(job, "worker", [crash]) if crash else share.lose(job, "worker")
    (failure,) = (each for row in share.standing().outcome.rows for each in row.failures)
    assert (sizes, share.campaign.total) == ([40, 1, 1, 1], 1)
    assert crash or from_replay_string(failure.replay) == job.drawn(0)[0]


def test_a_scheduler_that_does_not_answer(capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert cli.main(["--scheduler", f"127.0.0.1:{closed.getsockname()[1]}", "--wait", "1"]) == 2
    assert "no scheduler answers at 127.0.0.1" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        cli.main(["--scheduler", " "])


def test_a_mistyped_address_leaves_no_client_to_hang_at_exit(monkeypatch, capsys):
    started, start = [], Client.start
    monkeypatch.setattr(Client, "start", lambda client, **given: started.append(client) or start(client, **given))
    assert cli.main(["--scheduler", "127.0.0.1:port", "--ops", "pad"]) == 2
    assert [client.status for client in started] == ["closed"]


def test_the_example_does_not_guess_which_array_is_the_volume(tmp_path):
    volume = normal(4, 4, 4)
    np.savez(tmp_path / "named.npz", mask=volume > 0, t1=volume)
    assert np.array_equal(read_volume(tmp_path / "named.npz"), volume)
    np.savez(tmp_path / "two.npz", volume > 0, volume)
    with pytest.raises(ValueError, match="none is named t1"):
        read_volume(tmp_path / "two.npz")
