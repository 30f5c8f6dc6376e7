"""Users' kernels under the harness; crashes and hangs; reports, bundles and shards."""

import io
import json
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import gpu
from layouts.dtypes import NUMPY
from validation import cli
from validation.cases.case import from_replay_string, to_replay_string
from validation.cases.dice import Dice
from validation.checks.tolerance import Tolerance, ulps_apart
from validation.checks.variants import families_of
from validation.ops import op_names
from validation.own.accepts import Accepts
from validation.runner.batch import Batch
from validation.runner.campaign import Campaign, Settings
from validation.runner.subject import DeviceLost, fault_of
from validation.runner.workers import run_here

EXAMPLES = Path(__file__).parents[2] / "examples" / "own_kernel"
HEADER = "import numpy as np\nfrom validation.own import Run, opencl_kernel, python_kernel\n"
COPY = "kernel void mine(global const uint *x, global uint *y) { const int i = get_global_id(0); BODY }"
DECLARE_COPY = """
    @opencl_kernel("reorder", "mine.cl", dtypes="f32")
    def mine(problem):
        return Run(problem.output.size, local_size=1)
"""


@pytest.fixture
def validate(tmp_path, capsys):
    """Runs the command on a declaration. Returns its status, what it printed and its JSON report."""

    def run(python, *options, opencl=None, jobs=0):
        (tmp_path / "mine.py").write_text(HEADER + textwrap.dedent(python))
        if opencl is not None:
            (tmp_path / "mine.cl").write_text(opencl)
        report = tmp_path / "report.json"
        arguments = "--kernel", tmp_path / "mine.py", "--cases", 10, "--jobs", jobs, "--json", report, *options
        status = cli.main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr()), json.loads(report.read_text()) if status < 2 else None

    return run


def test_the_planted_bug_is_found_shrunk_saved_and_replayed(tmp_path, capsys):
    kernels, files = (
        str(EXAMPLES / "to_fsv16.cl"),
        {name: tmp_path / name for name in ("json", "junit", "save-failures")},
    )
    options = [f"--{name}={path}" for name, path in files.items()]
    assert cli.main(["--kernel", kernels, "--cases", "20", "--jobs", "0", "--seed", "3", *options]) == 1
    assert "first the tail lane at [0, 1, 0, 0]" in capsys.readouterr().out

    report = json.loads(files["json"].read_text())
    buggy, fixed = report["rows"]
    assert (report["version"], report["passed"], buggy["status"], fixed["status"]) == (1, False, "failed", "passed")
    assert from_replay_string(buggy["failures"][0]["replay"]).problem.output.shape == (1, 1, 1, 1)

    suite = ElementTree.parse(files["junit"]).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "tail lane" in suite.find("testcase[@name='to_fsv16_buggy']/failure").text
    properties = {each.get("name"): each.get("value") for each in suite.iter("property")}
    device = gpu.backend.device
    assert properties == {name: str(value) for name, value in report["environment"].items()}
    assert (properties["device"], properties["driver"], properties["seed"]) == (
        device.name,
        device.driver.description.version,
        "3",
    )

    bundle = next(files["save-failures"].iterdir())
    assert bundle.stat().st_size < 2000
    replay = ["--jobs", "0", "--replay", str(bundle)]
    assert cli.main([*replay, "--kernel", f"{kernels}:to_fsv16_buggy"]) == 1
    assert cli.main([*replay, "--kernel", f"{kernels}:to_fsv16_fixed"]) == 0
    assert cli.main(replay) == 2
    assert "pass that with --kernel" in capsys.readouterr().err


def test_the_python_example_passes():
    assert cli.main(["--kernel", str(EXAMPLES / "numpy_mvn.py"), "--cases", "20", "--jobs", "0"]) == 0


