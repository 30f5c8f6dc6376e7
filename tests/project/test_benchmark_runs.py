"""The benchmarks' processes, and the tables that are made from their figures."""

from contextlib import closing

from benchmarks import publish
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


def test_a_task_that_hangs_is_ended():
    assert outcomes_of([[Scripted("hang")]], 1, timeout=0.1) == {"hang": "no result within 0.1 s"}


def test_other_processes_are_paused_for_a_task_that_is_alone(tmp_path):
    outcomes = outcomes_of([[Scripted("bystander", tmp_path)], [Scripted("alone", tmp_path)]], 2)
    assert outcomes["alone"] == "paused" and isinstance(outcomes["bystander"], int)


def test_publishing_replaces_one_table_and_names_what_is_missing(tmp_path):
    kept = "### CPU, 2 threads, PyTorch 1\n\n| Id |\n|---|\n| R1 |\n<!-- end -->\nafter\n"
    page = tmp_path / "performance.md"
    page.write_text(f"before\n<!-- table -->\n### GPU, PyTorch 1\n\n| Id | Portable |\n| stale | 9 |\n\n{kept}")
    peer = SharedPeer("peer", None, 1)
    results = Results("GPU", "2", True, [Workload(name, "title", None, 4, peer=peer) for name in ("T1", "T2")])
    results.measured["T1"] = Row("T1", "title", ours=10, plain=15)
    results.peers["peer"] = PeerTimes({"eager": 30, "compiled": 20}, {"eager": "it synchronizes"})
    results.missing["T2"] = "it hung"
    results.write(tmp_path / "run.json")
    publish.main([tmp_path / "run.json"], tmp_path)
    assert page.read_text() == (
        "before\n<!-- table -->\n### GPU, PyTorch 2\n\n"
        "| Id | Workload | Ours | Plain | Peer | Speed-up | Target | Reached |\n|---|---|--:|--:|--:|--:|---|--:|\n"
        "| T1 | title | 10 | 15 | 20 (eager: no graph) | 2.00x | 4x peer | 50% |\n\n"
        f"Not measured: T2.\n\n{kept}"
    )
    assert (tmp_path / "performance.png").exists()
