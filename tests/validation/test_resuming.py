"""A campaign goes on from its report, and counts no case twice."""

import json
import signal
import sys
from pathlib import Path

import pytest

from validation import cli
from validation.runner.batch import Batch
from validation.runner.ledger import Ledger

# It is wrong for some shapes, so that failures have to outlast an interruption too.
KERNELS = """
import numpy as np
from validation.own import python_kernel

@python_kernel("reorder", dtypes="f32", values="normal")
def right(problem, inputs, outputs):
    return inputs[0]

@python_kernel("reorder", dtypes="f32", values="normal", ranks=1)
def wrong(problem, inputs, outputs):
    return np.asarray(inputs[0]) + np.float32(problem.output.count % 2)
"""
OLD_REPORT = Path(__file__).parents[1] / "data" / "report-v1.json"


@pytest.fixture
def validate(tmp_path, monkeypatch, capsys):
    """Runs the command, with Ctrl-C in the middle of counting a case. Returns its status, errors and report."""
    (kernels := tmp_path / "mine.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    count = Ledger.count

    def run(*words, ctrl_c_at=None, with_kernel=True):
        counted = []

        def counting(*arguments):
            count(*arguments)
            counted.append(None)
            if len(counted) == ctrl_c_at:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(Ledger, "count", counting)
        status = cli.main(["--jobs", "0", *[f"--kernel={kernels}"] * with_kernel, *map(str, words)])
        return status, capsys.readouterr().err, json.loads(Path("report.json").read_text())

    return run


def test_a_campaign_in_pieces_is_the_same_campaign(validate, monkeypatch):
    judged, tallies = [], Batch.tallies

    def recording(batch, announce):
        for number, tally in zip(batch.numbers, tallies(batch, announce), strict=True):
            judged.append((batch.subject, batch.family, number))
            yield tally

    monkeypatch.setattr(Batch, "tallies", recording)
    options = "--seed", 5, "--cases", 46, "--shard", "2/2", "--json", "report.json"
    _, _, whole = validate(*options)
    expected, judged[:] = judged.copy(), []
    status, _, report = validate(*options, ctrl_c_at=3)
    while status == 130:
        assert (report["interrupted"], report["passed"], report["cases"]) == (True, False, len(judged))
        status, _, report = validate("--resume", "report.json", ctrl_c_at=8)
    assert (status, judged, "resume" in report) == (1, expected, False)
    summary = [[(row["status"], row["cases"], row["failed"]) for row in each["rows"]] for each in (report, whole)]
    assert summary[0] == summary[1]
    assert report["rows"][1]["failures"]
    assert validate("--resume", "report.json") == (1, "", report)
    assert judged == expected


def test_a_report_is_saved_as_the_campaign_goes(validate, monkeypatch):
    monkeypatch.setattr(cli, "_SAVE_SECONDS", -1)
    monkeypatch.setattr(cli, "_SHOW_SECONDS", -1)
    seen, drawn = [], Batch.drawn
    monkeypatch.setattr(Batch, "drawn", lambda *given: seen.append(Path("report.json").read_text()) or drawn(*given))
    validate("--json", "report.json", ctrl_c_at=3)
    Path("report.json").write_text(seen[-1])  # as if the process had been killed there
    assert json.loads(seen[-1])["cases"] == 2
    assert validate("--resume", "report.json", ctrl_c_at=1)[2]["cases"] == 3


def test_what_does_not_fit_is_refused_and_leaves_the_report(validate):
    _, _, report = validate("--seed", 5, "--json", "report.json", ctrl_c_at=2)

    def refusal(*words, **options):
        status, errors, after = validate("--resume", "report.json", *words, **options)
        assert (status, after) == (2, report)
        return errors

    assert "--seed=0 does not fit the campaign of report.json, which was started with --seed=5" in refusal("--seed", 0)
    assert "was started without it" in refusal("--quick")
    assert "give --kernel as it was given then" in refusal(with_kernel=False)
    assert "name the same file" in refusal("--junit", "report.json")
    Path("mine.py").write_text(KERNELS + "# edited")
    assert "start a new campaign" in refusal()


def test_a_report_of_the_first_release_opens(tmp_path, capsys):
    assert cli.main(["--resume", str(OLD_REPORT), "--junit", str(tmp_path / "junit.xml")]) == 1
    assert "FAILED reorder to_fsv16_buggy" in capsys.readouterr().out
    assert 'failures="1"' in (tmp_path / "junit.xml").read_text()
    (tmp_path / "cut.json").write_text(OLD_REPORT.read_text().replace('"interrupted": false', '"interrupted": true'))
    assert cli.main(["--resume", str(tmp_path / "cut.json")]) == 2
    assert "does not say which cases have run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole report"),
        ("[]", "not a whole report"),
        ('{"format": "samebits-failure"}', "its format is 'samebits-failure'"),
        ('{"format": "samebits-report", "version": 3}', "version 3; upgrade"),
        ('{"format": "samebits-report", "version": 2}', "it lacks 'devices'"),
        (OLD_REPORT.read_text().replace('"passed": false', '"passed": "no"'), "its passed is 'no'"),
    ],
    ids=range(6),
)
def test_a_damaged_report_is_refused(tmp_path, capsys, text, message):
    (tmp_path / "report.json").write_text(text)
    assert cli.main(["--resume", str(tmp_path / "report.json")]) == 2
    assert message in capsys.readouterr().err


def test_a_finished_report_does_not_pass_for_other_cases(validate):
    _, _, report = validate("--cases", 1, "--json", "report.json")
    Path("other.py").write_text(KERNELS)
    for word in ("--cases=999", "--seed=1", "--kernel=other.py"):
        status, errors, after = validate("--resume", "report.json", word)
        assert (status, after, f"so {word}" in errors) == (2, report, True)


def test_a_report_outlives_the_reader_of_the_output(validate, monkeypatch):
    monkeypatch.setattr(cli, "print_table", lambda *_: sys.exit(1))  # as rich does at a closed pipe
    with pytest.raises(SystemExit):
        validate("--cases", 1, "--json", "report.json")
    assert json.loads(Path("report.json").read_text())["cases"] == 40
