"""The sweeps' problems, at sizes that suit a CPU, and the figures that are made of them."""

import numpy as np
import pytest

import refimpl
from benchmarks.results import Results, Row
from benchmarks.sweeps import catalog, convs, products, report
from benchmarks.workload import Machine


@pytest.mark.parametrize("sweep", catalog.SWEEPS, ids=lambda sweep: sweep.id)
def test_a_seed_decides_the_problems(sweep):
    first, again, other = ([each.title for each in sweep.problems(seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == sweep.size >= 40


@pytest.mark.parametrize(
    "problem",
    [
        products.Linear("", 5, 24, 40),
        convs.Conv("", 2, (19, 14), 3, 16, 7, 2),
        convs.Conv("", 2, (3, 13, 2), 16, 16, 3, 1, 16),
    ],
    ids=lambda problem: problem.title,
)
def test_both_sides_solve_one_problem_and_a_wrong_result_is_noticed(problem):
    contest = problem.contest(Machine(is_gpu=False))
    result = contest.ours(refimpl.backend)()
    values = np.array(result)
    assert np.allclose(values.astype(np.float32), contest.peers["eager"]().float(), rtol=0.02, atol=0.02)
    assert contest.is_right(result)
    for corner in (0, -1):
        spoiled = values.copy()
        spoiled.flat[corner] += 1
        assert not contest.is_right(spoiled)


def test_the_report_has_the_mean_the_worst_and_how_many_are_missing(tmp_path):
    workloads = [each for each in catalog.workloads(3) if each.id.startswith("W2")]
    results = Results("GPU", "2", True, workloads, seed=3)
    for workload, ours in zip(workloads, (5, 80), strict=False):
        results.measured[workload.id] = Row(workload.id, workload.title, ours=ours, peers={"eager": 10})
    page = tmp_path / "performance.md"
    page.write_text("before\n<!-- sweeps -->\nstale\n<!-- end of sweeps -->\nafter\n")
    run = results.as_json()
    report.publish(run, tmp_path)
    assert not run["rows"] and "stale" not in page.read_text()
    assert f"| W2 | convolution, f16 hopper | 2 of 40 | 0.50x | 0.12x | 1 | {workloads[1].title}" in page.read_text()
    assert (tmp_path / "sweeps.png").exists()
