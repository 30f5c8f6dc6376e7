"""The benchmarks' processes, and the tables that are made from their figures."""

from contextlib import closing

import numpy as np

import gpu
from benchmarks import limits, publish
from benchmarks.processes import Processes
from benchmarks.results import PeerTimes, Results, Row
from benchmarks.workload import SharedPeer, Workload
from tests.project.benchmark_tasks import Scripted


def outcomes_of(jobs, count, timeout=60):
    with closing(Processes(count, timeout)) as processes:
        return {each.task.script: each.failure or each.result for each in processes.run(jobs)}


def test_a_task_that_fails_loses_no_other():
    outcomes = outcomes_of([[Scripted(script) for script in ("raise", "die", "spoil", "first", "second")]], 2)
    assert outcomes["raise"] == "ValueError: wrong" and outcomes["die"] == "its process died"
    assert outcomes["spoil"] != outcomes["first"] == outcomes["second"]  # the ids of their processes


def test_a_task_gets_its_own_environment_and_leaves_it_to_no_other():
    with closing(Processes(1, 60)) as processes:
        outcomes = processes.run([[Scripted("colour", colour=each) for each in ("", "red", "")]])
        assert [each.result for each in outcomes] == [None, "red", None]


def test_a_task_that_hangs_is_ended():
    assert outcomes_of([[Scripted("hang")]], 1, timeout=0.1) == {"hang": "no result within 0.1 s"}


def test_other_processes_are_paused_for_a_task_that_is_alone(tmp_path):
    outcomes = outcomes_of([[Scripted("bystander", tmp_path)], [Scripted("alone", tmp_path)]], 2)
    assert outcomes["alone"] == "paused" and isinstance(outcomes["bystander"], int)


def test_publishing_replaces_one_table_and_names_what_is_missing(tmp_path, capsys):
    kept = "<!-- end of models -->\n<!-- cpu -->\n| R1 |\n<!-- end of cpu -->\n"
    page = tmp_path / "performance.md"
    page.write_text(f"before\n<!-- models -->\n| stale | 9 |\n{kept}")
    peer, names = SharedPeer("peer", None, 1), ("E1", "E2", "E3", "N2")
    results = Results("GPU", "2", True, [Workload(name, "title", None, 4, peer=peer) for name in names])
    for name, time in ("E1", 10), ("E2", 40), ("N2", 1):
        results.measured[name] = Row(name, "title", ours=time, plain=45)
    results.peers["peer"] = PeerTimes({"eager": 30, "compiled": 20}, {"eager": "it synchronizes"})
    results.missing["E3"] = "it hung"
    results.write(tmp_path / "run.json")
    publish.main([tmp_path / "run.json"], tmp_path)
    assert page.read_text() == (
        "before\n<!-- models -->\nGPU, PyTorch 2:\n\n"
        "| Id | Workload | Ours | Plain | Peer | Speed-up |\n|---|---|--:|--:|--:|--:|\n"
        "| E1 | title | 10 | 45 | 20 (eager: no graph) | 2.00x |\n"
        f"| E2 | title | 40 | 45 | 20 (eager: no graph) | **0.50x** |\n{kept}"
    )
    assert capsys.readouterr().err == "not measured: E3\n"
    assert (tmp_path / "performance.png").exists()


def test_each_number_of_threads_gets_its_own_table(tmp_path):
    (page := tmp_path / "performance.md").write_text("<!-- cpu -->\n<!-- end of cpu -->\n")
    for name, hardware in ("K1", "x86_64 CPU, 1 thread"), ("R1", "x86_64 CPU, 2 threads"):
        results = Results(hardware, "2", False, [Workload(name, "title", None)])
        results.measured[name] = Row(name, "title", ours=10)
        results.write(tmp_path / name)
    publish.main([tmp_path / "K1", tmp_path / "R1"], tmp_path)
    first, second = page.read_text().split("2 threads")
    assert "1 thread" in first and "| K1 |" in first and "| R1 |" in second and "| K1 |" not in second


def test_timing_a_call_without_its_launches_leaves_later_calls_whole():
    what, figure, _ = next(limits.python_in_calls())
    assert what.endswith("gpu.reorder") and float(figure.removesuffix(" us")) > 0
    assert gpu.reorder(np.float16([1, 2])).tolist() == [1, 2]