@pytest.mark.parametrize(("ulps", "status"), [(0, 1), (1, 1), (2, 0)])
def test_a_stated_number_of_ulps(validate, ulps, status):
    python = f"""
        @python_kernel("reorder", dtypes="f32", values="normal", ulps={ulps})
        def mine(problem, inputs, outputs):
            return np.nextafter(np.nextafter(np.asarray(inputs[0]), np.inf), np.inf)
    """
    assert validate(python)[0] == status


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("outputs[0].buffer[:] = inputs[0].buffer", "the tail lane at"),
        ("inputs[0].buffer[-1] = 7; return np.asarray(inputs[0])", "input 0 or its guards were changed"),
        ("return np.asarray(inputs[0]).astype(np.float16)", "result 0 is float16"),
        ("return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_tolerance_excuses_nothing_else(validate, body, message):
    python = f"""
        @python_kernel("reorder", dtypes="f32", formats="b_fs_yx_fsv16", ulps=1000, values="normal",
                       where=lambda problem: problem.output.shape[1] % 16)
        def mine(problem, inputs, outputs):
            {body}
    """
    status, printed, _ = validate(python)
    assert status == 1
    assert message in printed


def test_guards_catch_a_write_past_the_end(validate):
    status, printed, _ = validate(DECLARE_COPY, opencl=COPY.replace("BODY", "y[i] = x[i]; y[get_global_size(0)] = 0;"))
    assert status == 1
    assert "past the end of output 0" in printed


def test_several_launches_with_scratch_macros_and_tables(validate):
    opencl = """
        kernel void there(global const T *x, global T *y, global T *held) {
            held[get_global_id(0)] = x[get_global_id(0)];
        }
        kernel void back(global const T *x, global T *y, global T *held, global const int *order) {
            y[order[get_global_id(0)]] = held[order[get_global_id(0)]];
        }
    """
    python = """
        @opencl_kernel("reorder", "mine.cl", dtypes=("f16", "bf16"), ranks=2)
        def mine(problem):
            y = problem.output
            shared = {"local_size": 1, "defines": {"T": "ushort"}, "scratch": [y.nbytes]}
            order = np.arange(y.size, dtype=np.int32)[::-1]
            return [Run(y.size, kernel="there", **shared), Run(y.size, [order], kernel="back", **shared)]
    """
    assert validate(python, opencl=opencl)[0] == 0


def test_an_edited_header_counts_in_a_folder_with_a_space(tmp_path):
    for offset in (0, 1):
        folder = tmp_path / f"my kernels {offset}"
        folder.mkdir()
        (folder / "offset.h").write_text(f"#define OFFSET {offset}\n")
        (folder / "mine.cl").write_text('#include "offset.h"\n' + COPY.replace("BODY", "y[i] = x[i] + OFFSET;"))
        (folder / "mine.py").write_text(HEADER + textwrap.dedent(DECLARE_COPY))
        assert cli.main(["--kernel", str(folder / "mine.cl"), "--cases", "4", "--jobs", "0"]) == offset


def test_two_outputs(validate):
    python = """
        @python_kernel("topk", dtypes="i8", parameters={"largest": False, "sort": "value", "index_dtype": "i64"})
        def mine(problem, inputs, outputs):
            x, op = np.asarray(inputs[0]), problem.op
            indices = np.argsort(x, op.axis, kind="stable").take(range(op.k), op.axis)
            return np.take_along_axis(x, indices, op.axis), indices
    """
    assert validate(python)[0] == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("((global volatile uint *)(size_t)(i + 8))[0] = 1;", "it crashed: the process was ended by signal 11"),
        ("while (((global volatile uint *)y)[i] != 1) {}", "it hung: no result in 8 s"),
    ],
)
def test_a_kernel_that_crashes_or_hangs_is_a_failing_case(validate, body, message):
    if not [each for each in gpu.list_devices() if "Portable" in each.platform.name]:
        pytest.skip("only PoCL's device is safe to crash and to hang")
    options = "--device", "Portable", "--timeout", 8 if "hung" in message else 60
    status, _, report = validate(DECLARE_COPY, *options, opencl=COPY.replace("BODY", body), jobs=1)
    (failure,) = next(row for row in report["rows"] if row["variant"] == "mine")["failures"]
    assert status == 1
    assert message in failure["fault"]
    assert from_replay_string(failure["replay"]).problem.op.name == "reorder"


def test_a_crash_leaves_the_other_kernels_their_cases(validate):
    python = """
        import os

        @python_kernel("reorder")
        def exits(problem, inputs, outputs):
            os._exit(3)

        @python_kernel("reorder")
        def copies(problem, inputs, outputs):
            outputs[0].buffer[:] = inputs[0].buffer
    """
    status, printed, report = validate(python, jobs=1)
    assert (status, [row["status"] for row in report["rows"]]) == (1, ["failed", "passed"])
    assert "the process exited with status 3" in printed


def test_a_device_that_stops_working_is_noticed():
    class Broken:
        def zeros(self, shape):
            raise gpu.DeviceError("out of resources")

    assert fault_of(lambda: "wrong", gpu.backend) == "wrong"
    with pytest.raises(DeviceLost, match="stopped working"):
        fault_of(lambda: "wrong", Broken())


@pytest.mark.parametrize(
    ("python", "opencl", "message"),
    [
        ("", None, "declares no kernel"),
        ("def broken(:", None, "SyntaxError"),
        ('mine = python_kernel("sort")(print)', None, "op must be one of"),
        ('mine = python_kernel("mvn", dtype="f32")(print)', None, "takes no 'dtype'; use some of inputs, dtypes"),
        ('mine = python_kernel("mvn", ulps=-1)(print)', None, "ulps must be a finite number from 0"),
        ('mine = python_kernel("mvn", parameters={"axis": 1})(print)', None, "there is no 'axis'; use some of axes"),
        ('mine = python_kernel("mvn", dtypes="i64")(print)', None, "x is i64; convert it"),
        ('mine = python_kernel("mvn", where=lambda problem: False)(print)', None, "`where` returned False"),
        ('mine = python_kernel("conv")(print)', None, "fits inputs=1 and the rest: give x, weights"),
        (DECLARE_COPY, None, "mine.cl cannot be read"),
        (DECLARE_COPY, COPY, "does not build"),
        (DECLARE_COPY, "kernel void other() {}", "has no kernel 'mine'; it has other"),
        (DECLARE_COPY, "kernel void mine(global int *x) {}", "has 1 parameters, but is given inputs: 1, outputs: 1"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(validate, python, opencl, message):
    status, printed, _ = validate(python, opencl=opencl)
    assert status == 2
    assert message in printed


def test_compressed_weights_can_be_fitted_to_plain_ones():
    accepts = Accepts("grouped_gemm", 3, dtypes="f16", parameters={"code_type": None, "weight_zero_point": 0})
    assert [each.dtype for each in accepts.draw(Dice(0)).problem.inputs[:2]] == ["f16", "f16"]


@pytest.mark.parametrize("op", op_names())
def test_cases_of_every_op_can_be_fitted(op):
    drawn = [family(Dice(number)).problem for number, family in enumerate(families_of(op, 0))]
    inputs = min(len(each.inputs) for each in drawn)
    problem = Accepts(op, inputs).draw(Dice(0)).problem
    assert len(problem.inputs) == inputs
    assert all(each.is_dense and each.count for each in (*problem.inputs, *problem.outputs))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a whole failure bundle"),
        ('{"format": "samebits-report"}', "its format is 'samebits-report'"),
        ('{"format": "samebits-failure", "version": 2}', "version 2; upgrade"),
        ('{"format": "samebits-failure", "version": 1}', "it lacks 'environment'"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, capsys, text, message):
    (tmp_path / "case.json").write_text(text)
    assert cli.main(["--replay", str(tmp_path / "case.json")]) == 2
    assert message in capsys.readouterr().err


def test_a_bundle_of_version_1_still_replays(capsys):
    assert cli.main(["--jobs", "0", "--replay", str(Path(__file__).parents[1] / "data" / "failure-v1.json")]) == 0
    assert "general: ok" in capsys.readouterr().out


def test_a_report_that_cannot_be_written_stops_the_run_at_once(tmp_path, capsys):
    assert cli.main(["--ops", "reorder", "--junit", str(tmp_path)]) == 2
    assert "cannot be written" in capsys.readouterr().err


def test_ctrl_c_still_reports_what_was_done(validate, tmp_path):
    python = """
        calls = []

        @python_kernel("reorder")
        def mine(problem, inputs, outputs):
            calls.append(problem)
            if len(calls) == 4:
                raise KeyboardInterrupt
            return inputs[0]
    """
    assert validate(python)[0] == 130
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["interrupted"], report["passed"], report["cases"]) == (True, False, 3)


def test_shards_split_the_cases_of_a_seed(monkeypatch):
    def cases(shard):
        drawn, tallies = [], Batch.tallies

        def recording(batch, announce):
            drawn.extend((batch.family, number) for number in batch.numbers)
            return tallies(batch, announce)

        with monkeypatch.context() as patch:
            patch.setattr(Batch, "tallies", recording)
            campaign = Campaign(
                Settings([f"{EXAMPLES / 'numpy_mvn.py'}:numpy_mvn"], cases=60, jobs=0, shard=shard), None
            )
            run_here(campaign)
        assert campaign.passed
        return drawn

    assert sorted(cases((1, 3)) + cases((2, 3)) + cases((3, 3))) == sorted(cases((1, 1)))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_distances_across_zero_nan_and_infinity(dtype):
    sign = 1 << (8 * NUMPY[dtype].itemsize - 1)
    a, b = (np.array(bits, f"u{NUMPY[dtype].itemsize}").view(NUMPY[dtype]) for bits in ([0, 1], [sign, sign + 2]))
    assert ulps_apart(a, b).tolist() == [0, 3]
    expected, actual = np.array([[np.nan, np.inf, np.inf, 1], [-np.nan, np.inf, 6e4, np.nan]], NUMPY[dtype])
    assert Tolerance(ulps=2**31).exceeded(expected, actual).tolist() == [False, False, True, True]


def test_distances_between_the_widest_integers():
    a, b = np.array([[-(2**63), 2**62], [2**63 - 1, 2**62 + 2]])
    assert ulps_apart(a, b).tolist() == [2**64 - 1, 2]
    assert Tolerance(atol=1).exceeded(a, b).tolist() == [True, True]


def test_kernels_of_one_name_are_all_checked_and_none_ends_the_command(validate):
    python = """
        def made(function):
            return python_kernel("reorder", dtypes="f32", values="normal")(function)

        exits, copies = made(lambda *_: __import__("sys").exit(0)), made(lambda problem, inputs, outputs: inputs[0])
    """
    status, printed, report = validate(python)
    assert (status, "it called sys.exit(0)" in printed) == (1, True)
    assert [(row["variant"], row["status"]) for row in report["rows"]] == [("exits", "failed"), ("copies", "passed")]


def test_a_replay_takes_the_kernels_of_its_op(validate):
    python = """
        @python_kernel("tile")
        def other(problem, inputs, outputs): ...

        @python_kernel("reorder")
        def mine(problem, inputs, outputs): ...
    """
    status, _, report = validate(python, "--replay", to_replay_string(Accepts("reorder").draw(Dice(0))))
    assert (status, [row["variant"] for row in report["rows"]]) == (1, ["mine"])


@pytest.mark.parametrize("field", ["arguments=np.int32(1)", "scratch=64", "options='-w'", "defines=['A']"])
def test_a_field_of_a_run_that_is_no_list_is_named(validate, field):
    status, printed, _ = validate(DECLARE_COPY.replace("local_size=1", field), opencl="")
    assert (status, f"a Run's {field.partition('=')[0]} must be" in printed) == (2, True)


def test_text_reaches_any_output_as_text(tmp_path, monkeypatch, capsys):
    bundle = json.loads((Path(__file__).parents[1] / "data" / "failure-v1.json").read_text())
    (path := tmp_path / "bundle.json").write_text(json.dumps(bundle | {"kernel": "\x1b[2J"}))
    assert cli.main(["--replay", str(path)]) == 2
    assert "a failure of \\x1b[2J" in capsys.readouterr().err
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    np.savez(path := tmp_path / "arrays.npz", a=[1], **{"\u540d": [2]})
    assert cli.main(["diff", str(path), str(path)]) == 0
    assert b"ok    \\u540d: the same bits" in written.getvalue()
    assert cli.main(["diff", "x" * 300, str(path)]) == 2
